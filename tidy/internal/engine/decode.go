package engine

import (
	"strings"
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
)

// isDecoding reports whether one of the three called the Alloc that calls it.
func isDecoding() bool {
	name := callerName(3) // past this, Alloc and makeArray
	return strings.HasSuffix(name, ".ReadNpy") || strings.HasSuffix(name, "Decode")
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
