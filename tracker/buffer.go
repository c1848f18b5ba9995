package tracker

import (
	"unsafe"
	"weak"

	"github.com/tensortidy/tensortidy/internal/logs"
)

// Buffer names one allocation, from Alloc to its disposal. It is a comparable
// handle that does not keep the memory alive, and it never comes to name a
// later allocation of the same memory. The zero Buffer names none.
type Buffer struct {
	rec *record
	gen uint64
}

// EmptyFunc makes a header unusable when its buffer, at mem, is disposed. why
// wraps ErrDisposed. If trapped is set, any access to mem now fails by itself
// and with a better message, so the header may keep pointing there.
type EmptyFunc func(header, mem unsafe.Pointer, why error, trapped bool)

// Find returns the buffer, live or disposed, that p points into. It returns the
// zero Buffer for memory that the tracker did not allocate.
func Find(p unsafe.Pointer) Buffer {
	if r := lookup(p); r != nil {
		return Buffer{r, r.gen.Load()}
	}
	return Buffer{}
}

// Live reports whether b is allocated and not yet disposed or collected.
func (b Buffer) Live() bool { return b.gen&1 == 1 && b.rec.gen.Load() == b.gen }

// Err returns an error that wraps ErrDisposed if b names a buffer that is no
// longer live, and otherwise nil.
func (b Buffer) Err() error {
	if b.rec == nil || b.Live() {
		return nil
	}
	if why := b.rec.why.Load(); why != nil {
		return why
	}
	return errStale
}

// lock locks b's owner and returns it, or returns nil if b is not live.
func (b Buffer) lock() *node {
	if !b.Live() {
		return nil
	}
	n := b.rec.lock()
	if n != nil && !b.Live() {
		n.unlock()
		return nil
	}
	return n
}

// Attach makes header, which covers size bytes at mem, the one that is emptied
// when b is disposed. It reports whether header now is that one: it is not if b
// has another, or if it covers only a part of b.
func (b Buffer) Attach(header, mem unsafe.Pointer, size int64, empty EmptyFunc) bool {
	n := b.lock()
	if n == nil {
		return false
	}
	defer n.unlock()
	r := b.rec
	switch {
	case uintptr(mem) != r.base || size != r.size:
		return false
	case r.empty != nil:
		return r.header == header || unsafe.Pointer(r.weakHeader.Value()) == header
	case r.pinned != nil:
		r.header = header
	default:
		r.weakHeader = weak.Make((*byte)(header))
		unpin(mem)
	}
	r.empty = empty
	return true
}

// Dispose frees b now, whoever owns it. It does nothing if b is not live. If a
// device fails to free it, the owner's Close reports that, or else the log.
func (b Buffer) Dispose() {
	n := b.lock()
	if n == nil {
		return
	}
	n.retire(b.rec, byDispose)
	n.unlock()
	n.report(release(b.rec, n, byDispose))
}

// Keep takes b out of every scope.
func (b Buffer) Keep() {
	if n := b.lock(); n != nil {
		if !n.unscoped {
			n.emit(Kept, b.rec)
			n.hand(b.rec, nil)
		}
		n.unlock()
	}
}

// MarkState notes that b is the private state of something that replaces it
// from time to time, such as a solver.
func (b Buffer) MarkState() {
	if n := b.lock(); n != nil {
		b.rec.state = true
		n.unlock()
	}
}

// IsState reports whether b is unscoped and MarkState was called on it.
func (b Buffer) IsState() bool {
	n := b.lock()
	if n == nil {
		return false
	}
	defer n.unlock()
	return n.unscoped && b.rec.state
}

// report keeps a failed free for Close, or logs it if n will not be closed.
func (n *node) report(err error) {
	if err == nil {
		return
	}
	n.lock()
	open := !n.unscoped && !n.closed.Load()
	if open {
		n.extra().failed = append(n.extra().failed, err)
	}
	n.unlock()
	if !open {
		logs.Get().Error("tidy: cannot free a device buffer", "error", err)
	}
}
