package gauge_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/gauge"
	"github.com/tensortidy/tensortidy/internal/pool"
)

func TestCountAndPeakAreExactAcrossShards(t *testing.T) {
	var g gauge.Gauge
	var count, peak, thisPeriod, lastPeriod int64
	r := rand.New(rand.NewPCG(1, 0))
	for range 10_000 {
		switch shard, n := r.IntN(pool.Shards), r.Int64N(100); {
		case n == 0:
			g.ResetPeak()
			peak, thisPeriod, lastPeriod = count, count, max(thisPeriod, lastPeriod)
		case n == 1:
			g.NextPeriod()
			thisPeriod, lastPeriod = count, thisPeriod
		case n <= count && r.IntN(2) == 0:
			g.Sub(shard, n)
			count -= n
		default:
			g.Add(shard, n)
			count += n
			peak, thisPeriod = max(peak, count), max(thisPeriod, count)
		}
		require.Equal(t, [3]int64{count, peak, max(thisPeriod, lastPeriod)}, [3]int64{g.Value(), g.Peak(), g.Recent()})
	}
}
