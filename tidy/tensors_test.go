package tidy_test

import (
	"bytes"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

func TestOnlyWhatIsTrackedIsRecycled(t *testing.T) {
	testkit.Balanced(t)
	var plain, backed, fromPlain, fromTracked, fromBacked, kept *tensor.Dense
	do(t, func(*tidy.Scope) {
		plain, backed = tensor.Ones(tensor.Float32, 4), tidy.New(tensor.WithBacking([]float32{1, 2, 3, 4}))
		fromPlain, fromBacked = must(plain.Add(backed)), must(backed.Add(plain))
		tidy.Track(struct{ layers []tensor.Tensor }{[]tensor.Tensor{plain}})
		fromTracked, kept = plain.Clone().(*tensor.Dense), tidy.Keep(filled(4, 1))
	})
	for d, disposed := range map[*tensor.Dense]bool{plain: false, backed: false, fromPlain: false, kept: false, fromTracked: true, fromBacked: true} {
		require.Equal(t, disposed, tidy.Disposed(d))
	}
}

func TestRecycledMemoryIsZeroed(t *testing.T) {
	do(t, func(*tidy.Scope) { filled(100, 7) })
	do(t, func(s *tidy.Scope) {
		require.Equal(t, make([]float32, 100), tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(100)).Data())
		require.Equal(t, int64(1), s.Stats().Reused)
	})
}

func TestDisposeTakesContainersAndNothingElse(t *testing.T) {
	testkit.Balanced(t)
	a, b, c, d, set := filled(4, 1), filled(4, 1), filled(4, 1), filled(4, 1), filled(4, 1)
	cycle := []any{nil, map[*tensor.Dense]int{d: 1}}
	cycle[0] = cycle
	tidy.Dispose(a, a, [][1]tensor.Tensor{{b}}, map[string]*tensor.Dense{"c": c, "nil": nil}, cycle, nil, 3, "text", []float32{1})
	tidy.Dispose(must(set.Slice(tensor.S(0, 4))), carrier{set}, &carrier{set}, set.Data(), tensor.New(tensor.WithBacking(set.Data())), set.ShallowClone())
	require.Equal(t, 1, tidy.Memory().Buffers)
	require.False(t, tidy.Disposed(set))

	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { tidy.Dispose(set) })
	}
	wg.Wait()
	reuser := filled(4, 1)
	tidy.Dispose(set)
	require.False(t, tidy.Disposed(reuser))
}

func TestUseAfterDisposeIsLoud(t *testing.T) {
	testkit.Balanced(t)
	var dead *tensor.Dense
	var view tensor.Tensor
	plain, live := tensor.Ones(tensor.Float32, 2, 2), tidy.Track(tensor.Ones(tensor.Float32, 2, 2))
	do(t, func(*tidy.Scope) {
		dead = live.Clone().(*tensor.Dense)
		view = must(dead.Slice(tensor.S(0)))
	}, tidy.Name("step"))

	_, err := tensor.Neg(view)
	require.ErrorIs(t, err, tidy.ErrDisposed)
	require.True(t, tidy.Disposed(view))
	_, err = tensor.Add(dead, live)
	require.ErrorContains(t, err, `disposed when scope "step" closed: return it, Keep it`)
	for _, op := range []func() (tensor.Tensor, error){
		func() (tensor.Tensor, error) { return tensor.MatMul(dead, plain) },
		func() (tensor.Tensor, error) { return tensor.Add(live, live, tensor.WithReuse(dead)) },
		func() (tensor.Tensor, error) { return tensor.Add(live, live, tensor.WithIncr(dead)) },
		func() (tensor.Tensor, error) { return tensor.Concat(0, live, dead) },
	} {
		_, err := op()
		require.ErrorIs(t, err, tidy.ErrDisposed)
	}
	_, err = tensor.Add(plain, dead)
	require.Error(t, err)
	_, err = dead.At(0, 0)
	require.Error(t, err)
	require.Contains(t, panicOf(func() { dead.Clone() }), "disposed")
	require.Error(t, tensor.Copy(dead, live))
	require.True(t, tidy.Disposed(tidy.Track(dead)))
}

func TestABufferWhoseHeaderWasNeverSeenGoesToTheCollector(t *testing.T) {
	testkit.Balanced(t)
	var column tensor.Tensor
	do(t, func(*tidy.Scope) {
		m := tidy.New(tensor.WithShape(2, 2), tensor.WithBacking([]int64{1, 2, 3, 4}))
		column = must(m.Slice(nil, tensor.S(1))).Materialize()
		require.NoError(t, tensor.Copy(must(column.Slice(tensor.S(0, 2))), column))
	})
	require.Equal(t, int64(16), tidy.Memory().UnscopedBytes)
	require.Equal(t, []int64{2, 4}, column.Data())
}

func TestAHeaderThatHasOtherDataNowIsLeftAlone(t *testing.T) {
	var d *tensor.Dense
	do(t, func(*tidy.Scope) {
		d = filled(2, 1)
		tensor.WithBacking([]float32{5, 6})(d)
	})
	require.Equal(t, []float32{5, 6}, d.Data())
	require.False(t, tidy.Disposed(d))
}

func TestReturnTensorRecyclesNoHeader(t *testing.T) {
	d := tensor.Ones(tensor.Int, 2)
	tensor.ReturnTensor(d)
	require.Equal(t, []int{1, 1}, d.Data())
}

func TestForgottenBuffersAreCollectedButNotWhileASliceHoldsThem(t *testing.T) {
	testkit.Balanced(t)
	before := tidy.Memory().Collected
	data := filled(100, 3).Float32s()[50:]
	filled(100, 1).Clone()
	require.Equal(t, 1, testkit.Settle().Buffers)
	require.Equal(t, before+2, tidy.Memory().Collected)
	do(t, func(*tidy.Scope) { filled(100, 9) })
	require.InDelta(t, 3, data[0], 0)
	runtime.KeepAlive(data)
}

func TestUnusualTensorsBehaveAsOnStock(t *testing.T) {
	testkit.Balanced(t)
	f64 := tensor.Of(tensor.Float64)
	six := func() []float64 { return []float64{1, 2, 3, 4, 5, 6} }
	for name, opts := range map[string]func() []tensor.ConsOpt{
		"scalar":        func() []tensor.ConsOpt { return []tensor.ConsOpt{tensor.FromScalar(2.0)} },
		"no shape":      func() []tensor.ConsOpt { return []tensor.ConsOpt{f64} },
		"scalar shape":  func() []tensor.ConsOpt { return []tensor.ConsOpt{f64, tensor.WithShape()} },
		"empty":         func() []tensor.ConsOpt { return []tensor.ConsOpt{f64, tensor.WithShape(0, 3)} },
		"empty backing": func() []tensor.ConsOpt { return []tensor.ConsOpt{tensor.WithBacking([]float64{})} },
		"string":        func() []tensor.ConsOpt { return []tensor.ConsOpt{tensor.WithBacking([]string{"a", "b"})} },
		"zero strings":  func() []tensor.ConsOpt { return []tensor.ConsOpt{tensor.Of(tensor.String), tensor.WithShape(2)} },
		"masked": func() []tensor.ConsOpt {
			return []tensor.ConsOpt{tensor.WithBacking(six(), []bool{true, false, false, true, false, false})}
		},
		"masked zeros": func() []tensor.ConsOpt {
			return []tensor.ConsOpt{f64, tensor.WithShape(2), tensor.WithMask([]bool{true, false})}
		},
		"column-major":       func() []tensor.ConsOpt { return []tensor.ConsOpt{tensor.WithShape(2, 3), tensor.AsFortran(six())} },
		"column-major zeros": func() []tensor.ConsOpt { return []tensor.ConsOpt{f64, tensor.WithShape(2, 3), tensor.AsFortran(nil)} },
		"diagonal":           func() []tensor.ConsOpt { return []tensor.ConsOpt{tensor.AsDenseDiag(six())} },
		"float engine": func() []tensor.ConsOpt {
			return []tensor.ConsOpt{f64, tensor.WithShape(3), tensor.WithEngine(tensor.Float64Engine{})}
		},
	} {
		exercise := func(d *tensor.Dense) (results []string) {
			for _, op := range []func() (tensor.Tensor, error){
				func() (tensor.Tensor, error) { return d.Clone().(tensor.Tensor), nil },
				func() (tensor.Tensor, error) { return tensor.Add(d, d) },
				func() (tensor.Tensor, error) { return tensor.Mul(d, 3.0) },
				func() (tensor.Tensor, error) { return tensor.ElEq(d, d) },
				func() (tensor.Tensor, error) { return tensor.Sum(d) },
				func() (tensor.Tensor, error) { return tensor.Transpose(d) },
				func() (tensor.Tensor, error) { return d, nil },
			} {
				result := "failed"
				panicOf(func() { result = testkit.Bits(must(op())) })
				results = append(results, result)
			}
			return results
		}
		want := exercise(tensor.New(opts()...))
		require.NotEqual(t, "failed", want[0], name)
		if name == "column-major" {
			want[5] = "float64[3 2] 1 4 2 5 3 6" // stock's Transpose scrambles it
		}
		do(t, func(s *tidy.Scope) {
			assert.Equal(t, want, exercise(tidy.New(opts()...)), name)
			assert.Equal(t, want, exercise(tidy.Track(tensor.New(opts()...))), name)
			if name == "string" {
				require.Zero(t, s.Stats().Allocated, "pooled memory is not scanned")
			}
		})
	}
}

func TestSparseAndNilTensorsPassThrough(t *testing.T) {
	testkit.Balanced(t)
	sparse := func() *tensor.CS {
		return tensor.CSRFromCoord(tensor.Shape{2, 2}, []int{0, 1}, []int{1, 0}, []float64{5, 7})
	}
	dense := func() *tensor.Dense { return tensor.Ones(tensor.Float64, 2, 2) }
	want := testkit.Bits(must(tensor.Add(sparse(), dense())))
	got := must(tidy.Tidy(func(s *tidy.Scope) (*tensor.CS, error) {
		cs := tidy.Track(sparse())
		require.Equal(t, want, testkit.Bits(must(tensor.Add(cs, tidy.Track(dense())))))
		s.Own(cs, nil, (*tensor.Dense)(nil))
		tidy.Dispose(cs)
		return cs, nil
	}))
	require.True(t, sparse().Dense().Eq(got.Dense()))
	require.Nil(t, tidy.Keep(tidy.Track[*tensor.Dense](nil)))
	require.Nil(t, tidy.Keep(tidy.Track[tensor.Tensor](nil)))
	require.False(t, tidy.Disposed(nil) || tidy.Disposed((*tensor.Dense)(nil)) || tidy.Disposed(got))
}

func TestFreeByNameAndByReference(t *testing.T) {
	testkit.Balanced(t)
	a, b, shared := filled(256, 1), filled(4, 1), filled(4, 1)
	m := map[string]tensor.Tensor{"a": a, "b": b, "b again": b, "tied": shared, "stays": must(shared.Slice(tensor.S(0, 2)))}

	f := must(tidy.FreeKeys(m, "a", "typo", "tied", "a"))
	require.Equal(t, []string{"a", "tied"}, f.Names)
	require.Equal(t, []string{"typo"}, f.Missing)
	require.Equal(t, [2]int64{1, 1024}, [2]int64{int64(f.Buffers), f.Bytes})
	require.Equal(t, [2]bool{true, false}, [2]bool{tidy.Disposed(a), tidy.Disposed(shared)})
	require.GreaterOrEqual(t, f.Cleanup.Host.Reserved.Freed, int64(1024))

	f = must(tidy.FreeValues[tensor.Tensor](m, a, b))
	require.Equal(t, []string{"b", "b again"}, f.Names)
	require.Equal(t, []string{"#0"}, f.Missing)
	require.Equal(t, 1, f.Buffers)
	require.Len(t, m, 1)

	held := shared
	var unset *tensor.Dense
	f = must(tidy.FreeVars(&shared, nil, &unset))
	require.Nil(t, shared)
	require.True(t, tidy.Disposed(held))
	require.Equal(t, []string{"#1", "#2"}, f.Missing)
}

func TestEveryReadOfADisposedTensorFails(t *testing.T) {
	testkit.Balanced(t)
	second := func(_ any, err error) error { return err }
	reads := map[string]func(dense) error{
		"typed slice": func(d dense) error { return second(fmt.Fprint(io.Discard, sumOf(d))) },
		"Data":        func(d dense) error { reflect.ValueOf(d.Data()).Index(0).Interface(); return nil },
		"Raw":         func(d dense) error { copy(make([]byte, 64), d.Raw); return nil },
		"Get":         func(d dense) error { d.Get(0); return nil },
		"ScalarValue": func(d dense) error { d.ScalarValue(); return nil },
		"PBEncode":    func(d dense) error { return second(d.PBEncode()) },
		"FBEncode":    func(d dense) error { return second(d.FBEncode()) },
		"GobEncode":   func(d dense) error { return second(d.GobEncode()) },
		"WriteNpy":    func(d dense) error { return d.WriteNpy(io.Discard) },
		"WriteCSV":    func(d dense) error { return d.WriteCSV(io.Discard) },
		"Slice":       func(d dense) error { return second(d.Slice(tensor.S(0, 1))) },
		"Zero":        func(d dense) error { d.Zero(); return nil },
		"Copy": func(d dense) error {
			return tensor.Copy(tensor.New(tensor.Of(d.Dtype()), tensor.WithShape(d.Shape()...)), d)
		},
		"CopyTo":      func(d dense) error { return d.CopyTo(tensor.New(tensor.Of(d.Dtype()), tensor.WithShape(d.Shape()...))) },
		"stock's Add": func(d dense) error { return second(tensor.Add(tensor.Ones(d.Dtype(), d.Shape()...), d)) },
		"stock's Sum": func(d dense) error { return second(tensor.StdEng{}.Sum(d)) },
		"ToMat64":     func(d dense) error { return second(tensor.ToMat64(d)) },
	}
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64, tensor.Uint8} {
		for _, shape := range []tensor.Shape{{}, {1}, {2}, {1, 2}, {30, 40}} {
			for name, read := range reads {
				d := tidy.New(tensor.Of(dt), tensor.WithShape(shape...))
				tidy.Dispose(d)
				var err error
				panicked := panicOf(func() { err = read(d) }) != "<nil>"
				assert.True(t, panicked || err != nil, "%s of %v%v", name, dt, shape)
			}
		}
	}
}

func sumOf(d *tensor.Dense) float64 {
	switch d.Dtype() {
	case tensor.Float32:
		return sum(d.Float32s())
	case tensor.Float64:
		return sum(d.Float64s())
	}
	return sum(d.Uint8s())
}

func sum[T float32 | float64 | uint8](xs []T) (total float64) {
	for _, x := range xs {
		total += float64(x)
	}
	return total
}

func TestDecodingInsideAScopeLeavesAnOuterTensorAlive(t *testing.T) {
	testkit.Balanced(t)
	file := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{1, 2, 3, 4}))
	var npy bytes.Buffer
	require.NoError(t, file.WriteNpy(&npy))
	twos := tidy.Track(tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{2, 2, 2, 2})))
	for name, decode := range map[string]func(*tensor.Dense) error{
		"ReadNpy":  func(d *tensor.Dense) error { return d.ReadNpy(bytes.NewReader(npy.Bytes())) },
		"PBDecode": func(d *tensor.Dense) error { return d.PBDecode(must(file.PBEncode())) },
		"FBDecode": func(d *tensor.Dense) error { return d.FBDecode(must(file.FBEncode())) },
	} {
		for want, write := range map[float32]func(*tensor.Dense){
			4: func(*tensor.Dense) {},
			2: func(d *tensor.Dense) { require.NoError(t, tensor.Copy(d, twos)) },
			8: func(d *tensor.Dense) { must(tensor.MatMul(twos, twos, tensor.WithReuse(d))) },
		} {
			outer := filled(4, 0)
			var clone *tensor.Dense
			do(t, func(*tidy.Scope) {
				require.NoError(t, decode(outer))
				write(outer)
				clone = outer.Clone().(*tensor.Dense)
			})
			testkit.Soil(t)
			require.Equal(t, [2]bool{false, true}, [2]bool{tidy.Disposed(outer), tidy.Disposed(clone)}, name)
			require.InDelta(t, want, outer.GetF32(3), 0, name)
			tidy.Dispose(outer)
			require.True(t, tidy.Disposed(outer), name)
		}
	}
}
