package tracker

import (
	"sync/atomic"
	"unsafe"
	"weak"
)

// record describes one piece of Go heap for as long as that memory exists,
// through every buffer that it serves as. For a host buffer the memory is the
// data. For a device buffer it is a small anchor that the tensor points at, so
// that the walk and the collector treat both kinds alike.
//
// The index keeps every record reachable, so a record holds its memory only
// weakly unless a scope or the pool has a use for it. It is in one of these states:
//
//	state     owner     gen   memory  it comes from, and by whom
//	claimed   nil       even  strong  new memory or idle, by Alloc; only that goroutine has it
//	held      a scope   odd   strong  claimed, by commit; unscoped, by Own
//	survivor  a scope   odd   weak    held or survivor, by the close of the scope below
//	unscoped  unscoped  odd   weak    claimed; held or survivor, by Keep, doubt or the last close
//	retired   nil       even  strong  those three, by a close, a sweep or Dispose; only the caller has it
//	idle      nil       even  strong  retired, by release; the pool has it
//	dropped   nil       even  weak    retired, if it is checked or the pool is full; idle, by ageing
//	gone      nil       even  none    any weak state, by the collector; it then leaves the index
//
// A change of owner is made under the locks of both the old owner and the new.
type record struct {
	base, span uintptr
	memory     weak.Pointer[byte]
	guarded    bool // it has pages to itself, and is never pooled

	owner atomic.Pointer[node]     // nil between buffers
	gen   atomic.Uint64            // odd while it is a buffer
	why   atomic.Pointer[disposal] // set for good when a checked buffer is disposed

	// The owner's lock guards the rest.
	pinned     unsafe.Pointer // the memory, or nil while the buffer is held weakly
	header     unsafe.Pointer // nil whenever pinned is
	weakHeader weak.Pointer[byte]
	empty      EmptyFunc // nil if no header was seen
	size       int64
	serial     int64 // its place in the owner's order of arrival
	epoch      int64 // how many forced collections had ended when it was allocated
	prev, next *record
	block      Block
	trace      *Trace
	shard      uint8
	spared     bool
	state      bool // see Buffer.MarkState
}

// lock locks the record's owner and returns it, or returns nil if it has none.
func (r *record) lock() *node {
	for {
		n := r.owner.Load()
		if n == nil {
			return nil
		}
		n.lock()
		if r.owner.Load() == n {
			return n
		}
		n.unlock()
	}
}

// loosen stops the record from keeping its memory alive.
func (r *record) loosen() {
	if r.header != nil {
		r.weakHeader = weak.Make((*byte)(r.header))
	}
	r.pinned, r.header = nil, nil
}

// tighten undoes loosen, and reports whether the memory still exists.
func (r *record) tighten() bool {
	if r.pinned == nil {
		r.pinned, r.header = unsafe.Pointer(r.memory.Value()), unsafe.Pointer(r.weakHeader.Value())
		r.weakHeader = noHeader
	}
	return r.pinned != nil
}

// isHeaderless reports whether nothing could make a use fail after r was disposed.
func (r *record) isHeaderless() bool { return r.empty == nil && r.block == nil }

func (r *record) bytes() []byte { return unsafe.Slice((*byte)(r.pinned), r.span) }

var noHeader weak.Pointer[byte]
