package tidy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// filled returns a tracked vector of n copies of v.
func filled(n int, v float32) *tensor.Dense {
	d := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(n))
	for i := range n {
		d.SetF32(i, v)
	}
	return d
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// do runs fn in a scope that must close without error.
func do(t *testing.T, fn func(*tidy.Scope), opts ...tidy.Option) {
	t.Helper()
	require.NoError(t, tidy.Do(func(s *tidy.Scope) error { fn(s); return nil }, opts...))
}

// panicOf returns the text of fn's panic.
func panicOf(fn func()) (text string) {
	defer func() { text = fmt.Sprint(recover()) }()
	fn()
	return ""
}
