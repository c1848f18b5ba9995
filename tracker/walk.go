package tracker

import (
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"
)

// walker finds the buffers that values reach. It keeps its own stack, so depth
// costs no goroutine stack, and it calls no method of the values.
type walker struct {
	found      []*record // with repeats
	opaqueRoot bool      // a value was itself a function or channel
	metOpaque  bool      // a value reached one

	target *plan // if set, objects of this type are passed to visit
	visit  func(unsafe.Pointer)

	todo []run
	seen visited
	word unsafe.Pointer // holds a direct interface value while it is scanned
}

// run is count objects that lie one after another.
type run struct {
	at    unsafe.Pointer
	plan  *plan
	count int
}

var walkers = sync.Pool{New: func() any {
	return &walker{seen: visited{pages: map[page]int{}, spans: map[span]struct{}{}}}
}}

// walk returns a walker that has been over values. The caller calls done.
func walk(values ...any) *walker {
	w := walkers.Get().(*walker)
	w.run(values)
	return w
}

// Reach returns the live buffers that v reaches, some perhaps more than once.
// complete is false if v also reaches a function or channel, which may hide more.
func Reach(v any) (buffers []Buffer, complete bool) {
	w := walk(v)
	defer w.done()
	for _, r := range w.found {
		if b := (Buffer{r, r.gen.Load()}); b.Live() {
			buffers = append(buffers, b)
		}
	}
	return buffers, !w.metOpaque
}

// Each calls visit for every T that v reaches through a pointer or a slice, and
// does not look inside it. T must be a type that can reach a buffer.
func Each[T any](v any, visit func(*T)) {
	w := walkers.Get().(*walker)
	defer w.done()
	w.target, w.visit = planOf(reflect.TypeFor[T]()), func(p unsafe.Pointer) { visit((*T)(p)) }
	w.run([]any{v})
}

func (w *walker) done() {
	const worthKeeping = 1 << 10
	if len(w.seen.pages)+len(w.seen.spans) > worthKeeping || cap(w.todo)+cap(w.found) > 16*worthKeeping {
		return
	}
	clear(w.found)
	w.seen.reset()
	*w = walker{found: w.found[:0], todo: w.todo[:0], seen: w.seen}
	walkers.Put(w)
}

func (w *walker) run(values []any) {
	for _, v := range values {
		if rv := reflect.ValueOf(v); (rv.Kind() == reflect.Func || rv.Kind() == reflect.Chan) && !rv.IsNil() {
			w.opaqueRoot = true
		}
		w.value(v)
	}
	for len(w.todo) > 0 {
		top := &w.todo[len(w.todo)-1]
		at, pl := top.at, top.plan
		if top.count--; top.count > 0 {
			top.at = unsafe.Add(at, pl.typ.Size())
		} else {
			*top = run{}
			w.todo = w.todo[:len(w.todo)-1]
		}
		if pl == w.target {
			w.visit(at)
		} else {
			w.scan(at, pl)
		}
	}
}

func (w *walker) value(v any) {
	if v == nil {
		return
	}
	if pl := planOf(reflect.TypeOf(v)); pl.direct {
		word := w.word
		w.word = dataWord(v)
		w.scan(unsafe.Pointer(&w.word), pl)
		w.word = word
	} else {
		w.object(dataWord(v), pl)
	}
}

func (w *walker) object(p unsafe.Pointer, pl *plan) {
	if p != nil && len(pl.slots) > 0 && w.seen.add(p, pl) {
		w.todo = append(w.todo, run{p, pl, 1})
	}
}

func (w *walker) data(p unsafe.Pointer) {
	if p == nil {
		return
	}
	if r := lookup(p); r != nil {
		w.found = append(w.found, r)
	}
}

// scan looks at one object. It queues only what the object points at, never a
// part of the object, so the object may be a temporary copy.
func (w *walker) scan(object unsafe.Pointer, pl *plan) {
	for i := range pl.slots {
		s := &pl.slots[i]
		p := unsafe.Add(object, s.offset)
		switch s.kind {
		case dataPointer:
			w.data(*(*unsafe.Pointer)(p))
		case pointer:
			w.object(*(*unsafe.Pointer)(p), s.elem.get())
		case atomicPointer:
			to := atomic.LoadPointer((*unsafe.Pointer)(p))
			w.data(to)
			w.object(to, s.elem.get())
		case slice:
			w.slice(*(*[]byte)(p), s.elem.get())
		case array:
			for j, elem := 0, s.elem.get(); j < s.typ.Len(); j++ {
				w.scan(unsafe.Add(p, uintptr(j)*elem.typ.Size()), elem)
			}
		case mapping:
			w.mapping(*(*unsafe.Pointer)(p), s.typ)
		case emptyInterface:
			w.value(*(*any)(p))
		case methodInterface:
			w.value(loadMethodInterface(p))
		case atomicValue:
			w.value((*atomic.Value)(p).Load())
		case syncMap:
			(*sync.Map)(p).Range(func(key, value any) bool {
				w.value(key)
				w.value(value)
				return true
			})
		case opaque:
			w.metOpaque = w.metOpaque || *(*unsafe.Pointer)(p) != nil
		}
	}
}

// slice queues the elements of s, which is not really of bytes.
func (w *walker) slice(s []byte, elem *plan) {
	const short = 8
	first := unsafe.Pointer(unsafe.SliceData(s))
	if len(s) <= short {
		for i := range len(s) {
			w.object(unsafe.Add(first, uintptr(i)*elem.typ.Size()), elem)
		}
	} else if w.seen.addSpan(first, elem, len(s)) {
		w.todo = append(w.todo, run{first, elem, len(s)})
	}
}

// mapping copies a map's keys and values out and queues the copies.
func (w *walker) mapping(m unsafe.Pointer, t reflect.Type) {
	if m == nil || !w.seen.add(m, planOf(t)) {
		return
	}
	copied := m
	entries := reflect.NewAt(t, unsafe.Pointer(&copied)).Elem()
	queue := func(of reflect.Type, set func(reflect.Value, *reflect.MapIter)) {
		pl, n := planOf(of), entries.Len()
		if len(pl.slots) == 0 || n == 0 {
			return
		}
		list := reflect.MakeSlice(reflect.SliceOf(of), n, n)
		for i, it := 0, entries.MapRange(); i < n && it.Next(); i++ {
			set(list.Index(i), it)
		}
		w.todo = append(w.todo, run{list.UnsafePointer(), pl, n})
	}
	queue(t.Key(), reflect.Value.SetIterKey)
	queue(t.Elem(), reflect.Value.SetIterValue)
}
