package tidy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

// here returns the place of its call.
func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line)
}

var sink float32

func TestCheckedNamesBothPlacesForEveryKindOfUse(t *testing.T) {
	testkit.Balanced(t)
	type stale struct {
		d, view *tensor.Dense
		data    []float32
	}
	plain := tensor.Ones(tensor.Float32, 4)
	for name, use := range map[string]func(stale) error{
		"read a slice":     func(s stale) error { sink = s.data[3]; return nil },
		"write a slice":    func(s stale) error { s.data[0] = 1; return nil },
		"copy a slice":     func(s stale) error { copy(plain.Float32s(), s.data); return nil },
		"Data":             func(s stale) error { sink = s.d.Data().([]float32)[0]; return nil },
		"At":               func(s stale) error { _, err := s.d.At(1); return err },
		"Clone":            func(s stale) error { s.d.Clone(); return nil },
		"operation":        func(s stale) error { _, err := tensor.Neg(s.d); return err },
		"stock operation":  func(s stale) error { _, err := tensor.Add(plain, s.d); return err },
		"view":             func(s stale) error { return s.view.SetAt(float32(1), 0) },
		"view's operation": func(s stale) error { _, err := tensor.Neg(s.view); return err },
	} {
		var allocated, disposed string
		err := tidy.Do(func(*tidy.Scope) error {
			var s stale
			step := tidy.Open(tidy.Name("step"))
			s.d, allocated = tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)), here()
			s.view, s.data = must(s.d.Slice(tensor.S(1, 3))).(*tensor.Dense), s.d.Float32s()
			_, disposed = step.Close(), here()
			filled(4, 1) // would take the same memory if unchecked
			require.True(t, tidy.Disposed(s.d) && tidy.Disposed(s.view))
			return use(s)
		}, tidy.Name("train"), tidy.Checked())
		require.ErrorIs(t, err, tidy.ErrDisposed, name)
		require.ErrorContains(t, err, `allocated in scope "train/step" at `+allocated, name)
		require.ErrorContains(t, err, "disposed at "+disposed, name)
	}
}

func TestCheckedLeavesOtherPanicsAlone(t *testing.T) {
	require.Contains(t, panicOf(func() {
		do(t, func(*tidy.Scope) { sink = (*link)(nil).t.GetF32(0) }, tidy.Checked())
	}), "nil pointer dereference")
}

func TestTheEnvironmentChecksEveryScope(t *testing.T) {
	testkit.PassesInChild(t, func() {
		var data []float32
		do(t, func(*tidy.Scope) { data = filled(4, 1).Float32s() })
		require.ErrorContains(t, tidy.Do(func(*tidy.Scope) error { sink = data[0]; return nil }), "used at "+here())
		d := filled(4, 1)
		tidy.Dispose(d)
		_, err := tensor.Neg(d)
		require.ErrorContains(t, err, `allocated in scope "(unscoped)"`)
	}, "TIDY_CHECKED=1")
}

func TestOutsideTidyAndDoTheCandidatesAreListed(t *testing.T) {
	out, err := testkit.InChild(t, func() {
		s := tidy.Open(tidy.Checked(), tidy.Name("loop"))
		defer func() { _ = s.Close() }()
		data := filled(4, 1).Float32s()
		s.Sweep()
		sink = data[0]
	})
	require.Error(t, err)
	require.Regexp(t, `memory used at \S+checked_test.go:\d+; the candidates, latest first:\s+16 B allocated in scope "loop" at \S+\s+disposed at \S+checked_test.go`, out)
}

func TestTheQuarantineIsBounded(t *testing.T) {
	if runtime.GOOS != "linux" || testkit.Race {
		t.Skip("it counts Linux's mappings and the resident size")
	}
	testkit.PassesInChild(t, func() {
		var oldest []float32
		var neighbours []*tensor.Dense
		do(t, func(s *tidy.Scope) {
			oldest = filled(4, 1).Float32s()
			for i := range 80_000 {
				tidy.Dispose(filled(1, 1))
				if i%1000 == 0 {
					neighbours = append(neighbours, tidy.Keep(filled(1, 1)))
				}
				s.Sweep()
			}
			for range 2000 {
				tidy.Dispose(tidy.New(tensor.Of(tensor.Uint8), tensor.WithShape(1<<20)))
			}
		}, tidy.Checked())
		require.Less(t, strings.Count(string(must(os.ReadFile("/proc/self/maps"))), "\n"), 20_000)
		require.Less(t, must(gc.Read()).RSS, int64(1<<30))
		require.Equal(t, "[NaN NaN NaN NaN]", fmt.Sprint(oldest), "what leaves the quarantine is poisoned")
		require.InDelta(t, 1, neighbours[0].GetF32(0), 0)
	})
}

func TestAFaultOutsideEveryScopeIsExplainedAfterTheCrash(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it needs /bin/sh")
	}
	out, err := testkit.InChild(t, func() {
		var data []float32
		for i := range 9000 { // more than the quarantine holds
			do(t, func(*tidy.Scope) {
				if d := filled(4, 1); i == 8990 {
					data = d.Float32s()
				}
			}, tidy.Name(fmt.Sprintf("$(step) %%s %d", i)))
		}
		sink = data[3]
	}, "TIDY_CHECKED=1")
	require.Error(t, err)
	require.Regexp(t, `\nThe fault above was a use after dispose.\n.*\n\t16 B allocated in scope "\$\(step\) %s 8990" at \S+\n\tdisposed at \S+\n$`, out)
	require.Equal(t, 1, strings.Count(out, "The fault above"))
}

func TestACheckedScopeLeavesTheCrashOutputAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "crash")
	_, err := testkit.InChild(t, func() {
		require.NoError(t, debug.SetCrashOutput(must(os.Create(os.Getenv("CRASH_FILE"))), debug.CrashOptions{}))
		do(t, func(*tidy.Scope) { filled(4, 1) }, tidy.Checked())
		panic("the program's own")
	}, "CRASH_FILE="+path, "TIDY_CHECKED=0")
	require.Error(t, err)
	require.Contains(t, string(must(os.ReadFile(path))), "the program's own")
}
