package pool

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestClassesWasteAtMostAQuarter(t *testing.T) {
	require.EqualValues(t, MinSize, Size(Class(1)))
	require.Equal(t, classes-1, Class(MaxSize))
	for class := 1; class < classes; class++ {
		smallest := Size(class-1) + 1
		require.Equal(t, class, Class(smallest))
		require.Equal(t, class, Class(Size(class)))
		require.LessOrEqual(t, 4*(Size(class)-smallest), smallest)
	}
}

func newPool(limit int64) (*Pool[int], *[]int) {
	dropped := new([]int)
	return New(limit, time.Hour, func(item int) { *dropped = append(*dropped, item) }), dropped
}

func TestHandsOutTheNewestAndBorrowsFromOtherShards(t *testing.T) {
	p, _ := newPool(1 << 20)
	p.Put(3, 5, 1, 0)
	p.Put(3, 5, 2, 0)
	_, ok := p.Get(3, 4)
	require.False(t, ok)
	newest, _ := p.Get(3, 5)
	borrowed, _ := p.Get(9, 5)
	require.Equal(t, [2]int{2, 1}, [2]int{newest, borrowed})
	require.Zero(t, p.Bytes())
}

func TestAShardServesWhileAnotherIsLocked(t *testing.T) {
	p, _ := newPool(1 << 20)
	p.shards[0].mu.Lock()
	defer p.shards[0].mu.Unlock()
	p.Put(1, 0, 7, 0)
	item, _ := p.Get(1, 0)
	require.Equal(t, 7, item)
}

func TestCapAndTrim(t *testing.T) {
	p, dropped := newPool(100)
	for item, size := range []int64{64, 16, 32, 16} {
		p.Put(item, Class(size), item, math.MaxInt64)
	}
	require.Equal(t, []int{2}, *dropped, "over the cap")
	p.Trim(40)
	require.Equal(t, []int{2, 0}, *dropped, "the largest goes first")
	p.SetLimit(0)
	require.Zero(t, p.Bytes())
}

func TestOnlyIdleBuffersAgeOut(t *testing.T) {
	p, dropped := newPool(1 << 20)
	p.Put(0, 0, 1, 0)
	p.Put(0, 0, 2, 0)
	p.age()
	require.Empty(t, *dropped)
	busy, _ := p.Get(0, 0)
	p.Put(0, 0, busy, 0)
	p.age()
	require.Equal(t, []int{1}, *dropped)
	p.age()
	require.Equal(t, []int{1, 2}, *dropped)
	require.False(t, p.armed.Load(), "an empty pool needs no timer")
}

func TestTheTimerAgesAPoolThatNobodyTouches(t *testing.T) {
	dropped := make(chan int, 1)
	New(1<<20, time.Millisecond, func(item int) { dropped <- item }).Put(0, 0, 7, 0)
	require.Equal(t, 7, <-dropped)
}
