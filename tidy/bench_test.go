package tidy_test

import (
	"fmt"
	"strconv"
	"testing"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/tidytest"
)

func BenchmarkEmptyScope(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		_ = tidy.Do(func(*tidy.Scope) error { return nil })
	}
}

func BenchmarkNew(b *testing.B) {
	b.Run("stock", func(b *testing.B) {
		for b.Loop() {
			tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(256))
		}
	})
	b.Run("scoped and disposed", func(b *testing.B) {
		_ = tidy.Do(func(*tidy.Scope) error {
			for b.Loop() {
				tidy.Dispose(tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(256)))
			}
			return nil
		})
	})
}

func BenchmarkAddInParallel(b *testing.B) {
	for _, n := range []int{256, 16 << 10} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			x := tidy.Track(tensor.Ones(tensor.Float32, n))
			tidytest.ReportMemory(b)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					_ = tidy.Do(func(*tidy.Scope) error { _, err := x.Add(x); return err })
				}
			})
		})
	}
}

func BenchmarkSurvivor(b *testing.B) {
	for b.Loop() {
		tidy.Dispose(must(tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) { return filled(1, 1), nil })))
	}
}

// BenchmarkDeferredCloseInALoop nests each scope in the last. The time of a turn must not grow with their number.
func BenchmarkDeferredCloseInALoop(b *testing.B) {
	for _, turns := range []int{1000, 10_000, 100_000} {
		b.Run(strconv.Itoa(turns), func(b *testing.B) {
			for b.Loop() {
				func() {
					for range turns {
						defer tidy.Open().Close() //nolint:errcheck // nothing can fail
						filled(4, 1)
					}
				}()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*turns), "ns/turn")
		})
	}
}
