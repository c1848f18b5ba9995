package gpu

import (
	"fmt"
	"math"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// leastChunk is the fewest equal indices that are worth summing in a launch of their own.
const leastChunk = 32

// scatter sorts the n indices, so that one thread can add the picks of a row with no atomic operation. It first sums
// each chunk of about √n sorted indices that are all equal, so no thread adds more than some 3√n numbers.
func (e *emitter) scatter(in *ir.Instr) error {
	to, from := in.Out[0], in.In[0]
	groups, rows, inner, picks := to.Shape[0], to.Shape[1], to.Shape[2], in.In[1].Size()
	if !in.Op.(ir.Scatter).Accumulate {
		if err := e.clear(to); err != nil {
			return err
		}
	}
	sorted := e.sortIndices(in.In[1], rows)
	chunk := max(int(math.Sqrt(float64(picks))), leastChunk)
	chunks := picks / chunk
	spread := func(threads int) *kernels.Spread {
		p := &kernels.Spread{
			Count: uint32(threads), Rows: uint32(rows), Inner: kernels.AxisOf(inner), Picks: kernels.AxisOf(picks),
			Chunk: kernels.AxisOf(chunk), Chunks: kernels.AxisOf(max(chunks, 1)),
		}
		e.bind(&p.From, from)
		e.bind(&p.Sorted, sorted)
		return p
	}
	var sums ir.View
	if chunks > 0 {
		sums = e.Temp(ir.Float64, []int{groups, chunks, inner})
		p := spread(sums.Size())
		e.bind(&p.Sums, sums)
		launch(e, kernels.Scatters.In(e.compute), sums.Size(), p)
	}
	p := spread(from.Size())
	if chunks > 0 {
		e.bind(&p.Sums, sums)
	}
	e.bind(&p.To, to)
	launch(e, kernels.Scatters.In(e.compute), from.Size(), p)
	return nil
}

// sortIndices returns the sorted entries of indices into so many rows: see kernels.Sort. It fails the run if one is out of range.
func (e *emitter) sortIndices(indices ir.View, rows int) ir.View {
	from, count := indices, indices.Size()
	for run := 1; ; run *= kernels.Ways {
		to := e.Temp(ir.Int64, []int{count})
		p := &kernels.Sort{Count: uint32(count), Rows: uint32(rows), IndexType: numberTypes[e.TypeOf(from)], Run: kernels.AxisOf(run)}
		if run == 1 {
			e.reportAs(&p.Failure, fmt.Errorf("an index is outside an axis of length %d", rows))
		}
		e.bind(&p.To, to)
		e.bind(&p.From, from)
		launch(e, kernels.Merge, count, p)
		if run >= ceilDiv(count, kernels.Ways) {
			return to
		}
		from = to
	}
}

// clear fills v with zeros.
func (e *emitter) clear(v ir.View) error {
	return e.move(v, v, bytesTypes[e.TypeOf(v).Size], kernels.Nothing)
}
