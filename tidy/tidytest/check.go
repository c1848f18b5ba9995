// Package tidytest makes tests fail on mistakes of ownership, and benchmarks
// report tensor memory.
package tidytest

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/tensortidy/tensortidy/tracker"
)

// Check runs the rest of the test in a Checked scope. The test fails on a use
// after dispose, even if it ignores the error; on a scope left open; and on a
// leak, which is a buffer that left the scope by Keep and is neither disposed nor
// unreachable when the test ends.
//
// It sees only the calling goroutine and the scopes below its own, so it is right
// under t.Parallel, and a subtest needs a Check of its own.
func Check(t testing.TB) {
	t.Helper()
	w := &witness{open: map[*tracker.Trace]int{}}
	s := new(tracker.Scope)
	s.Open(&tracker.Config{Name: t.Name(), Checked: true, Watch: w.hear})
	t.Cleanup(func() {
		t.Helper()
		for _, scope := range w.stillOpen() {
			t.Errorf("tidytest: scope %q, opened at %s, was left open", scope.Scope, scope.Site())
		}
		if err := s.Close(); err != nil {
			t.Errorf("tidytest: %v", err)
		}
		misuses, kept := w.verdict()
		for _, misuse := range misuses {
			t.Errorf("tidytest: use after dispose: %s", misuse)
		}
		if report := leaks(kept); report != "" {
			t.Errorf("tidytest: %s", report)
		}
	})
}

// witness follows the events of one test's scopes.
type witness struct {
	mu      sync.Mutex
	opened  int
	open    map[*tracker.Trace]int // by order of opening; the test's own is 0
	kept    []*tracker.Trace
	misuses []string
}

func (w *witness) hear(e tracker.Event) {
	const mostMisuses = 10
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e.Kind {
	case tracker.Opened:
		if w.opened > 0 {
			w.open[e.Trace] = w.opened
		}
		w.opened++
	case tracker.Closed:
		delete(w.open, e.Trace)
	case tracker.Kept:
		if e.Err != nil {
			return // nobody asked to keep it
		}
		if len(w.kept) == cap(w.kept) {
			w.kept = slices.Grow(slices.DeleteFunc(w.kept, isGone), len(w.kept)/2)
		}
		w.kept = append(w.kept, e.Trace)
	case tracker.Misused:
		if text := e.Err.Error(); len(w.misuses) < mostMisuses && !slices.Contains(w.misuses, text) {
			w.misuses = append(w.misuses, text)
		}
	default:
	}
}

func (w *witness) stillOpen() []*tracker.Trace {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Keys(w.open), func(a, b *tracker.Trace) int { return w.open[a] - w.open[b] })
}

func (w *witness) verdict() (misuses []string, kept []*tracker.Trace) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.misuses), slices.Clone(w.kept)
}
