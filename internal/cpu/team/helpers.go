package team

import (
	"math/bits"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// board shows the crews that want help. A caller that finds it full works alone.
var board struct {
	_       [64]byte
	posts   atomic.Uint64 // how many there have been
	notices [7]atomic.Pointer[crew]
	alive   atomic.Uint64 // a bit for each helper
	_       [64]byte
	crowded atomic.Int64 // cycles of work that are not to be shared, since the cores were full
	_       [64]byte
}

// starters are made once, since a go statement with an argument allocates.
var starters = func() (s [most]func()) {
	for i := range s {
		s[i] = func() { help(i) }
	}
	return s
}()

// post shows c, starts the wanted helpers that are not there, and returns c's place or nil.
func post(c *crew, wanted uint64) *atomic.Pointer[crew] {
	for i := range board.notices {
		if notice := &board.notices[i]; notice.CompareAndSwap(nil, c) {
			board.posts.Add(1)
			if wanted&^board.alive.Load() != 0 {
				for absent := wanted &^ board.alive.Or(wanted); absent != 0; absent &= absent - 1 {
					go starters[bits.TrailingZeros64(absent)]()
				}
			}
			return notice
		}
	}
	return nil
}

// help serves the board until nothing has been posted for about as long as it
// would take to start another helper.
func help(number int) {
	debug.SetPanicOnFault(true)
	bit := uint64(1) << number
	for isWelcome := yields(); ; {
		seen := board.posts.Load()
		for i := range board.notices {
			if c := board.notices[i].Load(); c != nil {
				c.join(number)
			}
		}
		if isWelcome && awaits(seen) {
			continue
		}
		board.alive.And(^bit)
		if board.posts.Load() == seen || board.alive.Or(bit)&bit != 0 { // or else the last caller counted on it
			return
		}
		isWelcome = yields()
	}
}

// yields lets other goroutines run, and reports whether they left a core free.
func yields() bool {
	start := time.Now()
	runtime.Gosched()
	if time.Since(start) < time.Millisecond {
		return true
	}
	board.crowded.Store(100_000_000) // some 30 ms of one core
	return false
}

// awaits reports whether there is another post within some 200 µs. It counts, since
// testing/synctest stops the clock.
func awaits(seen uint64) bool {
	const rounds, polls = 40, 12_000
	for round := 0; round < rounds && yields(); round++ {
		for range polls {
			if board.posts.Load() != seen {
				return true
			}
		}
	}
	return false
}
