package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkWorkloads runs the second variant of each workload in this process, for profiling.
func BenchmarkWorkloads(b *testing.B) {
	for _, w := range slices.Concat(chains(), trainings(), costs()) {
		b.Run(w.Name, func(b *testing.B) {
			p, err := w.Variants[1].Setup()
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
