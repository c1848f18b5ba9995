// Package gputest opens devices for tests. They run on the C test driver when cuda/test.sh
// has put that in place, and with -gpu on the machine's own driver. Otherwise they skip.
package gputest

import (
	"bytes"
	"flag"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

var onHardware = flag.Bool("gpu", false, "run on the machine's real GPU; needs -tags tidycuda")

// Need skips the test if there is no driver. At its end nothing may be left, on the host or in the test driver.
func Need(t *testing.T) {
	t.Helper()
	if !testdriver.Loaded() && !*onHardware {
		t.Skip("it needs cuda/test.sh, or -gpu")
	}
	testkit.Balanced(t)
	if testdriver.Loaded() {
		t.Cleanup(func() { require.Empty(t, testdriver.Controls{}.Audit()) })
	}
}

// NeedControl is Need for a test that makes the driver fail, or counts its calls.
func NeedControl(t *testing.T) {
	t.Helper()
	if !testdriver.Loaded() {
		t.Skip("only the test driver can show this")
	}
	Need(t)
}

// Open returns a GPU that closes with the test.
func Open(t *testing.T, opts ...cuda.Option) *cuda.Device {
	t.Helper()
	d, err := cuda.Open(append(opts, cuda.RequireGPU())...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d
}

// EveryWay runs a test with and without cuBLAS and replay. With neither, each tensor and run has an allocation
// of its own, so that the test driver has poisoned it and knows its bounds.
func EveryWay(t *testing.T, test func(*testing.T, *cuda.Device)) {
	for _, way := range []struct{ name, blas, replay string }{
		{"with both", "1", "1"}, {"without cuBLAS", "0", "1"}, {"without replay", "1", "0"}, {"with neither", "0", "0"},
	} {
		t.Run(way.name, func(t *testing.T) {
			Need(t)
			t.Setenv("TIDY_CUDA_CUBLAS", way.blas)
			t.Setenv("TIDY_CUDA_REPLAY", way.replay)
			var opts []cuda.Option
			if way.blas+way.replay == "00" {
				opts = append(opts, cuda.NoCaching())
			}
			log := Log(t)
			test(t, Open(t, opts...))
			require.NotContains(t, log.String(), "self-check", "so it did not run in this way")
		})
	}
}

// Log returns what the library logs from now to the end of the test.
func Log(t *testing.T) *bytes.Buffer {
	log := new(bytes.Buffer)
	gc.SetLogger(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { gc.SetLogger(nil) })
	return log
}
