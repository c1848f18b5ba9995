package tracker

import (
	"cmp"
	"slices"
)

// ScopeInfo describes an open scope and the open scopes below it.
type ScopeInfo struct {
	Name      string
	Goroutine int64
	Limit     int64 // negative if none
	Stats     Stats
	Below     []*ScopeInfo
}

// OpenScopes returns the outermost open scopes of the process, by goroutine.
func OpenScopes() (roots []*ScopeInfo) {
	var frames []*frame
	infos := map[*frame]*ScopeInfo{}
	for i := range buckets {
		b := &buckets[i]
		b.mu.Lock()
		for _, t := range b.threads {
			for f := t.innermost(); f != nil; f = f.below() {
				frames = append(frames, f)
				infos[f] = &ScopeInfo{Goroutine: t.id.Load(), Limit: -1}
			}
		}
		b.mu.Unlock()
	}
	slices.SortStableFunc(frames, func(a, b *frame) int { return cmp.Compare(infos[a].Goroutine, infos[b].Goroutine) })
	byNode := map[*node]*ScopeInfo{}
	for _, f := range frames {
		if n := f.node.Load(); n != nil {
			info := infos[f]
			info.Name, info.Stats, byNode[n] = n.name, n.stats(), info
			if n.hasLimit() {
				info.Limit = n.limit.most
			}
		}
	}
	for _, f := range frames {
		above := infos[f.prev.Load()]
		if n := f.node.Load(); n != nil && n.wasWorker {
			above = byNode[n.parent]
		}
		if above != nil {
			above.Below = append(above.Below, infos[f])
		} else {
			roots = append(roots, infos[f])
		}
	}
	return roots
}
