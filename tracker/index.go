package tracker

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// index finds a record from any address inside its memory. It is a radix tree
// over granules of address space, each with a list of the records that touch
// it. Readers take no lock. Writers are rare: a record enters when its memory
// is made and leaves when that is collected, however often it is reused.
type index struct {
	shift uint
	locks [64]sync.Mutex
	root  [1 << rootBits]atomic.Pointer[branch]

	low, high atomic.Uintptr // about the range that its records have ever been in
}

const (
	// The tree is small, since the collector scans it. Addresses that are far
	// apart may therefore share a list.
	leafBits, branchBits, rootBits = 10, 10, 8

	// smallSpan divides the records between two indexes, so that no list is
	// long and no record is in very many.
	smallSpan = 16 << 10
)

type (
	branch [1 << branchBits]atomic.Pointer[leaf]
	leaf   [1 << leafBits]atomic.Pointer[link]
	link   struct {
		rec  *record
		next atomic.Pointer[link]
	}
)

var small, large index

func init() { small.shift, large.shift = 10, 18 }

func indexFor(r *record) *index {
	if r.span <= smallSpan {
		return &small
	}
	return &large
}

// lookup returns the record whose memory p points into, or nil.
func lookup(p unsafe.Pointer) *record {
	if r := small.find(uintptr(p)); r != nil {
		return r
	}
	return large.find(uintptr(p))
}

func split(granule uint64) (root, mid, low uint64) {
	return granule >> (leafBits + branchBits) % (1 << rootBits), granule >> leafBits % (1 << branchBits), granule % (1 << leafBits)
}

func (x *index) find(addr uintptr) *record {
	i, j, k := split(uint64(addr >> x.shift))
	b := x.root[i].Load()
	if b == nil {
		return nil
	}
	lf := b[j].Load()
	if lf == nil {
		return nil
	}
	for l := lf[k].Load(); l != nil; l = l.next.Load() {
		// Collected memory can be in use again before its record has left.
		if r := l.rec; addr-r.base < r.span && r.memory.Value() != nil {
			return r
		}
	}
	return nil
}

func grown[T any](p *atomic.Pointer[T]) *T {
	if p.Load() == nil {
		p.CompareAndSwap(nil, new(T))
	}
	return p.Load()
}

// edit calls change, under its lock, on the list of each granule that r touches.
func (x *index) edit(r *record, change func(head *atomic.Pointer[link])) {
	for g := r.base >> x.shift; g <= (r.base+r.span-1)>>x.shift; g++ {
		i, j, k := split(uint64(g))
		mu := &x.locks[g%uintptr(len(x.locks))]
		mu.Lock()
		change(&grown(&grown(&x.root[i])[j])[k])
		mu.Unlock()
	}
}

func (x *index) insert(r *record) {
	if low := x.low.Load(); low == 0 || r.base < low {
		x.low.Store(r.base)
	}
	if r.base+r.span > x.high.Load() {
		x.high.Store(r.base + r.span)
	}
	x.edit(r, func(head *atomic.Pointer[link]) {
		l := &link{rec: r}
		l.next.Store(head.Load())
		head.Store(l)
	})
}

func (x *index) remove(r *record) {
	x.edit(r, func(at *atomic.Pointer[link]) {
		for l := at.Load(); l != nil; at, l = &l.next, l.next.Load() {
			if l.rec == r {
				at.Store(l.next.Load())
				return
			}
		}
	})
}

// each visits every record at least once.
func (x *index) each(visit func(*record)) {
	for i := range x.root {
		b := x.root[i].Load()
		for j := 0; b != nil && j < len(b); j++ {
			lf := b[j].Load()
			for k := 0; lf != nil && k < len(lf); k++ {
				for l := lf[k].Load(); l != nil; l = l.next.Load() {
					visit(l.rec)
				}
			}
		}
	}
}

// widestGap returns the longest range, among those that large buffers have used, that now holds none.
func widestGap() int64 {
	ends := map[uintptr]uintptr{large.high.Load(): 0}
	large.each(func(r *record) {
		if r.memory.Value() != nil {
			ends[r.base] = r.base + r.span
		}
	})
	var widest int64
	from := large.low.Load()
	for _, base := range slices.Sorted(maps.Keys(ends)) {
		widest, from = max(widest, int64(base)-int64(from)), ends[base]
	}
	return widest
}
