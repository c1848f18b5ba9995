package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

func TestScopesOwnDeviceTensorsAsTheyDoHostOnes(t *testing.T) {
	conform(t, func(r rig) {
		d := r.open()
		var temp, stale, kept, owned tensor.Tensor
		owned = must(d.New(tensor.Float32, 4))
		result := must(tidy.Tidy(func(s *tidy.Scope) (map[string]any, error) {
			temp = must(d.Upload(ramp(tensor.Float32, 256)))
			stale, kept = must(temp.Slice(tensor.S(0, 2))), tidy.Keep(must(tensor.Neg(temp)))
			s.Own(owned)
			tidy.Dispose(stale)
			require.Equal(r, int64(2064), tidy.Memory().Bytes)
			return map[string]any{"view": must(must(tensor.Add(temp, temp)).Slice(tensor.S(1, 3)))}, nil
		}, tidy.Name("step")))
		require.Equal(r, []float32{4, 6}, result["view"].(tensor.Tensor).Data())
		require.Equal(r, int64(2048), d.Usage().Allocated)
		runtime.KeepAlive(result)
		require.True(r, tidy.Disposed(owned) && !tidy.Disposed(kept))

		must(d.New(tensor.Float32, 256)) // which takes the disposed memory
		for _, dead := range []tensor.Tensor{temp, stale} {
			require.True(r, tidy.Disposed(dead))
			require.Contains(r, fmt.Sprint(dead), `disposed when scope "step" closed`)
			for _, err := range []error{
				errorOf(tensor.Neg(dead)), errorOf(Download(dead)), errorOf(dead.(*Tensor).Pointer()), dead.Memset(float32(1)),
				panicOf(func() { dead.Data() }), panicOf(func() { dead.Clone() }),
			} {
				require.ErrorIs(r, err, tidy.ErrDisposed)
			}
		}
		require.ErrorIs(r, errorOf(tensor.Add(kept, temp)), tidy.ErrDisposed)

		report := must(gc.Clean())
		require.Equal(r, "cuda:0", report.Devices[0].Name)
		require.Zero(r, report.Devices[0].Reserved.After, "forgotten tensors are collected, though stale ones are held")
		runtime.KeepAlive([]any{temp, stale, owned})

		require.ErrorIs(r, tidy.Do(func(*tidy.Scope) error { return errorOf(d.New(tensor.Float32, 100)) }, tidy.Limit(399)), tidy.ErrOutOfMemory)
		err := tidy.Do(func(*tidy.Scope) error {
			x := must(d.New(tensor.Float32, 4))
			tidy.Dispose(x)
			x.Data()
			return nil
		}, tidy.Checked())
		require.Regexp(r, `allocated in scope .*ownership_test.go:\d+\s+disposed at .*ownership_test.go`, err)
	})
}

func TestAFullDeviceTrimsCollectsAndThenFails(t *testing.T) {
	conform(t, func(r rig) {
		d := r.capped(24 << 20)
		tidy.Dispose(must(d.New(tensor.Uint8, 2<<20))) // an idle segment of 20 MiB is in the way
		for range 3 {
			must(d.New(tensor.Uint8, 22<<20)) // and then the forgotten one before
		}
		held := must(d.New(tensor.Uint8, 12<<20))
		must(gc.Clean())
		err := errorOf(d.New(tensor.Uint8, 14<<20))
		require.ErrorIs(r, err, tidy.ErrOutOfMemory)
		require.Regexp(r, `on cuda:0: requested 14 MiB, with \d+ MiB allocated, \d+ MiB reserved of a cap of 24 MiB, and .*B free`, err)
		require.ErrorIs(r, tidy.Do(func(*tidy.Scope) error { held.Clone(); return nil }, tidy.Limit(1)), tidy.ErrOutOfMemory)

		whole := r.open()
		require.ErrorIs(r, errorOf(whole.New(tensor.Uint8, int(whole.Usage().Capacity-4<<20))), tidy.ErrOutOfMemory, "by the driver's own count")
		runtime.KeepAlive(held)
	})
}

func TestCachingSavesDriverCallsAndCanBeTurnedOff(t *testing.T) {
	conform(t, func(r rig) {
		r.needsControl()
		for want, d := range map[int]*Device{0: r.open(), 60: r.open(NoCaching())} {
			var before int
			for i := range 11 {
				if i == 1 {
					before = r.control.MemoryCalls()
				}
				require.NoError(r, tidy.Do(func(*tidy.Scope) error {
					return errorOf(tensor.Exp(must(tensor.Neg(must(d.New(tensor.Float32, 100))))))
				}))
			}
			require.Equal(r, want, r.control.MemoryCalls()-before)
		}
	})
}

func TestTwoGPUsDoNotMix(t *testing.T) {
	conform(t, func(r rig) {
		if must(driver.Current().Count()) < 2 {
			r.Skip("there is one GPU")
		}
		x, y := must(r.open().Upload(ramp(tensor.Float32, 4))), must(r.open(Ordinal(1)).Upload(ramp(tensor.Float32, 4)))
		require.ErrorContains(r, errorOf(tensor.Add(x, y)), "cuda:0 and cuda:1")
		require.Equal(r, bits(must(tensor.Neg(x))), bits(must(tensor.Neg(y))))
	})
}

func TestABlockWaitsForAnotherStream(t *testing.T) {
	conform(t, func(r rig) {
		for _, d := range []*Device{r.open(), r.open(NoCaching())} {
			other := must(d.context.NewStream())
			x, copied := must(d.Upload(ramp(tensor.Float32, 64))).(*Tensor), must(d.New(tensor.Float32, 64)).(*Tensor)
			require.NoError(r, d.Sync())
			from := must(x.Pointer())
			require.NoError(r, d.context.Copy(driver.Pointer(must(copied.Pointer())), driver.Pointer(from), 256, other))
			require.NoError(r, x.UsedOn(uintptr(other)))
			tidy.Dispose(x)

			next := must(d.Upload(tensor.Ones(tensor.Float32, 64)))
			require.NoError(r, d.Sync())
			require.Equal(r, bits(ramp(tensor.Float32, 64)), bits(copied))
			require.NoError(r, d.context.DestroyStream(other))
			if r.control != nil && d.Usage().Cached > 0 {
				require.Equal(r, from, must(must(d.New(tensor.Float32, 64)).(*Tensor).Pointer()), "and then it is reused")
			}
			runtime.KeepAlive([]any{copied, next})
		}
	})
}

func TestAnyGoroutineMayAllocateAndFree(t *testing.T) {
	conform(t, func(r rig) {
		d := r.open()
		shared := must(d.Upload(ramp(tensor.Float64, 50)))
		var group errgroup.Group
		for i := range 8 {
			group.Go(func() error {
				for j := range 40 {
					sum, err := tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) { return tensor.Add(must(tensor.Neg(shared)), float64(i)) })
					if err != nil || must(sum.At(9)) != float64(i-10) {
						return fmt.Errorf("goroutine %d got %v: %w", i, sum, err)
					}
					if j%10 == 0 {
						runtime.GC()
					}
				}
				return nil
			})
		}
		require.NoError(r, group.Wait())
	})
}

func TestCloseFreesEverythingOnce(t *testing.T) {
	conform(t, func(r rig) {
		d := r.open()
		loose := must(d.New(tensor.Float32, 4))
		require.NoError(r, tidy.Do(func(*tidy.Scope) error {
			must(d.New(tensor.Float32, 1<<20))
			return errors.Join(d.Close(), d.Close())
		}))
		require.Zero(r, tidy.Memory().Buffers)
		require.Empty(r, must(gc.Read()).Devices)
		require.ErrorIs(r, errorOf(tensor.Neg(loose)), tidy.ErrDisposed)
		require.ErrorContains(r, errorOf(d.New(tensor.Float32, 4)), "cuda:0 is closed")
		tidy.Dispose(loose)
	})
}

func TestAFailedFreeIsReportedByClose(t *testing.T) {
	conform(t, func(r rig) {
		r.needsControl()
		d, s := r.open(NoCaching()), tidy.Open()
		must(d.New(tensor.Float32, 4))
		r.control.FailIn(1)
		require.ErrorContains(r, s.Close(), "cuda:0: cannot")
	})
}

// tour makes every kind of driver call, and carries on as far as it can.
func tour(opts ...Option) (err error) {
	d, err := Open(append(opts, RequireGPU(), MemoryFraction(0.1))...)
	if err != nil {
		return err
	}
	other, err := d.context.NewStream()
	if err != nil {
		return errors.Join(err, d.Close())
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	defer func() { err = errors.Join(err, driver.Insist(func() error { return d.context.DestroyStream(other) })) }()
	return tidy.Do(func(s *tidy.Scope) error {
		return panicOf(func() {
			x := must(d.Upload(ramp(tensor.Float32, 8)))
			y := must(tensor.Add(x, x.Clone(), tensor.WithIncr(must(d.New(tensor.Float32, 8)))))
			must(y, errors.Join(x.Memset(float32(1)), x.(*Tensor).UsedOn(uintptr(other))))
			s.Sweep(y)
			tidy.Dispose(must(d.New(tensor.Uint8, 2<<20)))
			must(d.New(tensor.Uint8, 22<<20))
			if got := must(y.At(7)); got != float32(16) {
				panic(errWrongValue)
			}
			if _, err := d.New(tensor.Uint8, 22<<20); !errors.Is(err, tidy.ErrOutOfMemory) {
				panic(err)
			}
		})
	})
}

var errWrongValue = errors.New("wrong value")

func TestAFailureAtEachDriverCallLeaksNothing(t *testing.T) {
	conform(t, func(r rig) {
		r.needsControl()
		for _, opts := range [][]Option{nil, {NoCaching()}} {
			failures := 0
			for n := 1; ; n++ {
				r.control.FailIn(n)
				err := tour(opts...)
				unreached := r.control.FailIn(0)
				require.NotErrorIs(r, err, errWrongValue, n)
				require.Empty(r, r.control.Audit(), "call %d: %v", n, err)
				require.Zero(r, testkit.Settle().Buffers)
				if unreached {
					require.NoError(r, err)
					break
				}
				if err != nil {
					failures++
				}
			}
			require.Greater(r, failures, 20)
		}
	})
}
