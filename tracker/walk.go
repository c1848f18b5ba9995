package tracker

import (
	"cmp"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/policy"
)

// walker finds the buffers that values reach. It keeps its own stack, so depth
// costs no goroutine stack, and it calls no method of the values.
type walker struct {
	found []*record // with repeats
	wary  bool      // it reads nothing that a lock may guard

	hidden   *slot  // the first that it could not see into
	hiddenIn *field // the last field on the way there
	declared *policy.Doubt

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
	in    *field // the last on the way to them
}

var walkers = sync.Pool{New: func() any {
	return &walker{seen: visited{pages: map[page]int{}, spans: map[span]struct{}{}}}
}}

// walk returns a walker that has been over values. The caller calls done.
func walk(wary bool, values ...any) *walker {
	w := walkers.Get().(*walker)
	w.wary = wary
	w.run(values)
	return w
}

// Reach returns the live buffers that v reaches, some perhaps more than once.
// complete is false if v also reaches a function, a channel or a struct with a lock,
// which may hide more. It reads no field of such a struct.
func Reach(v any) (buffers []Buffer, complete bool) {
	w := walk(true, v)
	defer w.done()
	for _, r := range w.found {
		if b := (Buffer{r, r.gen.Load()}); b.Live() {
			buffers = append(buffers, b)
		}
	}
	return buffers, w.hidden == nil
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
		if d, ok := v.(*policy.Doubt); ok {
			w.declared = d
		}
		// A function is in doubt as a value of its own even if its package is skipped.
		if rv := reflect.ValueOf(v); rv.Kind() == reflect.Func && !rv.IsNil() {
			w.hide(&slot{typ: rv.Type()}, nil)
		}
		w.value(v, nil)
	}
	for len(w.todo) > 0 {
		top := &w.todo[len(w.todo)-1]
		at, pl, in := top.at, top.plan, top.in
		if top.count--; top.count > 0 {
			top.at = unsafe.Add(at, pl.typ.Size())
		} else {
			*top = run{}
			w.todo = w.todo[:len(w.todo)-1]
		}
		if pl == w.target {
			w.visit(at)
		} else {
			w.scan(at, pl, in)
		}
	}
}

func (w *walker) value(v any, in *field) {
	if v == nil {
		return
	}
	if pl := planOf(reflect.TypeOf(v)); pl.direct {
		word := w.word
		w.word = dataWord(v)
		w.scan(unsafe.Pointer(&w.word), pl, in)
		w.word = word
	} else {
		w.object(dataWord(v), pl, in)
	}
}

func (w *walker) object(p unsafe.Pointer, pl *plan, in *field) {
	if p != nil && len(pl.slots) > 0 && w.seen.add(p, pl) {
		w.todo = append(w.todo, run{p, pl, 1, in})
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
func (w *walker) scan(object unsafe.Pointer, pl *plan, outer *field) {
	for i := range pl.slots {
		s := &pl.slots[i]
		in := cmp.Or(s.field, outer)
		if s.lock != nil && w.wary {
			w.hide(s, in)
			continue
		}
		p := unsafe.Add(object, s.offset)
		switch s.kind {
		case dataPointer:
			w.data(*(*unsafe.Pointer)(p))
		case pointer:
			w.object(*(*unsafe.Pointer)(p), s.elem.get(), in)
		case atomicPointer:
			to := atomic.LoadPointer((*unsafe.Pointer)(p))
			w.data(to)
			w.object(to, s.elem.get(), in)
		case slice:
			w.slice(*(*[]byte)(p), s.elem.get(), in)
		case array:
			for j, elem := 0, s.elem.get(); j < s.typ.Len(); j++ {
				w.scan(unsafe.Add(p, uintptr(j)*elem.typ.Size()), elem, in)
			}
		case mapping:
			w.mapping(*(*unsafe.Pointer)(p), s.typ, in)
		case emptyInterface:
			w.value(*(*any)(p), in)
		case methodInterface:
			w.value(loadMethodInterface(p), in)
		case atomicValue:
			w.value((*atomic.Value)(p).Load(), in)
		case syncMap:
			(*sync.Map)(p).Range(func(key, value any) bool {
				w.value(key, in)
				w.value(value, in)
				return true
			})
		case opaque:
			if *(*unsafe.Pointer)(p) != nil && !isGorgonias(s.typ, in) {
				w.hide(s, in)
			}
		}
	}
}

func (w *walker) hide(s *slot, in *field) {
	if w.hidden == nil {
		w.hidden, w.hiddenIn = s, in
	}
}

// slice queues the elements of s, which is not really of bytes.
func (w *walker) slice(s []byte, elem *plan, in *field) {
	const short = 8
	first := unsafe.Pointer(unsafe.SliceData(s))
	if len(s) <= short {
		for i := range len(s) {
			w.object(unsafe.Add(first, uintptr(i)*elem.typ.Size()), elem, in)
		}
	} else if w.seen.addSpan(first, elem, len(s)) {
		w.todo = append(w.todo, run{first, elem, len(s), in})
	}
}

// mapping copies a map's keys and values out and queues the copies.
func (w *walker) mapping(m unsafe.Pointer, t reflect.Type, in *field) {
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
		w.todo = append(w.todo, run{list.UnsafePointer(), pl, n, in})
	}
	queue(t.Key(), reflect.Value.SetIterKey)
	queue(t.Elem(), reflect.Value.SetIterValue)
}
