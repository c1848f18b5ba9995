package product

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// addPosition is an epilogue that adds each element's position to it, and spoils its scratch.
type addPosition []float32

func (addPosition) ScratchBytes() int { return 1000 }

func (c addPosition) Finish(r kernel.Rectangle, scratch []byte) {
	kernel.Fill(scratch[:c.ScratchBytes()], 0xff)
	for i := range r.Rows * r.Cols {
		at := r.At + i/r.Cols*r.Pitch + i%r.Cols
		c[at] += float32(at)
	}
}

func TestAnEpilogueMeetsEachFinishedElementOnce(t *testing.T) {
	testkit.WithThreads(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(13, testkit.Seed(t)))
		for trial := range testkit.Trials(80) {
			p := randomProduct[float32](r)
			p.Fast = trial%3 > 0
			if trial%6 == 0 {
				p.B.Data[0] = float32(math.Inf(1))
			}
			want := result(t, p, func(p *Product[float32]) { p.Run(gonum.Implementation{}) })
			for at := range want {
				want[at] += float32(at)
			}
			got := result(t, p, func(p *Product[float32]) {
				p.Epilogue = addPosition(p.C)
				p.Run(gonum.Implementation{})
			})
			require.True(t, slices.EqualFunc(want, got, equalOrBothNaN), "trial %d: %v", trial, &p)
		}
	})
}
