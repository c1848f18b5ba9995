package tracker

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/tensortidy/tensortidy/internal/units"
)

// Trace says where a buffer came from. Only buffers that are allocated while
// checked or watched have one. A watched scope has one too, with Scope and Stack.
// It does not change once an event has shown it.
type Trace struct {
	Buffer Buffer
	Size   int64
	Device bool      // not host memory
	Scope  string    // the names of the allocating scope and those above it, joined by "/"
	Op     string    // the graph operation that was running, if any
	Stack  []uintptr // as from runtime.Callers
	Heap   int64     // what it added to Go's heap: zero if it came from a pool

	node *node
}

func newTrace(r *record, reused bool) *Trace {
	t := &Trace{Size: r.size, Device: r.block != nil, Stack: callers()}
	if !reused && !t.Device {
		t.Heap = int64(r.span)
	}
	return t
}

func (t *Trace) place(b Buffer, n *node) {
	t.Buffer, t.Scope, t.node = b, n.path(), n
	for a := n; a != nil && t.Op == ""; a = a.parent {
		if a.rare != nil {
			t.Op = a.rare.op
		}
	}
}

// Site returns the file and line of the innermost caller that is not part of
// tensortidy, Gorgonia or the Go runtime.
func (t *Trace) Site() string { return site(t.Stack) }

// Frames returns the stack from that caller outwards.
func (t *Trace) Frames() []runtime.Frame { return userFrames(t.Stack) }

// String describes the allocation in one line.
func (t *Trace) String() string {
	text := fmt.Sprintf("%s allocated in scope %q at %s", units.Bytes(t.Size), t.Scope, t.Site())
	if t.Op != "" {
		text += " by " + t.Op
	}
	return text
}

func callers() []uintptr {
	var pcs [48]uintptr
	return slices.Clone(pcs[:runtime.Callers(2, pcs[:])])
}

func site(stack []uintptr) string {
	frames := userFrames(stack)
	if len(frames) == 0 {
		return "an unknown line"
	}
	return fmt.Sprintf("%s:%d", frames[0].File, frames[0].Line)
}

// userFrames drops the library's frames from the inner end of a stack.
func userFrames(stack []uintptr) (list []runtime.Frame) {
	for frames, more := runtime.CallersFrames(stack), len(stack) > 0; more; {
		var f runtime.Frame
		if f, more = frames.Next(); len(list) > 0 || !inLibrary(f) {
			list = append(list, f)
		}
	}
	return list
}

func inLibrary(f runtime.Frame) bool {
	if rest, ok := strings.CutPrefix(f.Function, "github.com/tensortidy/tensortidy/"); ok {
		return !strings.HasSuffix(f.File, "_test.go") && !strings.HasPrefix(rest, "examples/") && !strings.HasPrefix(rest, "bench")
	}
	return strings.HasPrefix(f.Function, "gorgonia.org/") || strings.HasPrefix(f.Function, "runtime.")
}
