package product

import (
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// Block is a small product inside a larger job. It runs on the calling goroutine alone, and
// adds in an order that depends only on its size. A is M by K, B is K by N, and C has dense rows.
type Block[T kernel.Float] struct {
	M, N, K    int
	A, B, C    Matrix[T]
	Accumulate bool // it adds to what C holds
}

// Run computes the product.
func (p Block[T]) Run() {
	if simd.Best != simd.None {
		p.runWithVectors()
		return
	}
	for i := range p.M {
		sums := p.C.Data[i*p.C.Row:][:p.N]
		if !p.Accumulate {
			clear(sums)
		}
		if p.B.Col == 1 {
			p.addRows(sums, p.A.from(i, 0))
		} else {
			p.addDots(sums, p.A.from(i, 0))
		}
	}
}

func (p *Block[T]) runWithVectors() {
	t := thin[T]{fast: true, isSerial: true, accumulates: p.Accumulate, batch: 1, m: p.M, n: p.N, k: p.K, c: p.C}
	if t.useMatrix(p.A, p.B, nil, nil) {
		t.run()
		return
	}
	j := job[T]{set: simd.Best, fast: true, isSerial: true, accumulates: p.Accumulate, batch: 1, m: p.M, n: p.N, k: p.K, a: p.A, b: p.B, c: p.C}
	j.exchangeIfQuicker()
	j.run()
}

// addRows adds each dense row of B to sums, times its element of a's first row.
func (p *Block[T]) addRows(sums []T, a Matrix[T]) {
	for k := range p.K {
		kernel.AddScaled(sums, p.B.Data[k*p.B.Row:], a.Data[k*a.Col])
	}
}

// addDots adds to each sum the dot product of a's first row and a column of B.
func (p *Block[T]) addDots(sums []T, a Matrix[T]) {
	for j := range sums {
		column, sum := p.B.Data[j*p.B.Col:], sums[j]
		for k := range p.K {
			sum += a.Data[k*a.Col] * column[k*p.B.Row]
		}
		sums[j] = sum
	}
}
