package team

import "sync"

// scratch is one worker's memory. It is no buffer, so no limit can refuse it.
type scratch struct{ bytes []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// step keeps a scratch from growing often. Go aligns objects of this size to a page.
const step = 64 << 10

// borrow returns nil for no bytes.
func borrow(size int) *scratch {
	if size == 0 {
		return nil
	}
	s := scratches.Get().(*scratch)
	if len(s.bytes) < size {
		s.bytes = make([]byte, (size+step-1)/step*step)
	}
	return s
}

func (s *scratch) of(size int) []byte {
	if s == nil {
		return nil
	}
	return s.bytes[:size]
}

func (s *scratch) release() {
	if s != nil {
		scratches.Put(s)
	}
}
