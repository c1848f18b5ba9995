package engine

import (
	"errors"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/shapes"
	"github.com/tensortidy/tensortidy/tracker"
)

// outside is a closed scope with none above it. One that is opened below it is
// under no limit and no watcher, and what it leaves belongs to no scope.
var outside = func() *tracker.Scope {
	s := new(tracker.Scope)
	s.Enter(nil)
	_ = s.Exit() // it owns nothing
	return s
}()

// Lasting returns a zeroed tensor whose memory is counted, but belongs to no scope
// and to no header. Only the collector frees it, and to its user it is an untracked
// tensor. purpose names it in recordings.
func Lasting(purpose string, dt tensor.Dtype, shape tensor.Shape) (d *tensor.Dense, err error) {
	size, err := shapes.Bytes(dt.Size(), shape)
	if err != nil {
		return nil, err
	}
	s := new(tracker.Scope)
	s.Enter(&tracker.Config{Name: purpose, Parent: outside})
	defer s.Unwind(&err)
	_, mem, err := tracker.Alloc(tracker.Request{Size: size})
	if err = errors.Join(err, s.Exit()); err != nil {
		return nil, err
	}
	return Over(dt, shape, mem, Stock), nil
}

// IsLasting reports whether d is as Lasting returned it.
func IsLasting(d *tensor.Dense) bool {
	return d != nil && !d.IsManuallyManaged() && !d.IsView() && Plain(d) && tracker.Find(Data(d)).Live()
}
