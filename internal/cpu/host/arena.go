package host

import (
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// arena places the temporaries of a plan in one block. The results are not in it, since they outlive the run.
type arena struct {
	offsets           []int64 // by value that a step allocates; outside for one that needs a buffer of its own
	size, resultBytes int64
}

const outside = -1

func (a arena) peakBytes() int64 { return a.size + a.resultBytes }

func layOut(p *plan.Plan) (a arena) {
	const cacheLine, never = 64, -1
	count := 0
	for i := range p.Steps {
		count += len(p.Steps[i].Alloc)
	}
	extents, extentOf := make([]plan.Extent, 0, count), make([]int32, len(p.Values)) // a value that reuses a buffer shares its extent
	for i := range p.Steps {
		s := &p.Steps[i]
		for _, id := range s.Alloc {
			extentOf[id], extents = int32(len(extents)), append(extents, plan.Extent{Size: p.Values[id].Bytes(), Offset: outside, First: i, Last: never})
		}
		for _, r := range s.Reuses {
			extentOf[r.To] = extentOf[r.From]
		}
		for _, id := range s.Free {
			extents[extentOf[id]].Last = i
		}
	}
	inside := make([]*plan.Extent, 0, count)
	for i := range extents {
		if e := &extents[i]; e.Last == never {
			a.resultBytes += e.Size
		} else {
			inside = append(inside, e)
		}
	}
	a.size, a.offsets = plan.Pack(inside, 0, cacheLine), make([]int64, len(p.Values))
	for i := range p.Steps {
		for _, id := range p.Steps[i].Alloc {
			a.offsets[id] = extents[extentOf[id]].Offset
		}
	}
	return a
}
