package main

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver/fake"
	"github.com/tensortidy/tensortidy/tidy"
)

// deviceFigures measures the device allocator over a driver that does nothing,
// and in a build with -tags tidycuda against the system's driver too.
func deviceFigures() []figure {
	figures := []figure{
		{Name: "device: driver allocations and frees in 1,000 steps after warm-up", measure: onFake(steadyCalls)},
		{Name: "device: peak reserved over peak allocated, mixed sizes", AtMost: 1.3, measure: onFake(fragmentation)},
		{Name: "device: cached allocation and disposal over the host's", AtMost: 2, measure: onFake(func(d *cuda.Device, _ *fake.Driver) (float64, error) {
			return timeRatio(newAndDisposeOn(d), func() error { tidy.Dispose(newKB()); return nil })
		})},
	}
	if hasGPU() {
		figures = append(figures, figure{Name: "device: cached allocation, zeroing and disposal over cuMemAlloc and cuMemFree", AtMost: 1, measure: againstDriver})
	}
	return figures
}

func hasGPU() bool {
	drv := driver.Current()
	if drv == nil {
		return false
	}
	n, err := drv.Count()
	return err == nil && n > 0
}

func onFake(measure func(*cuda.Device, *fake.Driver) (float64, error)) func() (float64, error) {
	return func() (float64, error) {
		drv := fake.New(64 << 30)
		drv.Hollow = true
		defer driver.Use(driver.Use(drv))
		return onDevice(func(d *cuda.Device) (float64, error) { return measure(d, drv) })
	}
}

func onDevice(measure func(*cuda.Device) (float64, error)) (float64, error) {
	d, err := cuda.Open(cuda.RequireGPU())
	if err != nil {
		return 0, err
	}
	value, err := tidy.Tidy(func(*tidy.Scope) (float64, error) { return measure(d) })
	return value, errors.Join(err, d.Close())
}

func steadyCalls(d *cuda.Device, drv *fake.Driver) (float64, error) {
	var before int
	for step := range 1001 {
		if step == 1 {
			before = drv.MemoryCalls()
		}
		if err := tidy.Do(func(*tidy.Scope) error {
			for _, n := range []int{100, 1 << 16, 1 << 19, 1 << 23} {
				x, err := d.New(tensor.Float32, n)
				for i := 0; i < 4 && err == nil; i++ {
					x, err = tensor.Add(x, x)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}); err != nil {
			return 0, err
		}
	}
	return float64(drv.MemoryCalls() - before), nil
}

// fragmentation keeps 300 tensors live and replaces a random one 20,000 times.
// Sizes are spread evenly, on a log scale, from 256 B to 32 MiB.
func fragmentation(d *cuda.Device, _ *fake.Driver) (_ float64, err error) {
	random := rand.New(rand.NewPCG(1, 0))
	live := make([]tensor.Tensor, 300)
	for range 20_000 {
		i := random.IntN(len(live))
		tidy.Dispose(live[i])
		if live[i], err = d.New(tensor.Uint8, int(math.Exp2(8+17*random.Float64()))); err != nil {
			return 0, err
		}
	}
	return float64(d.Usage().PeakReserved) / float64(d.Usage().PeakAllocated), nil
}

func newAndDisposeOn(d *cuda.Device) func() error {
	return func() error {
		x, err := d.New(tensor.Float32, 256)
		tidy.Dispose(x)
		return err
	}
}

func againstDriver() (ratio float64, err error) {
	raw, err := driver.Current().Open(0)
	if err != nil {
		return 0, err
	}
	ratio, err = onDevice(func(d *cuda.Device) (float64, error) {
		return timeRatio(newAndDisposeOn(d), func() error {
			p, err := raw.Alloc(1024)
			if err != nil {
				return err
			}
			return raw.Free(p)
		})
	})
	return ratio, errors.Join(err, raw.Close())
}

// timeRatio times the two in turn, and returns the median of their ratios.
func timeRatio(ours, baseline func() error) (float64, error) {
	var ratios []float64
	for range 21 {
		var took [2]time.Duration
		for i, fn := range [...]func() error{ours, baseline} {
			start := time.Now()
			for range 5000 {
				if err := fn(); err != nil {
					return 0, err
				}
			}
			took[i] = time.Since(start)
		}
		ratios = append(ratios, float64(took[0])/float64(took[1]))
	}
	slices.Sort(ratios)
	return ratios[len(ratios)/2], nil
}
