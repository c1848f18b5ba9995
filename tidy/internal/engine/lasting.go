package engine

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/shapes"
	"github.com/tensortidy/tensortidy/internal/unscoped"
	"github.com/tensortidy/tensortidy/tracker"
)

// Lasting returns a zeroed tensor whose memory is counted, but belongs to no scope
// and to no header. Only the collector frees it, and to its user it is an untracked
// tensor. purpose names it in recordings.
func Lasting(purpose string, dt tensor.Dtype, shape tensor.Shape) (d *tensor.Dense, err error) {
	size, err := shapes.Bytes(dt.Size(), shape)
	if err != nil {
		return nil, err
	}
	mem, err := unscoped.Make(purpose, func() ([]byte, error) {
		_, mem, err := tracker.Alloc(tracker.Request{Size: size})
		return mem, err
	})
	if err != nil {
		return nil, err
	}
	return Over(dt, shape, mem, Stock), nil
}

// IsLasting reports whether d is as Lasting returned it.
func IsLasting(d *tensor.Dense) bool {
	return d != nil && !d.IsManuallyManaged() && !d.IsView() && Plain(d) && tracker.Find(Data(d)).Live()
}
