package engine

import (
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tracker"
)

// Alloc serves new headers, which the next Memcpy or product shows us. The exceptions
// are ReadNpy, PBDecode and FBDecode, which give a buffer to a header that may be older
// than the scope. Only the stack tells them apart. Their buffers get no header but by
// Own or Dispose, so a scope leaves them to the collector.
var (
	decoded     weakmap.Map[byte, atomic.Pointer[tracker.Buffer]] // by its memory
	everDecoded atomic.Bool
	decoders    sync.Map // whether a program counter lies in one
)

// isDecoding reports whether one of the three called the Alloc that calls it.
func isDecoding() bool {
	var pc [1]uintptr
	runtime.Callers(4, pc[:]) // past itself, this, Alloc and makeArray
	is, known := decoders.Load(pc[0])
	if !known {
		frame, _ := runtime.CallersFrames([]uintptr{pc[0]}).Next()
		is = strings.HasSuffix(frame.Function, ".ReadNpy") || strings.HasSuffix(frame.Function, "Decode")
		decoders.Store(pc[0], is)
	}
	return is.(bool)
}

func noteDecoded(b tracker.Buffer, mem []byte) {
	everDecoded.Store(true)
	decoded.Get(&mem[0]).Store(&b)
}

// attachNew is attach for a header that is new unless it was decoded into.
func attachNew(b tracker.Buffer, d *tensor.Dense) {
	if everDecoded.Load() && b.Live() {
		if last := decoded.Find((*byte)(Data(d))); last != nil {
			if was := last.Load(); was != nil && *was == b {
				return
			}
		}
	}
	attach(b, d)
}
