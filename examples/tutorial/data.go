package main

import (
	"iter"
	"math"
	"math/rand/v2"

	"gorgonia.org/tensor"
)

// points are places in the plane, each labelled with the arm of a spiral that it lies on.
type points struct {
	xy     []float32
	labels []int
}

// spiral makes up n points.
func spiral(seed uint64, n int) (p points) {
	r := rand.New(rand.NewPCG(seed, 0))
	for range n {
		label, radius := r.IntN(classes), 0.2+1.8*r.Float64()
		y, x := math.Sincos(2*math.Pi*float64(label)/classes + 2*radius + 0.2*r.NormFloat64())
		p.xy, p.labels = append(p.xy, float32(radius*x), float32(radius*y)), append(p.labels, label)
	}
	return p
}

// batches yields coordinates of the shape (size, 2), and their labels. The last batch may be smaller.
func (p points) batches(size int) iter.Seq2[tensor.Tensor, tensor.Tensor] {
	return func(yield func(x, labels tensor.Tensor) bool) {
		for from := 0; from < len(p.labels); from += size {
			to := min(from+size, len(p.labels))
			x := tensor.New(tensor.WithShape(to-from, features), tensor.WithBacking(p.xy[from*features:to*features]))
			if !yield(x, tensor.New(tensor.WithShape(to-from), tensor.WithBacking(p.labels[from:to]))) {
				return
			}
		}
	}
}
