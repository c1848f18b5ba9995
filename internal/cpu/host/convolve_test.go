package host

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// doubling is an epilogue that doubles the elements of a result.
type doubling []float32

func (doubling) ScratchBytes() int { return 0 }

func (d doubling) Finish(r kernel.Rectangle, _ []byte) {
	for i := range r.Rows * r.Cols {
		d[r.At+i/r.Cols*r.Pitch+i%r.Cols] *= 2
	}
}

// Each filter is zero but for its middle tap, so a result is a sum over the channels of one pixel.
func TestEveryKindOfConvolutionAppliesItsEpilogueOnce(t *testing.T) {
	const count, channels, filters, side, places = 2, 9, 20, 11, 2 * 11 * 11
	random := rand.New(rand.NewPCG(1, 2))
	for variant := range 8 {
		size, fast, isChannelMajor := 1+variant&2, variant&1 != 0, variant&4 != 0
		taps, p := size*size, new(ir.Program)
		array := func(shape ...int) (ir.View, []float32) {
			n := ir.Size(shape)
			return ir.Whole(p.Add(ir.Value{Type: ir.Float32, Len: n, External: true}), shape), make([]float32, n)
		}
		images, pixels := array(count, channels, side, side)
		weights, numbers := array(1, filters, channels*taps)
		results, want := array(1, filters, places)
		if isChannelMajor {
			images.Strides = []int{side * side, places, side, 1}
		}
		for i := range pixels {
			pixels[i] = float32(random.IntN(19) - 9)
		}
		for i := range filters * channels {
			weight := float32(random.IntN(19) - 9)
			numbers[i*taps+taps/2] = weight
			for place := range places {
				at := place/(side*side)*images.Strides[0] + i%channels*images.Strides[1] + place%(side*side)
				want[i/channels*places+place] += 2 * weight * pixels[at]
			}
		}
		w := ir.Window{Size: [2]int{size, size}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{size / 2, size / 2}, Places: [2]int{side, side}}
		in := ir.Instr{Op: ir.Convolve{Window: w, To: ir.ToResults}, In: []ir.View{images, weights}, Out: []ir.View{results}, Compute: ir.Float32}
		k, err := Backend{BLAS: func() product.BLAS { return gonum.Implementation{} }, Fast: fast}.Prepare(p.Values, &in)
		require.NoError(t, err)
		got := slices.Repeat([]float32{float32(math.NaN())}, len(want))
		memory := []backend.Memory{{Bytes: kernel.Bytes(pixels)}, {Bytes: kernel.Bytes(numbers)}, {Bytes: kernel.Bytes(got)}}
		require.NoError(t, k.(*convolveKernel[float32]).runWith(memory, doubling(got)))
		require.Equal(t, want, got, "variant %d", variant)
		if !testkit.Race {
			require.Zero(t, testing.AllocsPerRun(5, func() { _ = k.Run(memory) }), "variant %d", variant)
		}
	}
}
