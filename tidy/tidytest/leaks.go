package tidytest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tracker"
)

func isGone(t *tracker.Trace) bool { return !t.Buffer.Live() }

// leaks describes the kept buffers that outlast collection, largest group first.
func leaks(kept []*tracker.Trace) string {
	// A sync.Pool or a finalizer can hold a dead tensor for two more cycles.
	for range 3 {
		if kept = slices.DeleteFunc(kept, isGone); len(kept) == 0 {
			return ""
		}
		tracker.Collect()
	}
	type group struct {
		site string
		size int64
	}
	counts, seen := map[group]int64{}, map[*tracker.Trace]bool{}
	var bytes int64
	for _, t := range kept {
		if !isGone(t) && !seen[t] {
			seen[t], bytes = true, bytes+t.Size
			counts[group{t.Site(), t.Size}]++
		}
	}
	if len(seen) == 0 {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "leaked %s in kept buffers that are still reachable; Dispose or drop them:", units.Bytes(bytes))
	for _, g := range slices.SortedFunc(maps.Keys(counts), func(a, b group) int {
		return cmp.Or(cmp.Compare(counts[b]*b.size, counts[a]*a.size), cmp.Compare(a.site, b.site), cmp.Compare(b.size, a.size))
	}) {
		fmt.Fprintf(&b, "\n\t%d x %s allocated at %s", counts[g], units.Bytes(g.size), g.site)
	}
	return b.String()
}
