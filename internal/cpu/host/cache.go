package host

import (
	"fmt"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

func prepareCopyAt[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	op, size := in.Op.(ir.CopyAt), int(unsafe.Sizeof(T(0)))
	cache, part := op.Operands(in)
	most, count := cache.Shape[2], part.Shape[2]
	first := cache.Slice(2, 0, count, 1)
	return kernelFunc(func(memory []backend.Memory) error {
		at := dense[int64](memory, &in.In[1])[0]
		if at < 0 || at > int64(most-count) {
			return fmt.Errorf("At is %d, and a cache of %d positions has no room for %d there", at, most, count) //nolint:staticcheck // it is a name
		}
		to, from := first, *part
		to.Offset += int(at) * cache.Strides[2]
		if op.FromCache {
			to, from = from, to
		}
		Copy(size, memory[to.Value].Bytes, to, memory[from.Value].Bytes, from)
		return nil
	})
}
