package tidyvet

// A frame is a function as called from one site. The same call in the next turn of
// a loop has the same frame.
type frame struct {
	call      *site // nil for the function that the run starts from
	fn        *function
	depth     int
	registers *object
}

func (f *frame) cell(r reg) cell { return cell{f.registers, int32(r)} }

// A site is an operation in a frame, and so names the whole chain of calls that leads to it.
type site struct {
	frame *frame
	op    *op
	made  bool // an object has been made here
}

// in returns the site in f that leads to s, or nil if s is not in f or below it.
func (s *site) in(f *frame) *site {
	for s != nil && s.frame.depth > f.depth {
		s = s.frame.call
	}
	if s != nil && s.frame == f {
		return s
	}
	return nil
}

// under reports whether s is call, or is reached through it.
func (s *site) under(call *site) bool { return s.in(call.frame) == call }

// failing reports whether s is on a path of f, or of what f calls, that handles an error.
func (s *site) failing(f *frame) bool {
	for ; s != nil && s.frame.depth >= f.depth; s = s.frame.call {
		if s.op.Failing {
			return true
		}
	}
	return false
}

// waived reports whether a comment waives s, or a call that leads to it from f.
func (s *site) waived(f *frame) bool {
	for ; s != nil && s.frame.depth >= f.depth; s = s.frame.call {
		if s.op.Waived {
			return true
		}
	}
	return false
}

// commonFrame returns the deepest frame that leads to both sites.
func commonFrame(a, b *site) *frame {
	for b.in(a.frame) == nil {
		a = a.frame.call
	}
	return a.frame
}

// later returns whichever site comes later in the program. Either may be nil.
func later(a, b *site) *site {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	if f := commonFrame(a, b); b.in(f).op.Order > a.in(f).op.Order {
		return b
	}
	return a
}

func (f *frame) running(fn *function) bool {
	for f.fn != fn && f.call != nil {
		f = f.call.frame
	}
	return f.fn == fn
}
