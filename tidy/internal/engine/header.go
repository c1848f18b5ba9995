package engine

import (
	"fmt"
	"reflect"
	"unsafe"

	"gorgonia.org/tensor"
)

// header mirrors tensor.Dense as of tensor v0.9.24, to reach the fields that it
// does not export. This file holds every use of that layout, and start-up fails
// if the layout is another.
type header struct {
	ap            tensor.AP
	raw           []byte
	dtype         tensor.Dtype
	flag          tensor.MemoryFlag
	engines       engines
	old           tensor.AP // the access pattern before a lazy transposition
	transposeWith []int
	viewOf        uintptr
	mask          []bool
	maskIsSoft    bool
}

// engines are one engine under two interfaces, the second of them unexported.
type engines struct {
	engine   tensor.Engine
	standard interface{ unexported() }
}

func headerOf(d *tensor.Dense) *header { return (*header)(unsafe.Pointer(d)) }

// accessPattern mirrors the start of tensor.AP.
type accessPattern struct {
	shape, strides []int
	locked         bool
	order          tensor.DataOrder
}

// setOrder changes d's data order, and locks its shape as tensor.MakeAP does.
func setOrder(d *tensor.Dense, order tensor.DataOrder) {
	ap := (*accessPattern)(unsafe.Pointer(&headerOf(d).ap))
	ap.order, ap.locked = order, true
}

// hasType reports whether d's elements are of the type dt.
// It compares the pointers that == would, without the call to the runtime that == makes.
func hasType(d *tensor.Dense, dt *tensor.Dtype) bool {
	type words struct{ table, descriptor unsafe.Pointer } // of the reflect.Type that a Dtype is
	return (*words)(unsafe.Pointer(&headerOf(d).dtype)).descriptor == (*words)(unsafe.Pointer(dt)).descriptor
}

func init() {
	if err := checkLayout(reflect.TypeFor[tensor.Dense]()); err != nil {
		panic(err)
	}
}

var arrayPointer reflect.Type // *tensor.array

func checkLayout(dense reflect.Type) error {
	var h header
	for name, offset := range map[string]uintptr{
		"AP": unsafe.Offsetof(h.ap), "array": unsafe.Offsetof(h.raw), "flag": unsafe.Offsetof(h.flag),
		"e": unsafe.Offsetof(h.engines), "oe": unsafe.Offsetof(h.engines) + unsafe.Offsetof(h.engines.standard),
		"old": unsafe.Offsetof(h.old), "transposeWith": unsafe.Offsetof(h.transposeWith),
		"viewOf": unsafe.Offsetof(h.viewOf), "mask": unsafe.Offsetof(h.mask),
		"fin": unsafe.Offsetof(accessPattern{}.locked), "o": unsafe.Offsetof(accessPattern{}.order),
	} {
		f, ok := dense.FieldByName(name)
		if !ok || f.Offset != offset || dense.Size() != unsafe.Sizeof(h) {
			return fmt.Errorf("tidy: tensor.Dense is not laid out as in gorgonia.org/tensor v0.9.24 (field %s): require that version", name)
		}
		if name == "array" {
			arrayPointer = reflect.PointerTo(f.Type)
		}
	}
	return nil
}

// denseAround returns the tensor whose array m is, or nil if m is no array.
// tensor also passes arrays that sit in no tensor, but only from Stack and
// Repeat, and neither is ever given a buffer of ours to write to.
func denseAround(m tensor.Memory) *tensor.Dense {
	if reflect.TypeOf(m) != arrayPointer {
		return nil
	}
	return (*tensor.Dense)(unsafe.Add(reflect.ValueOf(m).UnsafePointer(), -int(unsafe.Offsetof(header{}.raw))))
}

// rawOf returns the bytes of an array or a tensor, as Memcpy is given them.
func rawOf(m tensor.Memory) []byte {
	if d, ok := m.(*tensor.Dense); ok {
		return d.Raw
	}
	if reflect.TypeOf(m) == arrayPointer {
		return *(*[]byte)(reflect.ValueOf(m).UnsafePointer())
	}
	return nil
}

func enginesOf(e tensor.Engine) engines {
	var d tensor.Dense
	tensor.WithEngine(e)(&d)
	return headerOf(&d).engines
}

// Data returns where d's data starts.
func Data(d *tensor.Dense) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(d.Raw)) }

// BytesOf returns the memory that a pointer to a number points at.
func BytesOf(pointer reflect.Value) []byte {
	return unsafe.Slice((*byte)(pointer.UnsafePointer()), pointer.Type().Elem().Size())
}

// pending reports whether d has been transposed, and its data not yet moved.
func pending(d *tensor.Dense) bool { return !headerOf(d).old.IsZero() }

// Flipped reports whether d is a row-major tensor with a pending transposition.
func Flipped(d *tensor.Dense) bool { return pending(d) && d.DataOrder().IsRowMajor() }

// Plain reports whether d's data is exactly its elements, in row-major order,
// with no mask and no pending transposition.
func Plain(d *tensor.Dense) bool {
	h := headerOf(d)
	shape, strides := d.Shape(), d.Strides()
	if !h.ap.C() || !h.old.IsZero() || len(h.mask) > 0 || len(strides) != len(shape) {
		return false
	}
	n := 1
	for i := len(shape) - 1; i >= 0; i-- {
		if strides[i] != n {
			return false
		}
		n *= shape[i]
	}
	return n > 0 && n*int(h.dtype.Size()) == len(h.raw)
}

// rowMajor returns the access pattern of a plain tensor, in one allocation.
func rowMajor(shape []int, order tensor.DataOrder) tensor.AP {
	n := len(shape)
	if n == 0 {
		return tensor.MakeAP(tensor.Shape{}, nil, order, tensor.NotTriangle)
	}
	ints := make([]int, 2*n)
	copy(ints, shape)
	for i, stride := n-1, 1; i >= 0; i-- {
		ints[n+i], stride = stride, stride*shape[i]
	}
	return tensor.MakeAP(ints[:n:n], ints[n:], order, tensor.NotTriangle)
}

// blank returns a plain header that has no data yet.
func blank(dt tensor.Dtype, shape []int, order tensor.DataOrder) *tensor.Dense {
	d := new(tensor.Dense)
	h := headerOf(d)
	h.ap, h.dtype = rowMajor(shape, order), dt
	return d
}

// Private returns a header over d's data that shares nothing else with d, so
// that an operation may transpose or reshape it. A plain view stops being a
// view, which saves the copy that stock makes of one, unless that copy would be
// aligned differently: the order in which BLAS adds depends on the alignment.
func Private(d *tensor.Dense, mode Mode) *tensor.Dense {
	from := headerOf(d)
	var p *tensor.Dense
	if Plain(d) {
		p = blank(from.dtype, d.Shape(), d.DataOrder())
		if uintptr(Data(d))%64 != 0 {
			headerOf(p).viewOf = from.viewOf
		}
	} else {
		p = new(tensor.Dense)
		h := headerOf(p)
		*h = header{dtype: from.dtype, viewOf: from.viewOf, mask: from.mask, maskIsSoft: from.maskIsSoft}
		from.ap.CloneTo(&h.ap)
		from.old.CloneTo(&h.old)
		h.transposeWith = append(h.transposeWith, from.transposeWith...)
	}
	p.Raw = d.Raw
	headerOf(p).flag = from.flag &^ tensor.ManuallyManaged
	SetMode(p, mode)
	return p
}

// detach makes d the only header of data, which is on the heap.
func detach(d *tensor.Dense, data []byte) {
	h := headerOf(d)
	h.raw, h.viewOf = data, 0
	h.flag &^= tensor.ManuallyManaged
}

// makePlain gives d, whose data has become its elements in row-major order, the header for that.
func makePlain(d *tensor.Dense) {
	h := headerOf(d)
	h.ap, h.old = rowMajor(d.Shape(), 0), tensor.AP{}
}

// markContiguous notes that d's data has no gaps any more.
func markContiguous(d *tensor.Dense) { setOrder(d, d.DataOrder()&^tensor.NonContiguous) }

// Over returns a plain header over mem. It does not own a buffer that mem lies in.
func Over(dt tensor.Dtype, shape []int, mem []byte, mode Mode) *tensor.Dense {
	d := blank(dt, shape, 0)
	d.Raw = mem
	SetMode(d, mode)
	return d
}

// SetMode gives d one of this package's engines, or Gorgonia's.
func SetMode(d *tensor.Dense, mode Mode) {
	h := headerOf(d)
	if mode != Stock && !poolable(h.dtype) {
		mode = Stock
	}
	h.engines = modes[mode]
}

// Borrow tracks the results computed from d until restore is called.
func Borrow(d *tensor.Dense) (restore func()) {
	was := headerOf(d).engines
	if !Track(d) {
		return func() {}
	}
	return func() {
		if d.Engine() == modes[Tracked].engine {
			headerOf(d).engines = was
		}
	}
}

// install points d at a new buffer's memory.
func install(d *tensor.Dense, mem []byte) {
	h := headerOf(d)
	h.raw, h.engines = mem, modes[Tracked]
	h.flag |= tensor.ManuallyManaged
}

// The tracker calls empty when it disposes a buffer. The inaccessible flag makes
// stock engines refuse the tensor too, and some look at it only if the data has gaps.
func empty(p, mem unsafe.Pointer, why error, trapped bool) {
	d := (*tensor.Dense)(p)
	if Data(d) != mem {
		return // it has been given other data since
	}
	h := headerOf(d)
	h.engines = deadEngines(why)
	if !trapped {
		h.raw = unreadable(h.dtype)
		setOrder(d, d.DataOrder()|tensor.NonContiguous)
		h.flag |= tensor.NativelyInaccessible
	}
}

// unreadable returns data that cannot be read: a loop over an empty slice, or a copy of one,
// would pass in silence. It lies at address zero, and has no capacity, so that slicing it
// panics too. It is two elements long, since stock takes one for a scalar and skips its checks.
func unreadable(dt tensor.Dtype) []byte {
	const nilPage = 4096
	return *(*[]byte)(unsafe.Pointer(&struct {
		data     unsafe.Pointer
		len, cap int
	}{len: min(2*int(dt.Size()), nilPage)}))
}

func addressOf(d *tensor.Dense) unsafe.Pointer { return unsafe.Pointer(d) }

// bareMemory is what Alloc returns.
type bareMemory []byte

func (m bareMemory) Uintptr() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(m))) }
func (m bareMemory) MemSize() uintptr { return uintptr(len(m)) }
func start(raw []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(raw)) }
