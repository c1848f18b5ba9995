package inspect

import (
	"cmp"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tracker"
)

// Profile is tidy.Tidy with a Report of what fn allocated, in its scope and those
// below it. The Report is there even if fn fails. Profiles may nest and overlap.
func Profile[T any](fn func(*tidy.Scope) (T, error), opts ...tidy.Option) (result T, report Report, err error) {
	p := &profiler{scopes: table{}, ops: table{}, kinds: table{}, doubts: map[string]int64{}, live: map[*tracker.Trace]struct{}{}}
	s := new(tracker.Scope)
	s.Enter(&tracker.Config{Watch: p.hear})
	defer s.Unwind(&err)

	heap, start := heapAllocated(), time.Now()
	result, err = tidy.Tidy(fn, opts...)
	elapsed, heap := time.Since(start), heapAllocated()-heap

	if closeErr := s.Exit(result, err); closeErr != nil {
		err = errors.Join(err, closeErr)
	}
	report = p.report(heap)
	report.Time, report.PeakBytes = elapsed, s.Stats().PeakBytes
	return result, report, err
}

func heapAllocated() int64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.TotalAlloc)
}

type profiler struct {
	mu          sync.Mutex
	scopes, ops table
	kinds       table // of operations
	live        map[*tracker.Trace]struct{}
	kept        []*tracker.Trace
	doubts      map[string]int64 // the bytes that each cause left to the collector
	poolGrowth  int64
}

// table gathers Rows by name.
type table map[string]*tally

type tally struct {
	Row
	bytes int64
}

func (t table) row(name string) *tally {
	const mostRows = 4096
	if t[name] == nil && len(t) >= mostRows {
		name = other
	}
	if t[name] == nil {
		t[name] = &tally{Row: Row{Name: name}}
	}
	return t[name]
}

// each calls change for the rows that a buffer counts in.
func (p *profiler) each(t *tracker.Trace, change func(*tally)) {
	change(p.scopes.row(t.Scope))
	if t.Op != "" {
		change(p.ops.row(t.Op))
		change(p.kinds.row(kindOf(t.Op)))
	}
}

// kindOf returns the kind of operation in a node's label: "backward Mul" of `backward Mul #30, shape (784, 128), near "w0"`.
// The label of a node that its author named has that name, in quotes, in place of the kind.
func kindOf(label string) string {
	kind, _, _ := strings.Cut(label, " #")
	if prefix, _, isNamed := strings.Cut(kind, `"`); isNamed {
		return prefix + "(named nodes)"
	}
	return kind
}

func (p *profiler) hear(e tracker.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e.Kind {
	case tracker.Allocated:
		p.live[e.Trace] = struct{}{}
		p.poolGrowth += e.Trace.Heap
		p.each(e.Trace, func(t *tally) {
			t.Buffers++
			t.NewBytes += e.Trace.Size
			t.bytes += e.Trace.Size
			t.PeakBytes = max(t.PeakBytes, t.bytes)
		})
	case tracker.Disposed, tracker.Collected, tracker.Kept:
		if e.Err != nil {
			p.doubts[e.Err.Error()] += e.Trace.Size
		}
		if _, ok := p.live[e.Trace]; ok {
			p.each(e.Trace, func(t *tally) { t.bytes -= e.Trace.Size })
			delete(p.live, e.Trace)
			if e.Kind == tracker.Kept {
				p.keep(e.Trace)
			}
		}
	case tracker.Closed:
		if e.Named {
			p.scopes.row(e.Trace.Scope).Time += e.Elapsed
		}
	case tracker.OpDone:
		p.ops.row(e.Op).Time += e.Elapsed
		p.kinds.row(kindOf(e.Op)).Time += e.Elapsed
	default:
	}
}

// keep remembers a buffer that has left the scope, whose end will not be heard.
func (p *profiler) keep(t *tracker.Trace) {
	if len(p.kept) == cap(p.kept) {
		p.kept = slices.Grow(slices.DeleteFunc(p.kept, func(t *tracker.Trace) bool { return !t.Buffer.Live() }), len(p.kept)/2)
	}
	p.kept = append(p.kept, t)
}

func (p *profiler) report(heap int64) Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := Report{UntrackedBytes: max(heap-p.poolGrowth, 0)}
	for _, t := range slices.AppendSeq(p.kept, maps.Keys(p.live)) {
		if t.Buffer.Live() {
			r.SurvivingBytes += t.Size
			p.each(t, func(row *tally) { row.SurvivingBytes += t.Size })
		}
	}
	for _, why := range slices.Sorted(maps.Keys(p.doubts)) {
		r.Doubts = append(r.Doubts, units.Bytes(p.doubts[why])+" went to the collector because "+why)
	}
	r.Scopes = p.scopes.sorted(func(row Row) int64 { return row.NewBytes })
	r.Ops = slices.DeleteFunc(p.ops.sorted(func(row Row) int64 { return row.NewBytes }), func(row Row) bool { return row.Buffers == 0 })
	r.Slowest = p.ops.sorted(func(row Row) int64 { return int64(row.Time) })
	r.kinds = p.kinds.sorted(func(row Row) int64 { return int64(row.Time) })
	for _, row := range r.Scopes {
		r.Buffers, r.NewBytes = r.Buffers+row.Buffers, r.NewBytes+row.NewBytes
	}
	return r
}

// sorted returns the rows with the greatest key first.
func (t table) sorted(key func(Row) int64) (rows []Row) {
	for _, row := range t {
		rows = append(rows, row.Row)
	}
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(cmp.Compare(key(b), key(a)), cmp.Compare(a.Name, b.Name)) })
	return rows
}
