package tracker

import (
	"container/ring"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestPlansAreCachedAndSkipTypesThatReachNothing(t *testing.T) {
	for _, v := range []any{0, "", time.Time{}, []string{}, map[string][]string{}, [3]uintptr{}, new(struct{ s *[]string })} {
		require.Empty(t, planOf(reflect.TypeOf(v)).slots, "%T", v)
	}
	typ := reflect.TypeFor[ring.Ring]()
	require.Len(t, planOf(typ).slots, 3)
	require.Same(t, planOf(typ), planOf(typ))
}

func TestInterfacesAreLaidOutAsTheWalkAssumes(t *testing.T) {
	p := new(strings.Reader)
	require.Equal(t, unsafe.Pointer(p), dataWord(p))
	require.Equal(t, [2]int{1, 2}, *(*[2]int)(dataWord([2]int{1, 2})))
	var r io.Reader = p
	require.Same(t, p, loadMethodInterface(unsafe.Pointer(&r)))
	require.True(t, isDirect(reflect.TypeFor[map[int]int]()))
	require.False(t, isDirect(reflect.TypeFor[uintptr]()))
}

func TestWithoutPageProtectionDisposedMemoryIsPoisoned(t *testing.T) {
	var said strings.Builder
	log.SetOutput(&said)
	was := protect
	protect, warnOfPoisonOnce = func([]byte) error { return errors.ErrUnsupported }, sync.Once{}
	defer func() { protect = was; log.SetOutput(os.Stderr) }()

	var s Scope
	s.Open(&Config{Checked: true})
	trapped := true
	_, mem, err := Alloc(Request{Size: 2, Header: unsafe.Pointer(new(Anchor)), Empty: func(_, _ unsafe.Pointer, _ error, t bool) { trapped = t }})
	require.NoError(t, errors.Join(err, s.Close()))
	require.Equal(t, []byte{0xff, 0xff}, mem)
	require.False(t, trapped)
	require.Contains(t, said.String(), "filled with NaN")
}

func TestGoroutinesOfOneBucketEachHaveAPin(t *testing.T) {
	const first, second = 1 << 40, 1<<40 + int64(len(buckets))
	a, b := new(Anchor), new(Anchor)
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	pin(first, unsafe.Pointer(new(Anchor)))
	pin(first, unsafe.Pointer(a))
	pin(second, unsafe.Pointer(b))
	held := func() (mem []unsafe.Pointer) {
		bucket := bucketOf(first)
		bucket.mu.Lock()
		defer bucket.mu.Unlock()
		for _, p := range bucket.pins {
			if p.id >= first {
				mem = append(mem, p.mem)
			}
		}
		return mem
	}
	require.Equal(t, []unsafe.Pointer{unsafe.Pointer(a), unsafe.Pointer(b)}, held())
	require.Eventually(t, func() bool { runtime.GC(); return len(held()) == 0 }, time.Minute, time.Millisecond)
}

func TestLedgersEqualCountingUpToTheRootEachTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		nodes := []*node{newNode(nil)}
		own, bytes, peak := map[*node]int64{}, map[*node]int64{}, map[*node]int64{}
		for range 200 {
			n := nodes[random.IntN(len(nodes))]
			size, sign := random.Int64N(100), int64(1)
			switch random.IntN(8) {
			case 0:
				nodes = append(nodes, newNode(n))
			case 1:
				st := n.stats()
				require.Equal(t, [2]int64{bytes[n], peak[n]}, [2]int64{st.Bytes, st.PeakBytes})
			case 2, 3, 4:
				size, sign = min(size, own[n]), -1
				fallthrough
			default:
				n.count(&record{size: size}, sign)
				own[n] += sign * size
				for a := n; a != nil; a = a.parent {
					bytes[a] += sign * size
					peak[a] = max(peak[a], bytes[a])
				}
			}
		}
	}
}

func TestAWatcherThatPanicsIsReportedAndDropped(t *testing.T) {
	var said strings.Builder
	log.SetOutput(&said)
	defer log.SetOutput(os.Stderr)
	for _, kind := range []EventKind{Opened, Allocated, Disposed, Closed} {
		said.Reset()
		watch := func(e Event) {
			if e.Kind == kind {
				panic("a bad watcher")
			}
		}
		stop := Watch(watch)
		var s Scope
		s.Open(&Config{Watch: watch})
		for range 2 {
			_, _, err := Alloc(Request{Size: 8, Empty: func(_, _ unsafe.Pointer, _ error, _ bool) {}})
			require.NoError(t, err)
		}
		require.NoError(t, s.Close())
		stop()
		require.EqualValues(t, 2, s.Stats().Disposed)
		require.Equal(t, 2, strings.Count(said.String(), "a bad watcher"))
	}
}
