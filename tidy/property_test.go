package tidy_test

import (
	"errors"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

// A random program runs on tensortidy and on stock Gorgonia side by side. A model
// of the rules says which tensors must be live, and those must equal stock's.

type statement struct {
	Verb    string
	A, B, N int
	Bodies  [][]statement
}

func statements(depth int) *rapid.Generator[[]statement] {
	verbs := []string{"new", "op", "op", "op", "op", "in place", "view", "keep", "own", "sweep", "dispose", "gc"}
	if depth > 0 {
		verbs = append(verbs, "scope", "scope", "error", "panic", "workers")
	}
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) statement {
		number := rapid.IntRange(0, 999)
		s := statement{Verb: rapid.SampledFrom(verbs).Draw(t, "verb"), A: number.Draw(t, "a"), B: number.Draw(t, "b"), N: number.Draw(t, "n")}
		for range map[string]int{"scope": 1, "error": 1, "panic": 1, "workers": 3}[s.Verb] {
			s.Bodies = append(s.Bodies, statements(depth-1).Draw(t, "body"))
		}
		return s
	}), 2, 14)
}

// buffer is the model of one. A nil owner means unscoped.
type buffer struct {
	owner *frame
	dead  bool
}

type frame struct {
	scope  *tidy.Scope
	parent *frame
}

// twin is one tensor in both worlds. A view is a row of a 4x4 matrix.
type twin struct {
	ours, stock *tensor.Dense
	buffer      *buffer
	view        bool
}

// world is the tensors of one goroutine. It may only read the shared ones.
type world struct{ shared, twins []twin }

var matrixOps = []func(a, b *tensor.Dense) (tensor.Tensor, error){
	func(a, b *tensor.Dense) (tensor.Tensor, error) { return tensor.Add(a, b) },
	func(a, b *tensor.Dense) (tensor.Tensor, error) {
		return tensor.Div(a, b, tensor.WithReuse(a.Clone().(tensor.Tensor))) // with no target, stock gets a zero divisor wrong
	},
	func(a, b *tensor.Dense) (tensor.Tensor, error) { return tensor.MatMul(a, b) },
	func(a, b *tensor.Dense) (tensor.Tensor, error) { return tensor.MaxBetween(a, b) },
	func(a, b *tensor.Dense) (tensor.Tensor, error) { return tensor.Gt(a, b, tensor.AsSameType()) },
	func(a, b *tensor.Dense) (tensor.Tensor, error) { return tensor.Sum(must(a.Stack(0, b)), 0) },
	func(a, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Sub(float32(0.5), a) },
	func(a, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Tanh(a) },
	func(a, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.SoftMax(a, 0) },
	func(a, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Transpose(a) },
	func(a, _ *tensor.Dense) (tensor.Tensor, error) { return a.Clone().(tensor.Tensor), nil },
}

func newTwin(n int, owner *frame) twin {
	opts := []tensor.ConsOpt{tensor.Of(tensor.Float32), tensor.WithShape(4, 4)}
	t := twin{ours: tidy.New(opts...), stock: tensor.New(opts...), buffer: &buffer{owner: owner}}
	for i := n % 3; i < 16; i += 2 { // the rest must be zero
		t.ours.SetF32(i, float32(n+i)/300)
		t.stock.SetF32(i, float32(n+i)/300)
	}
	return t
}

func pick(from []twin, n int, views bool) (twin, bool) {
	live := slices.DeleteFunc(slices.Clone(from), func(t twin) bool { return t.buffer.dead || t.view && !views })
	if len(live) == 0 {
		return twin{}, false
	}
	return live[n%len(live)], true
}

func (w *world) check() {
	for i, t := range slices.Concat(w.shared, w.twins) {
		if !t.view && tidy.Disposed(t.ours) != t.buffer.dead {
			panic(fmt.Errorf("tensor %d: disposed should be %v", i, t.buffer.dead))
		}
		if !t.buffer.dead && testkit.Bits(t.ours) != testkit.Bits(t.stock) {
			panic(fmt.Errorf("tensor %d is %v, and on stock %v", i, t.ours, t.stock))
		}
	}
}

// cull is the model of a close or a sweep.
func (w *world) cull(f *frame, spared *buffer, heir *frame) {
	for _, t := range w.twins {
		if t.buffer.owner == f && t.buffer != spared {
			t.buffer.dead = true
		}
	}
	if spared != nil && spared.owner == f {
		spared.owner = heir
	}
}

var errPlanned = errors.New("planned")

// nest runs body in a scope that returns one of its tensors, or that tensor's data.
func (w *world) nest(s statement, body []statement, parent *frame, opts ...tidy.Option) {
	f := &frame{parent: parent}
	var spared *buffer
	defer func() {
		if p := recover(); p != nil && p != s.Verb {
			panic(p)
		}
		w.cull(f, spared, parent)
	}()
	_, err := tidy.Tidy(func(scope *tidy.Scope) (result any, err error) {
		f.scope = scope
		if w.run(body, f); s.Verb == "panic" {
			panic(s.Verb)
		}
		if t, ok := pick(w.twins, s.A, true); ok {
			result, spared = []any{t.ours, t.ours.Data()}[s.N%2], t.buffer
		}
		if s.Verb == "error" {
			err = errPlanned
		}
		return result, err
	}, opts...)
	if errors.Is(err, errPlanned) != (s.Verb == "error") {
		panic(fmt.Errorf("%s returned %w", s.Verb, err))
	}
}

func (w *world) fork(s statement, f *frame) {
	workers := make([]world, len(s.Bodies))
	var group errgroup.Group
	for i, body := range s.Bodies {
		workers[i].shared = slices.Concat(w.shared, w.twins)
		group.Go(func() (err error) {
			defer func() { err, _ = recover().(error) }()
			switch {
			case i == 0:
				workers[i].run(body, nil)
			case i == 1 && f != nil:
				workers[i].nest(s, body, f, tidy.Parent(f.scope))
			default:
				workers[i].nest(s, body, nil)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		panic(err)
	}
	for _, worker := range workers {
		w.twins = append(w.twins, worker.twins...)
	}
}

func (w *world) run(program []statement, f *frame) {
	for _, s := range program {
		a, _ := pick(slices.Concat(w.shared, w.twins), s.A, false)
		b, _ := pick(slices.Concat(w.shared, w.twins), s.B, false)
		mine, have := pick(w.twins, s.A, true)
		switch whole := have && !mine.view; {
		case s.Verb == "op":
			op := matrixOps[s.N%len(matrixOps)]
			w.twins = append(w.twins, twin{
				ours: must(op(a.ours, b.ours)).(*tensor.Dense), stock: must(op(a.stock, b.stock)).(*tensor.Dense), buffer: &buffer{owner: f},
			})
		case s.Verb == "workers":
			w.fork(s, f)
		case s.Bodies != nil:
			w.nest(s, s.Bodies[0], f)
		case s.Verb == "gc" && s.N%16 == 0:
			runtime.GC()
		case s.Verb == "in place" && have:
			must(tensor.Add(mine.ours, float32(s.N), tensor.UseUnsafe()))
			must(tensor.Add(mine.stock, float32(s.N), tensor.UseUnsafe()))
		case s.Verb == "view" && whole:
			row := tensor.S(s.N % 4)
			w.twins = append(w.twins, twin{must(mine.ours.Slice(row)).(*tensor.Dense), must(mine.stock.Slice(row)).(*tensor.Dense), mine.buffer, true})
		case s.Verb == "keep" && have:
			tidy.Keep(mine.ours)
			mine.buffer.owner = nil
		case s.Verb == "own" && have && f != nil:
			if f.scope.Own(mine.ours); whole && mine.buffer.owner == nil {
				mine.buffer.owner = f
			}
		case s.Verb == "sweep" && f != nil:
			f.scope.Sweep(mine.ours)
			w.cull(f, mine.buffer, f)
		case s.Verb == "dispose" && have:
			tidy.Dispose(mine.ours)
			mine.buffer.dead = whole
		default:
			w.twins = append(w.twins, newTwin(s.N, f))
		}
		w.check()
	}
}

func TestRandomProgramsEqualStockAndLeakNothing(t *testing.T) {
	testkit.Balanced(t)
	rapid.Check(t, func(t *rapid.T) {
		program := statements(3).Draw(t, "program")
		func() {
			w := world{shared: []twin{newTwin(1, nil)}}
			w.run(program, nil)
		}()
		m := testkit.Settle()
		require.Equal(t, [2]int64{}, [2]int64{int64(m.Buffers), m.Bytes})
	})
}

func TestRandomProgramsUnderConstantCollection(t *testing.T) {
	testkit.PassesInChild(t, func() {
		require.NoError(t, flag.Set("rapid.checks", fmt.Sprint(testkit.Trials(15))))
		TestRandomProgramsEqualStockAndLeakNothing(t)
	}, "GOGC=1")
}
