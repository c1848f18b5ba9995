package model

import (
	"sync"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/pool"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file makes, copies and frees the memory that a model owns.

// The names under which the tracker counts that memory.
const (
	purposeWeights   = "weights"
	purposeGradients = "gradients"
	purposeSolver    = "solver state"
)

// placeOf returns the GPU on which a tensor of the given form is kept, while the weights are on gpu. What no graph can ask for stays on the host.
func (w *store) placeOf(f bridge.Form, gpu offload.GPU) offload.GPU {
	if f.Dtype != w.dtype || ir.Size(f.Shape) == 0 {
		return nil
	}
	return gpu
}

// newTensor returns zeros on the weights' device. The caller holds mu or writing.
func (w *store) newTensor(purpose string, f bridge.Form) (G.Value, error) {
	return newTensor(purpose, f, w.placeOf(f, w.gpu))
}

// newTensor returns zeros that belong to no scope. On the host their pages are resident, so that the process's RSS counts them from now on.
func newTensor(purpose string, f bridge.Form, gpu offload.GPU) (G.Value, error) {
	if ir.Size(f.Shape) == 0 {
		return bridge.Untracked(f), nil
	}
	v, err := bridge.Zeros(purpose, f, gpu)
	if err == nil && gpu == nil {
		const page = 4096
		for raw, i := bridge.Bytes(v), 0; i < len(raw); i += page {
			raw[i] = 0
		}
	}
	return v, err
}

// free frees a tensor from newTensor, which may be nil. Nothing else may hold it.
func free(v G.Value) {
	if d, ok := v.(*tensor.Dense); ok && len(d.Raw) > 0 {
		tracker.Find(engine.Data(d)).Dispose()
	} else {
		bridge.Discard(v)
	}
}

// copyValue copies between two tensors of one type and size, on any devices. to is dense.
func copyValue(to, from G.Value) error {
	switch {
	case ir.Size(from.Shape()) == 0:
	case offload.Where(to) != nil || offload.Where(from) != nil:
		return bridge.Transfer(to, from)
	default:
		bridge.CopyIn([]backend.Memory{{Bytes: bridge.Bytes(to)}}, ir.Whole(0, from.Shape()), from)
	}
	return nil
}

// arenaSize has all the runs of a model on the host ask for an arena of one capacity, which is that of the largest recent one.
// The pool then holds one idle arena, where it would otherwise hold one for each shape.
type arenaSize struct {
	mu       sync.Mutex
	largest  int64
	lastSeen time.Time // when a run last needed over half of it
}

// alloc is a backend.Arena.
func (a *arenaSize) alloc(size int64) (tracker.Buffer, []byte, error) {
	return tracker.Alloc(tracker.Request{Size: size, Capacity: a.capacityFor(size), Dirty: true})
}

// allocForCall is alloc for a Call. Many may run at once, so one that needs much less leaves the large arena to those that need that.
func (a *arenaSize) allocForCall(size int64) (tracker.Buffer, []byte, error) {
	a.mu.Lock()
	isSmall := size <= a.largest/4
	a.mu.Unlock()
	if isSmall {
		return tracker.Alloc(tracker.Request{Size: size, Dirty: true})
	}
	return a.alloc(size)
}

func (a *arenaSize) capacityFor(size int64) int64 {
	const recent, worthDropping = 5 * time.Second, 2 << 20
	a.mu.Lock()
	defer a.mu.Unlock()
	now, before := time.Now(), a.largest
	if size > a.largest/2 || now.Sub(a.lastSeen) > recent {
		a.lastSeen = now
		if size > a.largest || size <= a.largest/2 {
			a.largest = size
		}
	}
	if before >= worthDropping && pool.Round(before) != pool.Round(a.largest) {
		tracker.TrimHost(0) // nothing will ask for the idle arenas again
	}
	return a.largest
}

// isIdle reports whether an arena of the given size would reuse memory that is resident.
func (a *arenaSize) isIdle(size int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return size <= a.largest && pool.HostHas(a.largest)
}

// drop gives the idle arenas back to the system.
func (a *arenaSize) drop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.largest = 0
	tracker.TrimHost(0)
}
