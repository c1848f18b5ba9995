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
	var scopes []*Scope
	infos := map[*Scope]*ScopeInfo{}
	for i := range buckets {
		b := &buckets[i]
		b.mu.Lock()
		for _, e := range b.entries {
			for s := e.thread().innermost(); s != nil; s = s.prev {
				scopes = append(scopes, s)
				infos[s] = &ScopeInfo{Goroutine: e.id, Limit: -1}
			}
		}
		b.mu.Unlock()
	}
	slices.SortStableFunc(scopes, func(a, b *Scope) int { return cmp.Compare(infos[a].Goroutine, infos[b].Goroutine) })
	for _, s := range scopes {
		info := infos[s]
		if n := s.node.Load(); n != nil {
			info.Name, info.Limit, info.Stats = n.name, n.limit, n.stats()
		}
		if above := infos[s.parent]; above != nil {
			above.Below = append(above.Below, info)
		} else {
			roots = append(roots, info)
		}
	}
	return roots
}
