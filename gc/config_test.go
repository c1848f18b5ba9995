package gc

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

func TestConfigureChangesOnlyWhatIsNamedOrNothing(t *testing.T) {
	fakeMachine(t)
	want := Config{LowerBound: 100e6, UpperBound: 5e9, Delay: time.Minute, HighPressure: 0.75, CriticalPressure: 0.85, CacheLimit: 4 << 30}
	got, err := Configure(Delay(time.Minute), Option{})
	require.NoError(t, err)
	require.Equal(t, want, got)
	for cause, bad := range map[string]Option{
		"LowerBound -1 is negative": LowerBound(-1), "UpperBound -1 is negative": UpperBound(-1),
		"6000000000 is above UpperBound": LowerBound(6e9), "above UpperBound 1:": UpperBound(1),
		"Delay -1ns": Delay(-1), "0.9 and 0.85": HighPressure(0.9), "0.75 and NaN": CriticalPressure(math.NaN()),
		"StopFraction 2": StopFraction(2), "Capacity -1": Capacity(-1), "CacheLimit -1": CacheLimit(-1), "HintRank -2": HintRank(-2),
	} {
		got, err := Configure(Delay(time.Hour), bad)
		require.ErrorContains(t, err, cause)
		require.Equal(t, want, got)
		require.Equal(t, want, *config.Load())
	}
}

func TestCacheLimitCapsThePool(t *testing.T) {
	fakeMachine(t)
	cache(t, 5)
	configure(t, CacheLimit(3<<20))
	require.Equal(t, int64(3<<20), tracker.HostUsage().Cached)
	cache(t, 8)
	require.Equal(t, int64(3<<20), tracker.HostUsage().Cached)
}

func env(pairs ...string) func(string) string {
	return func(name string) string {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == name {
				return pairs[i+1]
			}
		}
		return ""
	}
}

func TestEnvironmentValues(t *testing.T) {
	for text, want := range map[string]int64{
		"512MiB": 512 << 20, " 512 mib ": 512 << 20, "5GB": 5e9, "5 g": 5e9, "5e9": 5e9, "5E9 B": 5e9, "1.5Gi": 3 << 29, "200000000\r": 2e8, ".5tb": 5e11,
	} {
		c, errs := fromEnv(env("TIDY_GC_UPPER", text))
		require.Empty(t, errs, text)
		require.Equal(t, want, c.UpperBound, text)
	}
	for text, want := range map[string]time.Duration{"250ms": 250e6, " 250 MS": 250e6, "1m 30s": 90e9, "0": 0} {
		c, errs := fromEnv(env("TIDY_GC_DELAY", text))
		require.Empty(t, errs, text)
		require.Equal(t, want, c.Delay, text)
	}
	for name, texts := range map[string][]string{
		"TIDY_GC_LOWER": {"lots", "-1", "1,5MB", "1 5MB", "1e30", "NaN", "6GB"},
		"TIDY_GC_UPPER": {"5XB", "1MB"},
		"TIDY_GC_DELAY": {"5", "-1s", "soon", "1 5s"},
	} {
		for _, text := range texts {
			c, errs := fromEnv(env(name, text))
			require.Len(t, errs, 1, text)
			require.ErrorContains(t, errors.Join(errs...), name)
			require.Equal(t, defaults, c)
		}
	}
}

func TestABadVariableIsReportedOnceAtStartUp(t *testing.T) {
	out := testkit.PassesInChild(t, func() {
		AsNeeded(0)
		c, _ := Configure()
		require.Equal(t, [2]int64{1 << 20, 5e9}, [2]int64{c.LowerBound, c.UpperBound})
	}, "TIDY_GC_LOWER=1 MiB", "TIDY_GC_UPPER=plenty")
	require.Equal(t, 1, strings.Count(out, "TIDY_GC_UPPER=plenty"), out)
}
