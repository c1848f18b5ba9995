package bridge

import (
	"cmp"
	"errors"
	"hash/maphash"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
	"weak"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file remembers what Move has left behind.

var (
	errLeftBehind = errors.New("its tensor was left behind when graph.Move took that of another node: Move this node too, or bind it a copy of its own")
	ErrRefilled   = errors.New("its tensor has been moved before, and was written to since: bind a new tensor, or for an input, feed the host's without Move")
	errOverOld    = errors.New("its tensor shares memory with another that graph.Move has left behind: bind that very tensor and slice or transpose it in the graph, or bind a copy")
)

// lineage is the tensors that one has been, through its moves.
type lineage struct{ latest G.Value }

// kinship ties a tensor to its lineage. The latest holds that weakly, or it would hold itself.
type kinship struct {
	leftBehind *lineage
	latestOf   weak.Pointer[lineage]
	sum        uint64 // of a host tensor, as it was left
}

var (
	kinsLock  sync.RWMutex // guards what kinships lead to, and remains
	remains   []remnant    // by address
	sumSeed   = maphash.MakeSeed()
	kinships  weakmap.Map[byte, kinship]
	everMoved atomic.Bool
)

func HeaderOf(v G.Value) *byte {
	if r := reflect.ValueOf(v); r.Kind() == reflect.Pointer {
		return (*byte)(r.UnsafePointer())
	}
	return nil
}

// NoteMove notes that a tensor has become another.
func NoteMove(old, latest G.Value) {
	kinsLock.Lock()
	defer kinsLock.Unlock()
	everMoved.Store(true)
	k := kinships.Get(HeaderOf(old))
	k.leftBehind = cmp.Or(k.latestOf.Value(), new(lineage))
	k.leftBehind.latest, kinships.Get(HeaderOf(latest)).latestOf = latest, weak.Make(k.leftBehind)
	d, ok := old.(*tensor.Dense)
	if !ok {
		return
	}
	if k.sum = maphash.Bytes(sumSeed, d.Raw); isOnHeap(&d.Raw[0]) {
		r := remnant{uintptr(engine.Data(d)), len(d.Raw), weak.Make(&d.Raw[0]), tracker.Find(engine.Data(d)), k.sum}
		remains = slices.DeleteFunc(remains, func(o remnant) bool { return o.bytes() == nil || o.from < r.end() && r.from < o.end() })
		remains = slices.Insert(remains, firstAfter(r.from), r)
	}
}

// isOnHeap is false for mapped memory, for which a weak pointer would be fatal.
func isOnHeap(p *byte) (is bool) {
	defer func() { is = recover() == nil }()
	runtime.AddCleanup(p, func(struct{}) {}, struct{}{}).Stop()
	return true
}

// remnant is the host memory of a tensor that was left behind, which views and shallow clones of it still show.
type remnant struct {
	from   uintptr
	size   int
	start  weak.Pointer[byte]
	buffer tracker.Buffer
	sum    uint64
}

func (r remnant) end() uintptr { return r.from + uintptr(r.size) }

// bytes returns nil once the memory is another's.
func (r remnant) bytes() []byte {
	if start := r.start.Value(); start != nil && r.buffer.Err() == nil {
		return unsafe.Slice(start, r.size)
	}
	return nil
}

// firstAfter returns the place of the first remnant that ends after an address.
func firstAfter(address uintptr) int {
	i, _ := slices.BinarySearchFunc(remains, address+1, func(r remnant, at uintptr) int { return cmp.Compare(r.end(), at) })
	return i
}

// showsRemnant reports whether v lies over what was left behind. Memory that has been written to since has a new use.
func showsRemnant(v G.Value) bool {
	d, ok := v.(*tensor.Dense)
	if !ok || !everMoved.Load() || len(d.Raw) == 0 {
		return false
	}
	from := uintptr(engine.Data(d))
	kinsLock.Lock()
	defer kinsLock.Unlock()
	for i := firstAfter(from); i < len(remains) && remains[i].from < from+uintptr(len(d.Raw)); remains = slices.Delete(remains, i, i+1) {
		if raw := remains[i].bytes(); raw != nil && maphash.Bytes(sumSeed, raw) == remains[i].sum {
			return true
		}
	}
	return false
}

// WasRefilled reports whether a tensor that was left behind has been written to since.
func WasRefilled(v G.Value) bool {
	d, ok := v.(*tensor.Dense)
	return ok && Defect(v) == nil && maphash.Bytes(sumSeed, d.Raw) != kinships.Find(HeaderOf(v)).sum
}

// Successor returns what v has become, or nil if no Move has left it behind.
func Successor(v G.Value) G.Value {
	if _, ok := v.(tensor.Tensor); !ok || !everMoved.Load() || HeaderOf(v) == nil {
		return nil
	}
	kinsLock.RLock()
	defer kinsLock.RUnlock()
	if k := kinships.Find(HeaderOf(v)); k != nil && k.leftBehind != nil {
		return k.leftBehind.latest
	}
	return nil
}
