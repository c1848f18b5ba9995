package host_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

func TestDepthwise3By3MatchesPlainLoops(t *testing.T) {
	testkit.WithThreads(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, side := range []int{112, 56, 28, 14, 7} {
			for stride := 1; stride <= 2; stride++ {
				checkDepthwise(t, random, []int{1, 2 + 3000/side/side, side, side}, stride, [2]int{1, 1})
			}
		}
		for range 300 {
			pad := [2]int{random.IntN(2), random.IntN(2)}
			shape := []int{1 + random.IntN(3), 1 + random.IntN(4), 3 - 2*pad[0] + random.IntN(10), 3 - 2*pad[1] + random.IntN(36)}
			checkDepthwise(t, random, shape, 1+random.IntN(2), pad)
		}
	})
}

// checkDepthwise convolves small whole numbers, whose sums are exact. There are NaNs around every plane, which must stay and not be read.
func checkDepthwise(t *testing.T, random *rand.Rand, shape []int, stride int, pad [2]int) {
	w := ir.Window{Size: [2]int{3, 3}, Stride: [2]int{stride, stride}, Dilation: [2]int{1, 1}, Pad: pad}
	for axis := range 2 {
		w.Places[axis] = (shape[2+axis]+2*pad[axis]-3)/stride + 1
	}
	p := new(ir.Program)
	planes := func(shape []int) (ir.View, []float32) {
		const margin = 9
		each := shape[2]*shape[3] + random.IntN(2)
		strides := []int{shape[1] * each, each, shape[3], 1}
		if random.IntN(2) == 0 {
			strides[0], strides[1] = each, shape[0]*each
		}
		data := slices.Repeat([]float32{float32(math.NaN())}, shape[0]*shape[1]*each+2*margin)
		return ir.View{Value: p.Add(ir.Value{Type: ir.Float32, Len: len(data), External: true}), Offset: margin, Shape: shape, Strides: strides}, data
	}
	images, pixels := planes(shape)
	results, got := planes(w.PooledShape(shape))
	want, weights := slices.Clone(got), make([]float32, 9*shape[1])
	filters := ir.Whole(p.Add(ir.Value{Type: ir.Float32, Len: len(weights), External: true}), []int{shape[1], 9})
	for i := range weights {
		weights[i] = float32(random.IntN(41) - 20)
	}
	for i := range shape[0] * shape[1] {
		image, channel := i/shape[1], i%shape[1]
		plane := pixels[images.Offset+image*images.Strides[0]+channel*images.Strides[1]:][:shape[2]*shape[3]]
		for j := range plane {
			plane[j] = float32(random.IntN(41) - 20)
		}
		for place := range w.Places[0] * w.Places[1] {
			var sum float32
			for tap, weight := range weights[9*channel:][:9] {
				y, x := place/w.Places[1]*stride+tap/3-pad[0], place%w.Places[1]*stride+tap%3-pad[1]
				if y >= 0 && y < shape[2] && x >= 0 && x < shape[3] {
					sum += weight * plane[y*shape[3]+x]
				}
			}
			want[results.Offset+image*results.Strides[0]+channel*results.Strides[1]+place] = sum
		}
	}

	k, err := withGonum.Prepare(p.Values, new(p.NewInstr(ir.Depthwise{Window: w, To: ir.ToResults}, []ir.View{results}, images, filters)))
	require.NoError(t, err)
	require.NoError(t, k.Run([]backend.Memory{{Bytes: kernel.Bytes(pixels)}, {Bytes: kernel.Bytes(got)}, {Bytes: kernel.Bytes(weights)}}))
	require.True(t, slices.Equal(kernel.Bytes(want), kernel.Bytes(got)), "images %v, window %+v", images, w)
}
