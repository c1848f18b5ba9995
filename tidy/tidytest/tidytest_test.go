package tidytest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/tidytest"
)

// fakeTB notes failures instead of failing.
type fakeTB struct {
	testing.TB
	failures []string
	cleanups []func()
}

func (f *fakeTB) Cleanup(fn func()) { f.cleanups = append(f.cleanups, fn) }

func (f *fakeTB) Errorf(format string, args ...any) {
	f.failures = append(f.failures, fmt.Sprintf(format, args...))
}

func failuresOf(t *testing.T, test func()) string {
	f := &fakeTB{TB: t}
	tidytest.Check(f)
	test()
	for _, cleanup := range slices.Backward(f.cleanups) {
		cleanup()
	}
	return strings.Join(f.failures, "\n")
}

func zeros(n int) *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(n)) }

func TestACleanTestPasses(t *testing.T) {
	var held *tensor.Dense
	require.Empty(t, failuresOf(t, func() {
		zeros(4)
		tidy.Keep(zeros(4))
		held = tidy.Keep(zeros(4))
		tidy.Dispose(held)
		require.True(t, tidy.Disposed(held), "asking is no use")
		require.NoError(t, tidy.Open().Close())
	}))
}

func TestLeaksAreGroupedBySiteAndSizeAndStayWithTheirTest(t *testing.T) {
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			var cache []*tensor.Dense
			failures := failuresOf(t, func() {
				for range 3 * (i % 2) {
					require.NoError(t, tidy.Do(func(*tidy.Scope) error {
						cache = append(cache, tidy.Keep(zeros(4)), tidy.Keep(zeros(256)))
						return nil
					}))
				}
				for range 100 {
					tidy.Keep(zeros(4))
				}
			})
			if len(cache) == 0 {
				require.Empty(t, failures)
				return
			}
			require.Regexp(t, `^tidytest: leaked 3 KiB .*\n\t3 x 1 KiB allocated at \S+tidytest_test.go:\d+\n\t3 x 16 B allocated at \S+$`, failures)
			tidy.Dispose(cache)
		})
	}
}

func TestAScopeLeftOpenFails(t *testing.T) {
	require.Regexp(t, `^tidytest: scope "TestAScopeLeftOpenFails/forgotten", opened at \S+tidytest_test.go:\d+, was left open$`,
		failuresOf(t, func() { tidy.Open(tidy.Name("forgotten")) }))
}

func TestAnIgnoredUseAfterDisposeFails(t *testing.T) {
	for _, use := range []func(*tensor.Dense){
		func(d *tensor.Dense) { _, _ = tensor.Neg(d) },
		func(d *tensor.Dense) { _ = tidy.Do(func(*tidy.Scope) error { d.Float32s()[0] = 1; return nil }) },
	} {
		require.Regexp(t, `use after dispose: .*\n.*allocated .*\n.*disposed at`, failuresOf(t, func() {
			d := tidy.Keep(zeros(4))
			tidy.Dispose(d)
			use(d)
		}))
	}
}

func TestAFaultInTheTestItselfListsTheCandidates(t *testing.T) {
	out, err := testkit.InChild(t, func() {
		tidytest.Check(t)
		d := zeros(4)
		data := d.Float32s()
		tidy.Dispose(d)
		data[0] = 1
	})
	require.Error(t, err)
	require.Regexp(t, `the candidates, latest first:\s+16 B allocated in scope "TestAFault`, out)
}

func TestReportMemory(t *testing.T) {
	r := testing.Benchmark(BenchmarkReportMemory)
	require.Equal(t, map[string]float64{"peak-tensor-B": 3072, "buffers/op": 2}, r.Extra)
}

func BenchmarkReportMemory(b *testing.B) {
	weights := zeros(1000)
	b.Cleanup(func() { tidy.Dispose(weights) })
	tidytest.ReportMemory(b)
	for b.Loop() {
		_ = tidy.Do(func(*tidy.Scope) error { zeros(256); zeros(512); return nil })
	}
}

func TestAScopeThatAStrangerIsStillClosingWasNotLeftOpen(t *testing.T) {
	begun, stop, done := make(chan struct{}), make(chan struct{}), make(chan error)
	failures := failuresOf(t, func() {
		s := tidy.Open()
		s.Defer(func() error { close(begun); <-stop; return nil })
		go func() { done <- s.Close() }()
		<-begun
		require.NoError(t, s.Close())
	})
	close(stop)
	require.NoError(t, <-done)
	require.Empty(t, failures)
}
