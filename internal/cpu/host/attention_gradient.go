package host

import (
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

// The gradient of an Attention computes each block's weights again, from the statistics that the Attention stored.

// differentiateKeys writes the gradients of a range of the present group's keys and values, to which every block of queries adds.
func (a *attender[T]) differentiateKeys(from, to int) {
	for key := from; key < to; key++ {
		clear(a.ofKeys(a.DK, key).Data[:a.DK.Shape[3]])
		clear(a.ofKeys(a.DV, key).Data[:a.DV.Shape[3]])
	}
	for block := range a.queryBlocks {
		a.differentiate(block, from, to)
	}
}

// differentiate takes the gradient of a block of queries' results back through a range of the keys, to what the kernel's division names.
func (a *attender[T]) differentiate(block, from, to int) {
	a.begin(block)
	to = min(to, a.seenBy(a.rows-1))
	if from >= to {
		return
	}
	a.loadQueries()
	width, valueWidth := a.Q.Shape[3], a.V.Shape[3]
	var means [queryBlock]T // of the gradients of each query's weights, weighed by those
	for row := range a.rows {
		dy := a.ofQuery(a.DY, row)
		copy(a.results[row*valueWidth:], dy)
		means[row] = T(kernel.Dot(dy, a.ofQuery(a.Y, row), a.line))
	}
	dy := rowsOf(a.results, valueWidth)
	for key := from; key < to; key += keyBlock {
		n := min(keyBlock, to-key)
		weights, ofScores := rowsOf(a.scores, padded(n)), rowsOf(a.scoreGradients, n)
		a.score(key, n)
		product.Block[T]{M: a.rows, N: n, K: valueWidth, A: dy, B: a.ofKeys(a.V, key).Transposed(), C: ofScores}.Run()
		for row := range a.rows {
			a.backThroughSoftMax(row, key, n, means[row])
		}
		if a.division != byQueries {
			product.Block[T]{M: n, N: valueWidth, K: a.rows, A: weights.Transposed(), B: dy, C: a.ofKeys(a.DV, key), Accumulate: true}.Run()
			product.Block[T]{M: n, N: width, K: a.rows, A: ofScores.Transposed(), B: rowsOf(a.queries, width), C: a.ofKeys(a.DK, key), Accumulate: true}.Run()
		}
		if a.division != byKeys {
			product.Block[T]{M: a.rows, N: width, K: n, A: ofScores, B: a.ofKeys(a.K, key), C: rowsOf(a.queryGradients, width), Accumulate: key > 0}.Run()
		}
	}
	for row := 0; row < a.rows && a.division != byKeys; row++ {
		kernel.Binary(ir.Mul, a.ofQuery(a.DQ, row), a.queryGradients[row*width:][:width], []T{T(a.op.Scale)})
	}
}

// backThroughSoftMax turns a query's scores into its weights after dropout, and the gradients of those into the gradients of the scores.
func (a *attender[T]) backThroughSoftMax(row, key, n int, mean T) {
	weights, gradients, statistics := a.scores[row*padded(n):][:n], a.scoreGradients[row*n:][:n], a.ofQuery(a.Statistics, row)
	kernel.ExpLess(weights, statistics[0])
	kernel.Scale(weights, statistics[1])
	var factors []T
	if a.Key != nil {
		factors = a.dropout(row, key, n)
		kernel.Binary(ir.Mul, gradients, gradients, factors)
	}
	kernel.Binary(ir.Sub, gradients, gradients, []T{mean})
	kernel.Binary(ir.Mul, gradients, gradients, weights)
	if a.Key != nil {
		kernel.Binary(ir.Mul, weights, weights, factors)
	}
}
