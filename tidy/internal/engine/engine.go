// Package engine is the tensor.Engine that joins Gorgonia to the tracker.
//
// It gives tensor.StdEng's bits wherever those are right, and the right value
// elsewhere. An operation takes one of three routes. Common ones on plain operands,
// and those that stock gets wrong, write straight into a pooled buffer. Those that
// stock builds on Clone get their buffer through Alloc. The rest run as stock, and
// settle then moves the result into the pool.
//
// Stock's loops are trusted only with plain operands, and a plain target that they do
// not overlap. Any other call reads plain copies and makes a new result, which deliver
// puts in the target.
package engine

import (
	"reflect"
	"sync/atomic"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tracker"
)

//go:generate go run ./gen

// Engine embeds StdEng for its unexported methods, and overrides every exported
// one that touches data.
type Engine struct {
	tensor.StdEng
	gone error // if set, the tensor was disposed, and this says how
}

// Mode selects an engine for a header.
type Mode int

const (
	// Stock leaves results on Go's heap.
	Stock Mode = iota
	// Tracked takes results from the pool.
	Tracked
)

var (
	std   tensor.StdEng
	alive = new(Engine)
	modes = [...]engines{Stock: enginesOf(std), Tracked: enginesOf(alive)}

	lastDead atomic.Pointer[engines]
)

// deadEngines remembers its last answer, since buffers die in runs with one cause.
func deadEngines(why error) engines {
	if last := lastDead.Load(); last != nil && last.engine.(*Engine).gone == why { //nolint:errorlint // identity is the point
		return *last
	}
	e := enginesOf(&Engine{gone: why})
	lastDead.Store(&e)
	return e
}

// NonStdAlloc makes tensor call Alloc.
func (*Engine) NonStdAlloc() {}

// Alloc serves Clone, Materialize and the matrix products. It does not learn
// the header; Memcpy and the products attach that afterwards.
func (*Engine) Alloc(size int64) (tensor.Memory, error) {
	if size == 0 {
		return make(bareMemory, 0), nil
	}
	b, mem, err := tracker.Alloc(tracker.Request{Size: size, Dirty: size >= leastDirty && callerFills()})
	if err != nil {
		return nil, err
	}
	if isDecoding() {
		noteDecoded(b, mem)
	}
	return bareMemory(mem), nil
}

// leastDirty is the size from which clearing a buffer takes longer than asking callerFills.
const leastDirty = 64 << 10

// callerFills reports whether Alloc serves a method of package tensor that goes on to write all of the buffer.
// It counts frames on the stack, so only Alloc may call it. If package tensor's calls change, buffers are merely cleared.
func callerFills() bool {
	const pastMakeArray, pastRecycledDense = 3, 5
	if callerName(pastMakeArray) == inTensor+"(*Dense).Clone" {
		return true
	}
	name := callerName(pastRecycledDense)
	return name == inTensor+"(*Dense).MatMul" || name == inTensor+"(*Dense).SafeT"
}

// Memset fills a tensor.
func (e *Engine) Memset(mem tensor.Memory, value any) error {
	if err := onHost(asTensor(mem)); err != nil {
		return err
	}
	return std.Memset(mem, value)
}

// Track makes d's results tracked, and reports whether it had to write to d.
// It leaves alone a tensor that is disposed, holds pointers, or has an engine
// that may compute something else than Gorgonia's.
func Track(d *tensor.Dense) bool {
	if !replaceable(d.Engine()) || !poolable(d.Dtype()) || !d.IsNativelyAccessible() {
		return false
	}
	SetMode(d, Tracked)
	return true
}

func replaceable(e tensor.Engine) bool {
	switch e.(type) {
	case nil, tensor.StdEng, *tensor.StdEng, tensor.Float32Engine, tensor.Float64Engine:
		return true
	case *Engine:
		return false
	}
	// The stock VMs put this one on every value. Naming it would link all of Gorgonia.
	t := reflect.TypeOf(e)
	return t.Name() == "StandardEngine" && t.PkgPath() == "gorgonia.org/gorgonia"
}

// poolable reports whether a dtype can live in memory that is not scanned.
func poolable(dt tensor.Dtype) bool {
	if dt.Type == nil {
		return false
	}
	kind := dt.Kind()
	isCommon := kind == reflect.Float32 || kind == reflect.Float64 || kind == reflect.Bool || isInteger(kind) // which saves a look-up
	return isCommon || dt.Size() > 0 && !tracker.HasPointers(dt.Type)
}
