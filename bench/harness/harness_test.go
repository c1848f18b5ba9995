package harness_test

import (
	"errors"
	"math"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

var sink []byte

// variant allocates so many bytes in each step, and returns the length of $RESULT.
func variant(name string, bytes int, final int32, env ...string) harness.Variant {
	return harness.Variant{Name: name, Env: env, Setup: func() (harness.Program, error) {
		return harness.Program{
			Step: func() (float64, error) {
				testkit.AwaitTick()
				if sink = make([]byte, bytes); bytes == 0 {
					return 0, errors.New("planned")
				}
				return float64(len(os.Getenv("RESULT"))), nil
			},
			Final: func() ([]any, error) { return []any{final}, nil },
		}, nil
	}}
}

func against(v harness.Variant) harness.Workload {
	return harness.Workload{Name: v.Name, Warmup: 1, Steps: 10, Variants: []harness.Variant{variant("base", 4<<20, 0), v}}
}

var (
	smaller = against(variant("smaller", 1<<20, 0))
	drifts  = against(variant("drifts", 1, 0, "RESULT=other"))
	ends    = against(variant("ends elsewhere", 1, 1))
	fails   = against(variant("fails", 0, 0))
)

func TestMain(m *testing.M) {
	harness.Serve(smaller, drifts, ends, fails)
	os.Exit(m.Run())
}

func TestCompareGivesRatiosToTheFirstVariant(t *testing.T) {
	r, err := harness.Compare(smaller, 3)
	require.NoError(t, err)
	require.InDelta(t, 0.25, r.Rows[1].HeapBytes.Median, 0.01)
	require.Len(t, r.Rows[1].Samples, 3)
	require.Equal(t, harness.Ratio{Median: 1, Low: 1, High: 1}, r.Rows[0].Time)
	require.Regexp(t, `smaller .* 0.25 \(0.25-0.25\)`, r.String())
	if runtime.GOOS == "linux" {
		require.Greater(t, r.Rows[0].Samples[0].PeakRSS, int64(1<<20))
	}
}

func TestAToleranceBoundsEveryStepOfAPeer(t *testing.T) {
	peer := func(last, tolerance float64, steps int) harness.Variant {
		return harness.Variant{Name: "peer", Tolerance: tolerance, Peer: func() (harness.Sample, []float64, error) {
			return harness.Sample{Time: time.Hour}, append(slices.Repeat([]float64{5}, steps), last), nil
		}}
	}
	compare := func(v harness.Variant) (harness.Result, error) {
		w := drifts
		w.Variants = []harness.Variant{w.Variants[1], v} // whose every step gives 5
		return harness.Compare(w, 1)
	}
	r, err := compare(peer(5.4, 0.1, 10))
	require.NoError(t, err)
	require.Greater(t, r.Rows[1].Time.Median, 100.0)
	for _, v := range []harness.Variant{peer(5.6, 0.1, 10), peer(5.4, 0, 10), peer(math.NaN(), 0.1, 10), peer(5, 0.1, 9)} {
		_, err = compare(v)
		require.ErrorContains(t, err, "its results differ")
	}
}

func TestCompareFailsOnOtherResultsAndOnErrors(t *testing.T) {
	for want, w := range map[string]harness.Workload{
		"drifts: its results differ":         drifts,
		"ends elsewhere: its results differ": ends,
		"step 0: planned":                    fails,
		"not to Serve":                       against(variant("unknown", 1, 0)),
		"a name of its own":                  against(variant("base", 1, 0)),
		"at least one":                       {},
	} {
		_, err := harness.Compare(w, 1)
		require.ErrorContains(t, err, want)
	}
}
