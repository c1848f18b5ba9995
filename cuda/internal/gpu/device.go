// Package gpu is the back end that runs programs on an NVIDIA GPU.
//
// It turns a plan into commands, which are launches of a kernel or of cuBLAS, and lays all the
// plan's buffers out in one arena. A run takes that arena as one buffer. So no other goroutine
// can be given a part of it while its work is only recorded, and one address decides whether a
// recording still holds.
package gpu

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/tensortidy/tensortidy/cuda/internal/caching"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/tracker"
)

// Config describes a Device.
type Config struct {
	Context driver.Context
	Memory  *caching.Allocator
	Stream  driver.Stream
	// WhileOpen runs fn while the device cannot close, or fails if it has. It must not be nested.
	WhileOpen func(fn func() error) error

	Means // those that it may try
}

// Means are the parts that a device can do without.
type Means struct{ BLAS, Replay bool }

// Device is a backend.Accelerator. It is safe across goroutines.
type Device struct {
	Config
	compute driver.Compute // nil if the context has none

	starting sync.Mutex
	proven   *Means // nil until the self-check has passed

	// queuing is held while a batch is queued, since all share the cuBLAS handle and its workspace.
	queuing   sync.Mutex
	blas      driver.BLAS
	workspace driver.Pointer
	graphs    map[driver.Graph]struct{}

	staging stagingPool
}

// New makes no call to the driver.
func New(c Config) *Device {
	compute, _ := c.Context.(driver.Compute)
	return &Device{Config: c, compute: compute, graphs: map[driver.Graph]struct{}{}}
}

// Capabilities describes every GPU to the compiler. Softmaxes and moments are decomposed, so that they fuse with their neighbours.
func (*Device) Capabilities() ir.Capabilities {
	c := ir.Capabilities{OwnsProducts: true, Convolutions: ir.ConvolutionLimits{MaxDepth: math.MaxInt}}
	c.Lacks[ir.KindSoftMax], c.Lacks[ir.KindMoments] = true, true
	return c
}

// Compile implements backend.Accelerator. The first call checks the device.
func (d *Device) Compile(job backend.Job) (backend.Compiled, error) {
	means, err := d.start()
	if err != nil {
		return nil, err
	}
	means.Replay = means.Replay && !job.Once
	r, err := d.compile(job, means)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// bound runs fn with the context current, while the device cannot close.
func (d *Device) bound(fn func() error) error {
	return d.WhileOpen(func() error { return d.Context.Bind(fn) })
}

// start loads the kernels and cuBLAS, and finds out what works. After an error the next call tries again.
func (d *Device) start() (Means, error) {
	d.starting.Lock()
	defer d.starting.Unlock()
	if d.proven != nil {
		return *d.proven, nil
	}
	if d.compute == nil {
		return Means{}, fmt.Errorf("cuda: %s: this driver cannot run graphs, products or reductions, which need Linux", d.Memory.Name())
	}
	if err := d.bound(d.compute.Load); err != nil {
		return Means{}, d.Memory.Failed("load the kernels", err)
	}
	if err := d.checkKernels(); err != nil {
		return Means{}, err
	}
	var means Means
	var err error
	if d.BLAS && d.openBLAS() {
		if means.BLAS, err = d.passes("cuBLAS", d.checkBLAS()); err != nil {
			return Means{}, err
		}
	}
	if d.Replay {
		if means.Replay, err = d.passes("replay", d.checkReplay(means.BLAS)); err != nil {
			return Means{}, err
		}
	}
	d.proven = &means
	return means, nil
}

// passes turns the failure of a part that the device can do without into a warning.
func (d *Device) passes(part string, failure error) (bool, error) {
	if errors.Is(failure, tracker.ErrOutOfMemory) {
		return false, failure // which says nothing of the part
	}
	if failure != nil {
		logs.Get().Warn("cuda: "+part+" failed its self-check, and is not used", "device", d.Memory.Name(), "error", failure)
	}
	return failure == nil, nil
}

// workspaceSize is what the tall products of a backward pass need. With 4 MiB one was 3.8 times slower.
const workspaceSize = 32 << 20

func (d *Device) openBLAS() bool {
	err := d.bound(func() (err error) {
		if d.blas != nil {
			return nil
		}
		if err := d.Memory.Trim(0); err != nil { // it needs some 100 MiB, and is tried only once
			return err
		}
		if d.workspace == 0 {
			if d.workspace, err = d.Context.Alloc(workspaceSize); err != nil {
				return fmt.Errorf("its workspace: %w", err)
			}
		}
		if d.blas, err = d.compute.OpenBLAS(d.workspace, workspaceSize); err != nil && d.Context.Free(d.workspace) == nil {
			d.workspace = 0
		}
		return err
	})
	if errors.Is(err, driver.ErrFull) {
		logs.Get().Warn("cuda: there is no room for cuBLAS, so products are slower", "device", d.Memory.Name(), "error", err)
	} else if err != nil {
		gc.Hint("no-cublas", "products are up to five times slower without cuBLAS 12 or 13: put its folder in LD_LIBRARY_PATH", "error", err)
	}
	return err == nil
}

// Close gives back all that d holds. Nothing may be using it, and the device must have finished its work.
func (d *Device) Close() error {
	var releases []func() error
	for _, g := range slices.Sorted(maps.Keys(d.graphs)) {
		releases = append(releases, func() error { return d.compute.DestroyGraph(g) })
	}
	for _, pinned := range d.staging.idle {
		releases = append(releases, func() error { return d.compute.FreePinned(pinned) })
	}
	if d.blas != nil {
		releases = append(releases, d.blas.Close)
	}
	if d.workspace != 0 {
		releases = append(releases, func() error { return d.Context.Free(d.workspace) })
	}
	var err error
	for _, release := range releases {
		err = errors.Join(err, driver.Insist(func() error { return d.Context.Bind(release) }))
	}
	d.graphs, d.staging.idle = nil, nil
	return d.Memory.Failed("release what graphs used", err)
}
