package tracker

import "unsafe"

// visited is the set of objects that a walk has met. It keeps a bitmap for each
// type and page, so that objects allocated together are marked together and a
// large result stays as cheap per object as a small one.
type visited struct {
	pages    map[page]int
	bitmaps  []bitmap
	last     page
	lastSlot int
	spans    map[span]struct{}
}

const (
	pageShift = 13
	wordSize  = unsafe.Sizeof(uintptr(0))
)

type (
	page struct {
		plan   *plan
		number uintptr
	}
	bitmap [1 << pageShift / wordSize / 64]uint64
	span   struct {
		plan  *plan
		start uintptr
		count int
	}
)

// add marks the object at p, and reports whether it was new.
func (v *visited) add(p unsafe.Pointer, pl *plan) bool {
	if key := (page{pl, uintptr(p) >> pageShift}); key != v.last {
		i, ok := v.pages[key]
		if !ok {
			i = len(v.bitmaps)
			v.pages[key], v.bitmaps = i, append(v.bitmaps, bitmap{})
		}
		v.last, v.lastSlot = key, i
	}
	bit := uintptr(p) % (1 << pageShift) / wordSize
	word := &v.bitmaps[v.lastSlot][bit/64]
	isNew := *word&(1<<(bit%64)) == 0
	*word |= 1 << (bit % 64)
	return isNew
}

// addSpan marks count objects from p on, and reports whether that run was new.
func (v *visited) addSpan(p unsafe.Pointer, pl *plan, count int) bool {
	before := len(v.spans)
	v.spans[span{pl, uintptr(p), count}] = struct{}{}
	return len(v.spans) > before
}

func (v *visited) reset() {
	clear(v.pages)
	clear(v.spans)
	v.bitmaps, v.last = v.bitmaps[:0], page{}
}
