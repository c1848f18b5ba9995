package inspect

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/unscoped"
	"github.com/tensortidy/tensortidy/tracker"
)

// purposes are the names under which a model's lasting memory is allocated. They are the timeline's first series.
var purposes = [...]string{"weights", "gradients", "solver state"}

// earlierBuffer has one of the purposes, and was allocated before the recording began. No event tells of its end.
type earlierBuffer struct {
	unscoped.Lasting
	site *site
}

// addEarlier counts the earlier buffers. The caller holds mu, and is already watching, so some lasting buffers may have been counted.
func (r *Recorder) addEarlier(lasting []unscoped.Lasting) {
	counted := map[tracker.Buffer]bool{}
	for t := range r.live {
		counted[t.Buffer] = true
	}
	for i, purpose := range purposes {
		s := &site{trace: &tracker.Trace{Scope: purpose}, series: i, isEarlier: true}
		r.sites[otherSite+1+uint64(i)] = s
		for _, l := range lasting {
			if l.Purpose == purpose && !counted[l.Buffer] {
				r.earlier = append(r.earlier, earlierBuffer{l, s})
				r.count(s, 1, l.Size)
			}
		}
	}
	r.plot()
}

// dropEarlier stops counting the earlier buffers that have been freed. The caller holds mu.
func (r *Recorder) dropEarlier() {
	before := len(r.earlier)
	r.earlier = slices.DeleteFunc(r.earlier, func(b earlierBuffer) bool {
		if b.Buffer.Live() {
			return false
		}
		r.count(b.site, -1, b.Size)
		return true
	})
	if len(r.earlier) < before {
		r.plot()
	}
}
