package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"
)

func TestTheStateEqualsStocksInConstantMemory(t *testing.T) {
	const steps = 20
	got, stats, err := run(steps, io.Discard)
	require.NoError(t, err)
	zeros := func(n int) *tensor.Dense { return tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(batch, n)) }
	var want tensor.Tensor = zeros(width)
	for step := range steps {
		want, err = newCell().next(want, fill(zeros(inputs), step))
		require.NoError(t, err)
	}
	require.Equal(t, want.Data(), got.Data())
	require.Equal(t, int64(4*batch*(5*width+inputs)), stats.PeakBytes)
}
