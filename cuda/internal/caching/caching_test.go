package caching_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tensortidy/tensortidy/cuda/internal/caching"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver/fake"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const mib, capacity = 1 << 20, 200 << 20

type rig struct {
	*caching.Allocator
	driver     *fake.Driver
	context    driver.Context
	own, other driver.Stream
}

func newRig(noCache bool) (r rig) {
	r.driver = fake.New(capacity)
	r.driver.Hollow = true
	r.context, _ = r.driver.Open(0)
	r.own, _ = r.context.NewStream()
	r.other, _ = r.context.NewStream()
	r.Allocator = caching.New(caching.Config{Name: "test", Context: r.context, Stream: r.own, Capacity: capacity, NoCache: noCache})
	return r
}

func (r rig) get(size int64) (*caching.Block, error) {
	var err error
	b := r.Reuse(size)
	if b == nil {
		b, err = r.Alloc(size)
	}
	block, _ := b.(*caching.Block)
	return block, err
}

func TestSegmentSizes(t *testing.T) {
	for size, want := range map[int64][2]int64{
		1: {512, 2 * mib}, 513: {1024, 2 * mib}, mib: {mib, 2 * mib}, mib + 1: {mib + 512, 20 * mib},
		10*mib - 512: {10*mib - 512, 20 * mib}, 10 * mib: {10 * mib, 10 * mib}, 10*mib + 1: {10*mib + 512, 12 * mib},
		11*mib + 1: {12 * mib, 12 * mib}, // too little is left to split off
	} {
		r := newRig(false)
		_, err := r.get(size)
		require.NoError(t, err)
		require.Equal(t, want, [2]int64{r.Usage().Allocated, r.Usage().Reserved}, size)
	}
}

func TestBestFitSplittingAndMerging(t *testing.T) {
	r := newRig(false)
	var blocks []*caching.Block
	var at []driver.Pointer
	for _, size := range []int64{4096, 512, 1024, 512, 2048, 512} {
		b, _ := r.get(size)
		blocks, at = append(blocks, b), append(at, b.Pointer)
	}
	for _, i := range []int{0, 2, 4} {
		require.NoError(t, blocks[i].Free())
	}
	best, _ := r.get(1500)
	require.Equal(t, at[4], best.Pointer)
	require.NoError(t, blocks[1].Free())
	merged, _ := r.get(4096 + 512 + 1024)
	require.Equal(t, at[0], merged.Pointer)
	require.Equal(t, 1, r.driver.MemoryCalls())
}

func TestRandomUseKeepsBlocksApartAndCountersRight(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(rapid.IntRange(0, 4).Draw(t, "uncached") == 4)
		sizes := map[*caching.Block]int64{}
		sorted := func() []*caching.Block {
			return slices.SortedFunc(maps.Keys(sizes), func(a, b *caching.Block) int { return int(a.Pointer) - int(b.Pointer) })
		}
		alloc := func(t *rapid.T) {
			size := rapid.Int64Range(1, 1<<rapid.IntRange(1, 26).Draw(t, "scale")).Draw(t, "size")
			if b, err := r.get(size); err == nil {
				sizes[b] = size
			} else {
				require.ErrorIs(t, err, tracker.ErrOutOfMemory)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc": alloc, "alloc again": alloc,
			"free": func(t *rapid.T) {
				if len(sizes) == 0 {
					t.Skip()
				}
				b := sorted()[rapid.IntRange(0, len(sizes)-1).Draw(t, "which")]
				if rapid.Bool().Draw(t, "elsewhere") {
					b.UsedOn(r.other)
				}
				require.NoError(t, b.Free())
				delete(sizes, b)
			},
			"trim": func(t *rapid.T) { require.NoError(t, r.Trim(rapid.Int64Range(0, 30*mib).Draw(t, "keep"))) },
			"": func(t *rapid.T) {
				var end driver.Pointer
				var requested int64
				for _, b := range sorted() {
					require.True(t, b.Pointer >= end && b.Pointer%512 == 0)
					end, requested = b.Pointer+driver.Pointer(sizes[b]), requested+sizes[b]
				}
				u := r.Usage()
				free, _, _ := r.context.MemInfo()
				require.Equal(t, capacity-free, u.Reserved)
				require.True(t, requested <= u.Allocated && u.Allocated <= requested+int64(len(sizes))*(mib+512), u)
				require.True(t, u.Cached >= 0 && u.Allocated <= u.PeakAllocated && u.Reserved <= u.PeakReserved, u)
			},
		})
		for b := range sizes {
			require.NoError(t, b.Free())
		}
		require.NoError(t, errors.Join(r.Sync(), r.Trim(0), r.context.DestroyStream(r.own), r.context.DestroyStream(r.other), r.context.Close()))
		require.Equal(t, [2]int64{}, [2]int64{r.Usage().Allocated, r.Usage().Reserved})
		require.Empty(t, r.driver.Audit())
	})
}

// busy is a device whose every wait first does something else.
type busy struct {
	driver.Context
	meanwhile func()
}

func (b busy) Sync() error { b.meanwhile(); return b.Context.Sync() }

func (b busy) SyncStream(s driver.Stream) error { b.meanwhile(); return b.Context.SyncStream(s) }

func TestBlocksComeAndGoWhileTheAllocatorWaitsForTheDevice(t *testing.T) {
	r, waits := newRig(false), 0
	r.Allocator = caching.New(caching.Config{Name: "test", Stream: r.own, Capacity: capacity, Context: busy{r.context, func() {
		waits++
		if b, err := r.get(100); err == nil { // it fails once the allocator is closing
			require.Positive(t, r.Usage().Allocated)
			require.NoError(t, b.Free())
		}
	}}})
	for _, size := range []int64{120 * mib, 150 * mib} { // the second needs the room of the first
		b, err := r.get(size)
		require.NoError(t, err)
		require.NoError(t, b.Free())
	}
	require.NoError(t, errors.Join(r.Sync(), r.Trim(0), r.Close()))
	require.Equal(t, 5, waits)
	require.NoError(t, errors.Join(r.context.DestroyStream(r.own), r.context.DestroyStream(r.other), r.context.Close()))
	require.Empty(t, r.driver.Audit())
}
