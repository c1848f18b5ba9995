package bridge

import (
	"cmp"
	"errors"
	"hash/maphash"
	"reflect"
	"runtime"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"weak"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file remembers the tensors that graph.Move has replaced with a copy, which are said to be left behind.
// Training changes only the copy, so a use of the old tensor or of its memory would read stale numbers. It fails instead.

var (
	errLeftBehind = errors.New("its tensor was left behind when graph.Move took that of another node: Move this node too, or bind it a copy of its own")
	errRefilled   = errors.New("its tensor has been moved before, and was written to since: bind a copy of it, or for an input, feed the host's without Move")
	errOldMemory  = errors.New("its tensor shares memory with another that graph.Move has left behind: bind that very tensor and slice or transpose it in the graph, or bind a copy")
)

var (
	everMoved    atomic.Bool // until it is set, the checks cost nothing
	checksumSeed = maphash.MakeSeed()

	movesLock sync.RWMutex                  // guards the two below
	moves     weakmap.Map[byte, moveRecord] // by a tensor's header
	oldMemory []memoryRange                 // sorted by address, and disjoint
)

// moveRecord is what is known of a tensor that a move has left behind or made.
//
// The tensors that one weight has been copied through share one variable, which holds the newest of them. So each finds
// the newest at once, and holding the first does not keep the others alive.
type moveRecord struct {
	newest   *G.Value              // that variable, once this tensor is left behind
	shared   weak.Pointer[G.Value] // that variable, while it holds this tensor; weak, or the tensor would keep itself alive
	checksum uint64                // of a host tensor, when it was left behind
}

// memoryRange is the memory of a host tensor that was left behind. Its views and shallow clones still point into it.
type memoryRange struct {
	from, to uintptr
	start    weak.Pointer[byte]
	buffer   tracker.Buffer
}

// isFreed reports whether the collector or a scope has taken the memory back, so that its addresses may be another tensor's.
func (r memoryRange) isFreed() bool { return r.start.Value() == nil || r.buffer.Err() != nil }

// HeaderOf returns the address of v's header, as a key that identifies v. It is nil if v is no pointer.
func HeaderOf(v G.Value) *byte {
	if r := reflect.ValueOf(v); r.Kind() == reflect.Pointer {
		return (*byte)(r.UnsafePointer())
	}
	return nil
}

// NoteMove records that old, which has just passed [CheckCurrent], is left behind for its copy.
func NoteMove(old, copied G.Value) {
	movesLock.Lock()
	defer movesLock.Unlock()
	everMoved.Store(true)
	record := moves.Get(HeaderOf(old))
	record.newest = cmp.Or(record.shared.Value(), new(G.Value))
	*record.newest = copied
	moves.Get(HeaderOf(copied)).shared = weak.Make(record.newest)
	d, ok := old.(*tensor.Dense)
	if !ok {
		return
	}
	record.checksum = maphash.Bytes(checksumSeed, d.Raw)
	if isOnHeap(&d.Raw[0]) {
		from := uintptr(engine.Data(d))
		oldMemory = slices.DeleteFunc(oldMemory, memoryRange.isFreed)
		oldMemory = slices.Insert(oldMemory, firstRangeAfter(from), memoryRange{from, from + uintptr(len(d.Raw)), weak.Make(&d.Raw[0]), tracker.Find(engine.Data(d))})
	}
}

// isOnHeap is false for mapped memory, to which a weak pointer would be a fatal error. AddCleanup only panics on it.
func isOnHeap(p *byte) (is bool) {
	defer func() { is = recover() == nil }()
	runtime.AddCleanup(p, func(struct{}) {}, struct{}{}).Stop()
	return true
}

// firstRangeAfter returns the index of the first range that ends after an address.
func firstRangeAfter(address uintptr) int {
	return sort.Search(len(oldMemory), func(i int) bool { return oldMemory[i].to > address })
}

// sharesOldMemory reports whether v overlaps a host tensor that was left behind.
func sharesOldMemory(v G.Value) bool {
	d, ok := v.(*tensor.Dense)
	if !ok || !everMoved.Load() || len(d.Raw) == 0 {
		return false
	}
	from := uintptr(engine.Data(d))
	movesLock.RLock()
	defer movesLock.RUnlock()
	for i := firstRangeAfter(from); i < len(oldMemory) && oldMemory[i].from < from+uintptr(len(d.Raw)); i++ {
		if !oldMemory[i].isFreed() {
			return true
		}
	}
	return false
}

// newestCopy returns the tensor that has taken v's place, and v's checksum. It returns nil if v was not left behind.
func newestCopy(v G.Value) (newest G.Value, checksum uint64) {
	if _, ok := v.(tensor.Tensor); !ok || !everMoved.Load() || HeaderOf(v) == nil {
		return nil, 0
	}
	movesLock.RLock()
	defer movesLock.RUnlock()
	if record := moves.Find(HeaderOf(v)); record != nil && record.newest != nil {
		return *record.newest, record.checksum
	}
	return nil, 0
}

// FollowMoves returns the tensor that has taken v's place, or v itself if it was not left behind.
// It fails if v has been written to since, because the copy does not have those numbers.
func FollowMoves(v G.Value) (G.Value, error) {
	newest, checksum := newestCopy(v)
	if newest == nil {
		return v, nil
	}
	if d, ok := v.(*tensor.Dense); ok && Err(v) == nil && maphash.Bytes(checksumSeed, d.Raw) != checksum {
		return nil, errRefilled
	}
	return newest, nil
}
