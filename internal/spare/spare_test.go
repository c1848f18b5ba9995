package spare

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAnObjectIsHandedOutOnce(t *testing.T) {
	var s Slot[int]
	x := s.Take()
	s.Put(x)
	assert.Same(t, x, s.Take())
	assert.NotSame(t, x, s.Take())
}

func TestCollectionsDropOnlyAnObjectThatHasBeenIdleForLong(t *testing.T) {
	var s Slot[int]
	s.Put(new(7))
	isEmptyAfter := func(idle time.Duration) bool {
		s.mu.Lock()
		s.since = time.Now().Add(-idle)
		s.mu.Unlock()
		runtime.GC()
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.idle == nil
	}
	for range 5 {
		assert.False(t, isEmptyAfter(-time.Hour))
	}
	assert.Eventually(t, func() bool { return isEmptyAfter(maxIdle) }, time.Minute, time.Millisecond)
}
