package tracker

import (
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/petermattis/goid"
)

// pinned is a goroutine's pin. Memory that is allocated with no header passes through
// its caller as a bare uintptr, and unless a scope holds it nothing does. The pin holds
// it until its header is attached, its goroutine asks for more, or two collections have
// passed. A goroutine has one pin, so that garbage cannot pile up behind them.
type pinned struct {
	id  int64
	mem unsafe.Pointer
	old bool
}

var pinsAgeing atomic.Bool

// pin holds mem for the goroutine with that id.
func pin(id int64, mem unsafe.Pointer) {
	b := bucketOf(id)
	b.mu.Lock()
	b.pins = slices.DeleteFunc(b.pins, func(p pinned) bool { return p.id == id })
	b.pins = append(b.pins, pinned{id: id, mem: mem})
	b.mu.Unlock()
	agePinsLater()
}

// unpin drops the calling goroutine's pin if that holds mem, or if mem is nil.
func unpin(mem unsafe.Pointer) {
	id := goid.Get()
	b := bucketOf(id)
	b.mu.Lock()
	b.pins = slices.DeleteFunc(b.pins, func(p pinned) bool { return p.id == id && (mem == nil || p.mem == mem) })
	b.mu.Unlock()
}

// pinNewest runs before n lets go of its buffers behind the back of their goroutine.
// That pin is no goroutine's, and only ages. A worker's survivors may have arrived since.
func (n *node) pinNewest() {
	for r := n.newest; r != nil; r = r.next {
		if r.isHeaderless() && r.pinned != nil {
			pin(-int64(r.base), r.pinned)
			return
		}
	}
}

func agePinsLater() {
	if pinsAgeing.CompareAndSwap(false, true) {
		runtime.AddCleanup(new(Anchor), agePins, struct{}{})
	}
}

func agePins(struct{}) {
	pinsAgeing.Store(false)
	for i := range buckets {
		b := &buckets[i]
		b.mu.Lock()
		b.pins = slices.DeleteFunc(b.pins, func(p pinned) bool { return p.old })
		for j := range b.pins {
			b.pins[j].old = true
			agePinsLater()
		}
		b.mu.Unlock()
	}
}
