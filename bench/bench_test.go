package main

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
)

// BenchmarkWorkloads runs tensortidy's variants of each workload in this process, for profiling.
func BenchmarkWorkloads(b *testing.B) {
	for _, w := range slices.Concat(chains(), arrays(""), trainings(""), costs()) {
		for i, v := range w.Variants {
			if i != 1 && v.Tolerance == 0 {
				continue
			}
			b.Run(w.Name+"/"+v.Name, func(b *testing.B) {
				p, err := v.Setup()
				require.NoError(b, err)
				b.ReportAllocs()
				for b.Loop() {
					if _, err := p.Step(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestEveryWorkloadGivesTheSameResultsOnEveryVariant(t *testing.T) {
	small := []benchmark{chain{size: 1000}.benchmark("chain", 1, goal{}), chain{size: 1000, sweep: true, objects: 10}.benchmark("sweep", 1, goal{})}
	small = append(small, kMeans(500, 8, 5).againstStock(), handWrittenMLP(16, 20, 12, 12, 5).againstStock())
	if !testkit.Race { // under which they take minutes
		small = append(small, trainings("")...)
	}
	for _, w := range small {
		var want []any
		for _, v := range w.Variants {
			if v.Env != nil || v.Tolerance != 0 {
				continue
			}
			p, err := v.Setup()
			require.NoError(t, err)
			result, err := p.Step()
			require.NoError(t, err)
			got, err := p.Final()
			require.NoError(t, err)
			if got = append(got, result); want == nil {
				want = got
			}
			require.True(t, reflect.DeepEqual(want, got), "%s, %s", w.Name, v.Name)
		}
	}
}

func TestDeviceGoalsThatNeedNoClock(t *testing.T) {
	for _, f := range deviceFigures()[:2] {
		value, err := f.measure()
		require.NoError(t, err)
		require.LessOrEqual(t, value, f.AtMost, f.Name)
	}
}
