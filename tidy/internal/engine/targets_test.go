package engine_test

import (
	"flag"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

const usualDraws = 4

var (
	draws = flag.Int("draws", usualDraws, "how many sets of layouts to try for each combination")

	smallShapes = [][]int{{}, {1}, {1, 1}, {5}, {3, 1}, {1, 3}, {3, 3}, {2, 3}, {2, 3, 4}}
	modelShapes = [][]int{{768}, {64, 64}, {16, 256}, {2, 64, 64}}
)

// difference is a kind of call that does not agree with plain loops. docs/targets.md has a row for each.
type difference struct {
	row     string // how that row begins
	outcome outcome
	applies func(s *setting) bool
}

func (s *setting) is(names ...string) bool { return slices.Contains(names, s.op.name) }

func (s *setting) takes(layout string) bool {
	return slices.ContainsFunc(s.operands, func(p *placed) bool { return p.layout.name == layout })
}

func (s *setting) overwrites() bool { return s.has("Reuse") && !s.has("Incr") }

func (s *setting) targetOverlaps() bool {
	return slices.ContainsFunc(s.operands, func(p *placed) bool { return p.memory == s.target.memory })
}

func (p *placed) hasGaps() bool { return len(p.Raw) > len(p.positions)*int(p.dt.Size()) }

var differences = []difference{
	{"`Copy` between", wrong, func(s *setting) bool {
		return s.is("Copy") && s.targetOverlaps() && (s.target.RequiresIterator() || s.operands[0].RequiresIterator())
	}},
	{"`Transpose` of a column-major row", panics, func(s *setting) bool {
		return s.is("Transpose") && s.operands[0].layout.name == columnMajor && len(s.shape) == 2 && slices.Contains(s.shape, 1)
	}},
	{"`Outer` with", refusedLate, func(s *setting) bool {
		return s.is("Outer") && s.overwrites() && (s.target.hasGaps() || s.targetOverlaps())
	}},
	{"`MatMul` or `MatVecMul` with", refused, func(s *setting) bool {
		isTransposedOperand := slices.Contains(s.operands, s.target) && strings.Contains(s.target.layout.name, "transposed")
		return s.is("MatMul", "MatVecMul") && s.overwrites() && !s.has("Unsafe") && (s.target.hasGaps() || isTransposedOperand)
	}},
	{"`Norm` of a whole", refused, func(s *setting) bool { return s.is("Norm") && s.operands[0].hasGaps() }},
	{"`Inner` of", refused, func(s *setting) bool { return s.is("Inner") && len(s.operands[0].Raw) != len(s.operands[1].Raw) }},
	{"`MatMul`, `MatVecMul` or `Outer` with", keeps, func(s *setting) bool {
		return s.is("MatMul", "MatVecMul", "Outer") && s.has("Incr") && !s.has("Reuse")
	}},
	{"`Contract`, and", keeps, func(s *setting) bool { return s.is("Contract", "Norm along an axis") }},
}

// oneIn keeps about one trial in n, or fewer where the tests are slow. n has no factor in common with the draws.
func oneIn(n int, all iter.Seq[trial]) iter.Seq[trial] {
	if testkit.Slow {
		n *= 7
	}
	return func(yield func(trial) bool) {
		i := 0
		for c := range all {
			if i++; i%n == 0 && !yield(c) {
				return
			}
		}
	}
}

// sweep fails on a call that differs from the loops in no known way. It returns how many
// calls it made, and how many there were of each difference.
func sweep(t *testing.T, all iter.Seq[trial]) (calls int, counts []int) {
	testkit.Balanced(t)
	testkit.Soil(t)
	counts = make([]int, len(differences))
	faults := 0
	for c := range all {
		must(tidy.Do(func(*tidy.Scope) error {
			s := c.set(engine.Tracked)
			if s == nil {
				return nil
			}
			calls++
			got, why, _ := s.judge(engine.Tracked)
			if got == right {
				return nil
			}
			if i := slices.IndexFunc(differences, func(d difference) bool { return d.outcome == got && d.applies(s) }); i >= 0 {
				counts[i]++
			} else if faults++; faults <= 20 {
				t.Errorf("%v: %s: %s", s, got, why)
			}
			return nil
		}))
	}
	require.Zero(t, faults, "of %d calls", calls)
	return calls, counts
}

func withCommas(n int) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}

func TestEveryLayoutOptionAndTargetAgreesWithPlainLoops(t *testing.T) {
	calls, counts := sweep(t, oneIn(1, trials(smallShapes, *draws)))
	if testkit.Slow || *draws != usualDraws {
		return
	}
	manual := string(get(os.ReadFile("../../../docs/targets.md")))
	agree := calls
	for i, d := range differences {
		agree -= counts[i]
		_, row, _ := strings.Cut(manual, "\n| "+d.row)
		row, _, _ = strings.Cut(row, "\n")
		if counts[i] == 0 || !strings.Contains(row, fmt.Sprintf("| %s | %s |", d.outcome, withCommas(counts[i]))) {
			t.Errorf("%d calls of the kind %q end as %q, but the manual's row says %q", counts[i], d.row, d.outcome, row)
		}
	}
	if total := fmt.Sprintf("Of %s calls, %s agree", withCommas(calls), withCommas(agree)); !strings.Contains(manual, total) {
		t.Errorf("the manual does not say %q", total)
	}
}

func TestTheSizesOfModelsAgreeWithPlainLoops(t *testing.T) {
	calls, _ := sweep(t, oneIn(83, trials(modelShapes, *draws)))
	require.Greater(t, calls, 100)
}

// canCompare leaves out the calls on which stock cannot be run, may pass for right, or is known to have other bits.
func (s *setting) canCompare() bool {
	isDense := !slices.ContainsFunc(append(s.operands, s.target), func(p *placed) bool { return p != nil && p.layout.name != dense })
	switch {
	case strings.Contains(s.op.name, "SoftMax"): // it can race with itself, or panic on another goroutine
		return isDense && s.options != "Unsafe" && (s.target == nil || !s.targetOverlaps())
	case s.op.compares: // it writes a bool over the lowest byte of the number
		return !s.has("Incr") || sizeOf(s.shape) > 1
	case kernel.MayFuse && s.has("Incr") && sizeOf(s.shape) == 1: // it fuses only if a gap makes one element look like two
		return isDense
	case s.is("SVD"): // it may decompose the transpose, which has the same singular values
		return isDense
	case s.is("Outer"): // we refuse a target that lies in the gaps of an operand too
		return !s.overwrites() || !s.targetOverlaps()
	case s.is("Dot", "Contract"): // we add up row-major copies, here and below
		return !s.takes(columnMajor) || len(s.shapes[0])+len(s.shapes[1]) <= 3
	case s.is("Sum"):
		return !s.takes(allOfLazy)
	}
	return true
}

func TestWhereStockIsRightItsBitsAndStridesAreKept(t *testing.T) {
	testkit.Balanced(t)
	outcomes, faults := map[outcome]int{}, 0
	describe := func(d *tensor.Dense, withStrides bool) string {
		var elements []float64
		for _, position := range positionsOf(d, 0) {
			elements = append(elements, load(d.Dtype(), d.Raw, position)+0) // the loops take -0 for 0
		}
		if withStrides {
			return fmt.Sprint(elements, positionsOf(d, 0))
		}
		return fmt.Sprint(elements)
	}
	for c := range oneIn(max(7*usualDraws / *draws, 1), trials(smallShapes, *draws)) {
		must(tidy.Do(func(*tidy.Scope) error {
			s := c.set(engine.Stock)
			if s == nil || !s.canCompare() {
				return nil
			}
			onStock, _, want := s.judge(engine.Stock)
			if outcomes[onStock]++; onStock != right {
				return nil
			}
			s = c.set(engine.Tracked)
			_, why, got := s.judge(engine.Tracked)
			// Our target keeps its strides. Our new result has no gaps, and does not pass for contiguous if it is not.
			withStrides := s.target == nil && !hasGaps(want) && !s.takes(allOfLazy) && (!s.takes(columnMajor) || !s.is("Stack"))
			if got == nil || describe(want, withStrides) != describe(got, withStrides) {
				if faults++; faults <= 20 && got != nil {
					t.Errorf("%v: got %s, and stock %s", s, describe(got, withStrides), describe(want, withStrides))
				} else if faults <= 20 {
					t.Errorf("%v: stock is right, but: %s", s, why)
				}
			}
			return nil
		}))
	}
	require.Zero(t, faults)
	t.Log("on stock:", outcomes)
	for _, o := range []outcome{right, wrong, panics, refused} {
		require.Greater(t, outcomes[o], 50, "the comparison with the loops never ends as %q", o)
	}
}
