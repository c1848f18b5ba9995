package tracker

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/petermattis/goid"
)

// Memory that is allocated with no header passes through its caller as a bare
// uintptr, and with no scope open nothing else holds it. A pin holds it until
// its header is attached, its goroutine asks for more, or two collections have
// passed. There are few pins, so that garbage cannot pile up behind them.
var (
	pins       [256]pinSlot
	pinsAgeing atomic.Bool
)

type pinSlot struct {
	mem atomic.Pointer[byte]
	old atomic.Bool
}

func ownPin() *pinSlot { return &pins[uint64(goid.Get())%uint64(len(pins))] }

func pin(mem unsafe.Pointer) {
	p := ownPin()
	p.old.Store(false)
	p.mem.Store((*byte)(mem))
	agePinsLater()
}

func unpin(mem unsafe.Pointer) {
	ownPin().mem.CompareAndSwap((*byte)(mem), nil)
}

func agePinsLater() {
	if pinsAgeing.CompareAndSwap(false, true) {
		runtime.AddCleanup(new(Anchor), agePins, struct{}{})
	}
}

func agePins(struct{}) {
	pinsAgeing.Store(false)
	for i := range pins {
		p := &pins[i]
		if mem := p.mem.Load(); mem != nil {
			if p.old.Swap(true) {
				p.mem.CompareAndSwap(mem, nil)
			} else {
				agePinsLater()
			}
		}
	}
}
