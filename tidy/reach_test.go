package tidy_test

import (
	"container/list"
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

type link struct {
	next *link
	t    *tensor.Dense
}

type hidden struct{ v any }

func (hidden) String() string { panic("the walk called a method") }

func TestAResultKeepsTheBuffersThatItReachesAndOnlyThose(t *testing.T) {
	type row = struct {
		n int
		t [2]dense
	}
	for name, wrap := range map[string]func(dense) any{
		"tensor":                func(d dense) any { return d },
		"header by value":       func(d dense) any { return *d },
		"Data slice":            func(d dense) any { return d.Data() },
		"empty tail of a slice": func(d dense) any { return d.Float32s()[9:9] },
		"pointer to the last":   func(d dense) any { return &d.Float32s()[9] },
		"pointer to an array":   func(d dense) any { return (*[2]float32)(d.Float32s()[4:]) },
		"unsafe pointer":        func(d dense) any { return unsafe.Pointer(&d.Raw[5]) },
		"view":                  func(d dense) any { return must(d.Slice(tensor.S(3, 6))) },
		"tensor on its slice":   func(d dense) any { return tensor.New(tensor.WithBacking(d.Float32s()[2:])) },
		"unexported field":      func(d dense) any { return hidden{hidden{d}} },
		"one-pointer struct":    func(d dense) any { return struct{ t [1]dense }{[1]dense{d}} },
		"method interface":      func(d dense) any { return []fmt.Stringer{nil, hidden{d}} },
		"wrapped error":         func(d dense) any { return fmt.Errorf("%w", carrier{d}) },
		"map value":             func(d dense) any { return map[string]row{"a": {}, "b": {1, [2]dense{nil, d}}} },
		"map key":               func(d dense) any { return map[dense]int{d: 1} },
		"unexported map":        func(d dense) any { return struct{ m map[int]any }{map[int]any{1: d}} },
		"long slice":            func(d dense) any { return append(make([]dense, 100), d) },
		"overlapping slices":    func(d dense) any { s := append(make([]dense, 20), d); return [][]dense{s[:1], s[:12], s} },
		"struct and its field":  func(d dense) any { l := &link{t: d}; return []any{&l.next, l} },
		"container/list":        func(d dense) any { l := list.New(); l.PushBack(d); return l },
		"atomic.Pointer":        func(d dense) any { p := new(atomic.Pointer[tensor.Dense]); p.Store(d); return p },
		"atomic data pointer":   func(d dense) any { p := new(atomic.Pointer[float32]); p.Store(&d.Float32s()[1]); return p },
		"atomic.Value":          func(d dense) any { v := new(atomic.Value); v.Store(d); return v },
		"sync.Map":              func(d dense) any { m := new(sync.Map); m.Store(1, d); return m },
		"pointer cycle":         func(d dense) any { l := &link{t: d}; l.next = &link{next: l}; return l.next },
		"map cycle":             func(d dense) any { m := map[int]any{1: d}; m[0] = m; return m },
		"slice cycles": func(d dense) any {
			short, long := make([]any, 2), make([]any, 20)
			short[0], short[1], long[0], long[1], long[19] = short, long, long, short, d
			return short
		},
		"a million deep": func(d dense) any {
			l := &link{t: d}
			for range 1_000_000 {
				l = &link{next: l}
			}
			return l
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Balanced(t)
			var reached, other dense
			must(tidy.Tidy(func(*tidy.Scope) (any, error) {
				reached, other = filled(10, 1), filled(10, 2)
				return wrap(reached), nil
			}))
			require.False(t, tidy.Disposed(reached))
			require.True(t, tidy.Disposed(other))
		})
	}
}

func TestTheWalkSkipsWhatItMust(t *testing.T) {
	type key struct{}
	for name, wrap := range map[string]func(*tensor.Dense) any{
		"tagged field": func(d *tensor.Dense) any {
			return struct {
				t *tensor.Dense `tidy:"-"`
			}{d}
		},
		"context": func(d *tensor.Dense) any { return context.WithValue(t.Context(), key{}, d) },
		"request": func(d *tensor.Dense) any {
			return new(http.Request).WithContext(context.WithValue(t.Context(), key{}, d))
		},
		"nil function": func(*tensor.Dense) any { return (func())(nil) },
		"typed nil":    func(*tensor.Dense) any { return (*tensor.Dense)(nil) },
	} {
		var d *tensor.Dense
		must(tidy.Tidy(func(s *tidy.Scope) (any, error) { d = filled(4, 1); return []any{s, wrap(d)}, nil }))
		require.True(t, tidy.Disposed(d), name)
	}
}

func TestAFunctionOrChannelLeavesTheBuffersToTheCollector(t *testing.T) {
	testkit.Balanced(t)
	var fn func() float32
	var ch chan *tensor.Dense
	var kept func() int
	do(t, func(s *tidy.Scope) {
		fn = must(tidy.Tidy(func(*tidy.Scope) (func() float32, error) {
			d := filled(4, 7)
			return func() float32 { return d.GetF32(0) }, nil
		}))
		ch = must(tidy.Tidy(func(*tidy.Scope) (chan *tensor.Dense, error) {
			ch := make(chan *tensor.Dense, 1)
			ch <- filled(4, 8)
			return ch, nil
		}))
		kept = tidy.Keep(filled(4, 9).DataSize)
		require.Zero(t, s.Stats().Buffers)
	})
	require.Equal(t, [3]float32{7, 8, 4}, [3]float32{fn(), (<-ch).GetF32(0), float32(kept())})
}
