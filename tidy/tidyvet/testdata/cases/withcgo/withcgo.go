//go:build cgo

package withcgo

// static float first(float *p) { return p[0]; }
import "C"

import (
	"unsafe"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

func pointers() (first C.float, p, waived *C.float) {
	_ = tidy.Do(func(*tidy.Scope) error {
		data := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)).Float32s()
		p = (*C.float)(unsafe.Pointer(&data[0])) // want `in the captured variable p`
		waived = p                               //tidyvet:ignore nothing reads it
		first = C.first(p)
		return nil
	})
	return first, p, waived
}
