package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// A value that is written before a program's peak and read after it can be dropped, and recomputed for its first reader after the peak.
// This file splits the instructions up to the peak into checkpoint segments, and ranks the values to drop. Recomputation never goes
// back past the start of a segment: what it needs from earlier is kept, as a checkpoint. So only about one segment is live at a time.

// peakAnalysis says what could be dropped to lower one program's peak.
type peakAnalysis struct {
	*dataflow
	peak      int32   // the instruction during which the most memory is live
	droppable []int32 // the instructions whose savings are not zero

	// These are indexed by instruction, up to and including the peak.
	savings    []int64 // the bytes of its results that are live across the peak, if it can be recomputed
	checkpoint []int64 // the most bytes that a segment which starts with it could need from earlier ones
	cycles     []int64
}

func analysePeak(d *dataflow, peak int) *peakAnalysis {
	n := min(peak+1, len(d.Instrs))
	a := &peakAnalysis{dataflow: d, peak: int32(peak), savings: make([]int64, n), checkpoint: make([]int64, n+1), cycles: make([]int64, n)}
	for i := range int32(n) {
		a.cycles[i] = cyclesOf(d.Program, &d.Instrs[i])
		for _, id := range d.writes.of(i) {
			readers, bytes := d.readers.of(id), d.Values[id].Bytes()
			if a.canRecompute(i) && d.isReadAfter(id, a.peak) && d.lastReader[id] != atEnd {
				a.savings[i] += bytes
			}
			// Entries past i hold differences, which are summed as i reaches them.
			if early, _ := slices.BinarySearch(readers, a.peak+1); early > 0 {
				a.checkpoint[i+1] += bytes
				a.checkpoint[readers[early-1]+1] -= bytes
			}
		}
		a.checkpoint[i+1] += a.checkpoint[i]
		if a.savings[i] > 0 {
			a.droppable = append(a.droppable, i)
		}
	}
	return a
}

// canRecompute reports whether instruction i may run after the peak, as well as before it or instead.
func (a *peakAnalysis) canRecompute(i int32) bool {
	in := &a.Instrs[i]
	if in.Info().HasEffect && !slices.ContainsFunc(a.writes.of(i), func(id ir.ID) bool { return a.lastReader[id] != none }) {
		return false // a pure Call must run, for the reason that prune gives, and no reader would bring this one back
	}
	isUnplanned := func(v ir.View) bool { return a.Values[v.Value].External || a.TypeOf(v).Class == ir.Boxed }
	return !in.HasEffect() && a.deadline(i) > a.peak && !slices.ContainsFunc(in.Out, isUnplanned)
}

// segmentation is one way to split the instructions up to the peak into checkpoint segments.
type segmentation struct {
	*peakAnalysis
	start  []int32 // by instruction up to the peak: the first one of its segment
	ranked []int32 // the droppable instructions, from the most bytes saved for a cycle of recomputation to the fewest
}

// split makes about count segments with equal savings. Each boundary moves by up to half a segment, to where the checkpoint is smallest.
func (a *peakAnalysis) split(count int) *segmentation {
	n := len(a.savings)
	s := &segmentation{peakAnalysis: a, start: make([]int32, n), ranked: slices.Clone(a.droppable)}
	before := make([]int64, n+1) // the savings of all earlier instructions
	for i, bytes := range a.savings {
		before[i+1] = before[i] + bytes
	}
	share := max(before[n]/int64(count), 1)
	nearestBoundary := func(i int) int64 { return (before[i] + share/2) / share }
	distance := func(i int) int64 { return min(before[i]%share, share-before[i]%share) } // from that boundary, in bytes
	for i, start := 0, 0; i < n; {
		boundary, best, end := nearestBoundary(i), i, i
		for ; end < n && nearestBoundary(end) == boundary; end++ {
			if cmp.Or(cmp.Compare(a.checkpoint[end], a.checkpoint[best]), cmp.Compare(distance(end), distance(best))) < 0 {
				best = end
			}
		}
		for ; i < end; i++ {
			if i == best && boundary > 0 && boundary < int64(count) {
				start = i
			}
			s.start[i] = int32(start)
		}
	}
	s.rank()
	return s
}

// rank sorts s.ranked. The cost of recomputing an instruction includes that of its inputs from the same segment, unless those are live across the peak.
func (s *segmentation) rank() {
	cost, score := make([]int64, len(s.start)), make([]float64, len(s.start))
	var segmentCost int64 // of the segment so far; it bounds a cost, in which an input that is reached twice counts twice
	isReadEarly := func(id ir.ID) bool { return s.lastReader[id] != none && s.readers.of(id)[0] <= s.peak }
	for i := range int32(len(cost)) {
		if s.start[i] == i {
			segmentCost = 0
		}
		segmentCost += s.cycles[i]
		cost[i] = s.cycles[i]
		for _, id := range s.reads.of(i) {
			if w := s.writer[id]; w >= s.start[i] && !s.isReadAfter(id, s.peak) {
				cost[i] = min(cost[i]+cost[w], segmentCost)
			}
		}
		extra := cost[i]
		if !slices.ContainsFunc(s.writes.of(i), isReadEarly) {
			extra -= s.cycles[i] // it is moved, and not repeated
		}
		// Rounding makes near ties go to the earlier instruction, whose results are live for longer.
		score[i] = math.Round(4 * math.Log2(float64(s.savings[i])/float64(extra+1)))
	}
	slices.SortStableFunc(s.ranked, func(a, b int32) int { return cmp.Compare(score[b], score[a]) })
}
