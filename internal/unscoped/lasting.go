package unscoped

import (
	"slices"
	"sync"

	"github.com/tensortidy/tensortidy/tracker"
)

// Lasting is a buffer that a call of Make allocated alone, and left to no scope. Each weight,
// gradient and tensor of a solver's state is made so. A Lasting does not keep the memory alive.
type Lasting struct {
	Buffer  tracker.Buffer
	Size    int64
	Purpose string
}

// remembered lets a recording show what was allocated before it began.
var remembered struct {
	sync.Mutex
	list []Lasting // some are no longer live
}

// Live returns the Lasting buffers that are live, oldest first.
func Live() []Lasting {
	remembered.Lock()
	defer remembered.Unlock()
	remembered.list = slices.DeleteFunc(remembered.list, isGone)
	return slices.Clone(remembered.list)
}

func isGone(l Lasting) bool { return !l.Buffer.Live() }

// soleBuffer returns the buffer of an open scope that has exactly one. Otherwise its result is not live.
func soleBuffer(s *tracker.Scope, purpose string) Lasting {
	stats := s.Stats()
	if stats.Buffers != 1 {
		return Lasting{}
	}
	buffers, _ := s.Since(0, nil)
	if len(buffers) != 1 {
		return Lasting{}
	}
	return Lasting{Buffer: buffers[0], Size: stats.Bytes, Purpose: purpose}
}

// remember adds l to the list if it is live. A full list first drops what is gone, so its length is proportional to what is live.
func remember(l Lasting) {
	if isGone(l) {
		return
	}
	remembered.Lock()
	defer remembered.Unlock()
	if len(remembered.list) == cap(remembered.list) {
		live := slices.DeleteFunc(remembered.list, isGone)
		remembered.list = slices.Grow(live, len(live)/2)
	}
	remembered.list = append(remembered.list, l)
}
