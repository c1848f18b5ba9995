package product

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

func randomImages[T kernel.Float](r *rand.Rand) kernel.Images[T] {
	im := kernel.Images[T]{Count: 1 + r.IntN(3), Channels: 1 + r.IntN([]int{3, 40}[r.IntN(2)])}
	w, isUsual := &im.Window, r.IntN(2) == 0
	for axis := range 2 {
		w.Size[axis], w.Stride[axis], w.Dilation[axis], w.Pad[axis] = 1+r.IntN(4), 1+r.IntN(3), 1+r.IntN(2), r.IntN(4)
		if isUsual {
			w.Size[axis], w.Stride[axis] = w.Size[axis]|1, 1
			w.Pad[axis] = w.Size[axis] / 2 * w.Dilation[axis]
		}
		reach := w.Dilation[axis]*(w.Size[axis]-1) + 1
		im.Plane[axis] = max(reach-2*w.Pad[axis], 1) + r.IntN([]int{3, 12, 90 / (im.Channels + 2)}[r.IntN(3)])
		w.Places[axis] = (im.Plane[axis]+2*w.Pad[axis]-reach)/w.Stride[axis] + 1
	}
	im.NextImage, im.NextChannel = im.Channels*im.Plane.Size(), im.Plane.Size()
	im.Data = numbers[T](r, im.Count*im.NextImage)
	return im
}

// eitherWay returns Run, or in every fourth trial what that does on a processor with no tiles.
func eitherWay[T kernel.Float](trial int) func(*Convolution[T], ir.ConvolveOutput) {
	if trial%4 != 1 {
		return (*Convolution[T]).Run
	}
	return (*Convolution[T]).runInPieces
}

func TestConvolutionsHaveTheBitsOfColumnsAndGonum(t *testing.T) {
	inBothTypes(t, convolvesAsStock[float32], convolvesAsStock[float64])
}

func convolvesAsStock[T kernel.Float](t *testing.T) {
	r := rand.New(rand.NewPCG(5, testkit.Seed(t)))
	for trial := range testkit.Trials(150) {
		im, count := randomImages[T](r), 1+r.IntN([]int{6, 70}[r.IntN(2)])
		convolveAsStock(t, r, trial, im, count)
	}
	// These have several blocks of filters, long sums that Gonum takes whole, and a window that is longer than a block.
	for i, c := range []struct{ channels, window, count int }{{2, 3, 270}, {70, 3, 20}, {2, 15, 70}} {
		im := kernel.Images[T]{Count: 2, Channels: c.channels, NextImage: c.channels * 35, NextChannel: 35, Plane: kernel.Plane{5, 7}}
		im.Window = ir.Window{Size: [2]int{c.window, c.window}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{c.window / 2, c.window / 2}, Places: im.Plane}
		im.Data = numbers[T](r, im.Count*im.NextImage)
		convolveAsStock(t, r, 1+20*i, im, c.count)
	}
}

func convolveAsStock[T kernel.Float](t *testing.T, r *rand.Rand, trial int, im kernel.Images[T], count int) {
	run := eitherWay[T](trial)
	depth, places := im.Channels*im.Taps(), im.Count*im.Places()
	filters, grads := operand[T](r, false, 1, count, depth), operand[T](r, r.IntN(2) == 0, 1, count, places)
	if data := [][]T{im.Data, filters.Data, grads.Data}[trial%3]; trial%5 == 0 {
		data[r.IntN(len(data))] = T([]float64{math.Inf(1), math.NaN()}[r.IntN(2)])
	}
	same := func(what string, want, got []T) {
		equal := func(x, y T) bool {
			return math.Float64bits(float64(x)) == math.Float64bits(float64(y)) || math.IsNaN(float64(x)) && math.IsNaN(float64(y))
		}
		require.True(t, slices.EqualFunc(want, got, equal), "trial %d, %s: %d filters on %d by %d by %v, %+v", trial, what, count, im.Count, im.Channels, im.Plane, im.Window)
	}
	stock := func(op ir.Product, a, b Matrix[T], m, n, k int) []T {
		return result(t, Product[T]{Product: op, Batch: 1, M: m, N: n, K: k, A: a, B: b}, byGonum)
	}
	turned := func(x []T, rows, cols int) []T {
		y := make([]T, len(x))
		kernel.CopyMatrix(y, 1, rows, x, cols, 1, rows, cols)
		return y
	}
	columns := Matrix[T]{Data: make([]T, places*depth), Row: depth, Col: 1}
	for i := range im.Count {
		kernel.Unfold(columns.Data[i*im.Places()*depth:], im.Data[i*im.NextImage:][:im.NextImage], &im.Window, im.Plane)
	}
	byPlace := Matrix[T]{Data: make([]T, places*count), Row: count, Col: 1}
	kernel.CopyMatrix(byPlace.Data, 1, count, grads.Data, grads.Row, grads.Col, count, places)

	c := Convolution[T]{Images: im, Count: count, Filters: filters, Results: Matrix[T]{Data: numbers[T](r, count*places), Row: places, Col: 1}}
	run(&c, ir.ToResults)
	same("results", stock(ir.Product{TransB: true}, columns, filters.Transposed(), places, count, depth), turned(c.Results.Data, count, places))

	c.Fast = true // with which the pieces add in the order of the channels and taps
	c.runInPieces(ir.ToResults)
	same("fast results", stock(ir.Product{}, filters, Matrix[T]{Data: turned(columns.Data, places, depth), Row: places, Col: 1}, count, places, depth), c.Results.Data)
	c.Fast = false

	c.Results, c.Filters = grads, Matrix[T]{Data: numbers[T](r, count*depth), Row: depth, Col: 1}
	run(&c, ir.ToFilters)
	same("filters", stock(ir.Product{TransA: true}, byPlace.Transposed(), columns, count, depth, places), c.Filters.Data)

	c.Filters, c.Images.Data = filters, numbers[T](r, len(im.Data))
	run(&c, ir.ToImages)
	want, gradColumns := make([]T, len(im.Data)), stock(ir.Product{}, byPlace, filters, places, depth, count)
	for i := range im.Count {
		kernel.Refold(want[i*im.NextImage:][:im.NextImage], gradColumns[i*im.Places()*depth:], &im.Window, im.Plane)
	}
	same("images", want, c.Images.Data)
}

func TestAConvolutionInPiecesAllocatesNothing(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector makes sync.Pool drop entries")
	}
	r := rand.New(rand.NewPCG(6, 1))
	c := Convolution[float32]{Images: randomImages[float32](r), Count: 70}
	c.Filters = operand[float32](r, false, 1, c.Count, c.Images.Channels*c.Images.Taps())
	c.Results = operand[float32](r, false, 1, c.Count, c.Images.Count*c.Images.Places())
	for _, to := range []ir.ConvolveOutput{ir.ToResults, ir.ToFilters, ir.ToImages} {
		require.Zero(t, testing.AllocsPerRun(10, func() { c.runInPieces(to) }))
	}
}
