// Package testkit holds what the tests of several packages share.
package testkit

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"os"
	"reflect"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/tracker"
)

// Main runs a package's tests with a fixed seed for rapid, and with fewer of its cases
// under an emulator. The command line can set either.
func Main(m *testing.M) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"}
	if Emulated {
		defaults["rapid.checks"] = "20"
	}
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// Settle collects until no more buffers die, and returns the counters.
func Settle() tracker.Stats {
	for range 4 {
		if tracker.Collect(); tracker.Bytes() == 0 {
			break
		}
	}
	return tracker.Memory()
}

// Balanced fails the test unless it starts with no live buffer and ends with none reachable.
func Balanced(t *testing.T) {
	t.Helper()
	require.Zero(t, Settle().Buffers, "an earlier test leaked")
	t.Cleanup(func() {
		m := Settle()
		require.Equal(t, [3]int64{}, [3]int64{int64(m.Buffers), m.Bytes, m.UnscopedBytes}, "buffers, bytes and unscoped bytes at the end")
	})
}

// Soil fills the pool's small classes with NaN, so that a result that is not
// wholly written, or a tensor that was recycled too soon, shows.
func Soil(t *testing.T) {
	t.Helper()
	var s tracker.Scope
	s.Open(nil)
	for size := int64(16); size < 32<<10; size += size / 8 {
		for range 4 {
			_, mem, err := tracker.Alloc(tracker.Request{Size: size, Empty: NoHeader})
			require.NoError(t, err)
			pages.Poison(mem)
		}
	}
	require.NoError(t, s.Close())
}

// Value is a tensor or one of Gorgonia's scalars.
type Value interface {
	Shape() tensor.Shape
	Dtype() tensor.Dtype
	Data() any
}

// Bits describes a value so that two descriptions are equal only if the shapes,
// masks and elements are, to the bit. All NaNs count as one.
func Bits(v Value) string {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%v%v", v.Dtype(), []int(v.Shape()))
	d, ok := v.(*tensor.Dense)
	if !ok || d.IsScalar() {
		writeElement(&b, v.Data())
		return b.String()
	}
	if d.Size() == 0 {
		return b.String()
	}
	if d.IsMasked() {
		fmt.Fprint(&b, d.Mask())
	}
	it := tensor.FlatIteratorFromDense(d)
	for i, err := it.Next(); err == nil; i, err = it.Next() {
		writeElement(&b, d.Get(i))
	}
	return b.String()
}

func writeElement(b *bytes.Buffer, v any) {
	if r := reflect.ValueOf(v); r.CanFloat() && math.IsNaN(r.Float()) {
		v = "NaN"
	}
	fmt.Fprint(b, " ", v) // the shortest form that reads back to the same bits
}

const childVariable = "TIDY_TEST_CHILD"

// InChild runs body in a new process, with env added, and returns what that
// printed. In the new process it runs body and ends the test.
func InChild(t *testing.T, body func(), env ...string) (string, error) {
	t.Helper()
	if os.Getenv(childVariable) == t.Name() {
		body()
		t.SkipNow()
	}
	cmd := Command(t, "-test.run=^"+t.Name()+"$")
	cmd.Env = append(append(os.Environ(), childVariable+"="+t.Name()), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// PassesInChild is InChild for a body that must pass.
func PassesInChild(t *testing.T, body func(), env ...string) string {
	t.Helper()
	out, err := InChild(t, body, env...)
	require.NoError(t, err, out)
	return out
}

// NoHeader is a tracker.EmptyFunc for a buffer that has no header to empty.
func NoHeader(_, _ unsafe.Pointer, _ error, _ bool) {}
