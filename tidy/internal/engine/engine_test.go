package engine_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

var dtypes = []tensor.Dtype{
	tensor.Float32, tensor.Float64, tensor.Int, tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64,
	tensor.Uint, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64, tensor.Complex64, tensor.Complex128, tensor.Bool,
}

// maker builds the same operands for both engines from one seed.
type maker struct {
	*rand.Rand
	dt      tensor.Dtype
	shape   tensor.Shape
	tracked bool
	made    []*tensor.Dense
}

func (m *maker) scalar() any {
	x := float64(m.IntN(9)+1) + m.Float64()
	switch kind := m.dt.Kind(); {
	case kind == reflect.Bool:
		return x > 5
	case kind >= reflect.Complex64:
		return reflect.ValueOf(complex(x, 1)).Convert(m.dt.Type).Interface()
	case kind >= reflect.Float32:
		x = []float64{x, x, x, x, x, x, x, x, -x, -x, -x, 0, math.Copysign(0, -1), math.NaN(), math.Inf(1), 1}[m.IntN(16)]
	}
	return reflect.ValueOf(x).Convert(m.dt.Type).Interface()
}

func (m *maker) plain(dt tensor.Dtype, shape ...int) *tensor.Dense {
	d := tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
	d.Raw = make([]byte, len(d.Raw), (len(d.Raw)+31)&^31) // a dot product's last bits depend on its alignment
	for i := 0; i < d.Size() && dt == m.dt; i++ {
		d.Set(i, m.scalar())
	}
	m.made = append(m.made, d)
	if m.tracked {
		tidy.Track(d)
	}
	return d
}

// shaped is plain more often than not, and otherwise has some other layout.
func (m *maker) shaped(shape ...int) *tensor.Dense {
	layout := m.IntN(12)
	if len(shape) < 2 || slices.Contains(shape, 1) {
		layout = -1
	}
	switch layout {
	case 0:
		reversed := slices.Clone(shape)
		slices.Reverse(reversed)
		d := m.plain(m.dt, reversed...)
		must(d.T())
		return d
	case 1, 2:
		larger, cuts := slices.Clone(shape), make([]tensor.Slice, layout)
		larger[layout-1]++
		cuts[layout-1] = tensor.S(1, larger[layout-1])
		v, err := m.plain(m.dt, larger...).Slice(cuts...)
		must(err)
		return v.(*tensor.Dense)
	case 3:
		d := m.plain(m.dt, shape...)
		tensor.AsFortran(nil)(d)
		return d
	case 4:
		d := m.plain(m.dt, shape...)
		d.MaskFromSlice([]bool{false, true})
		return d
	}
	return m.plain(m.dt, shape...)
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (m *maker) tensor() *tensor.Dense { return m.shaped(m.shape...) }

func (m *maker) axis() int { return m.IntN(max(len(m.shape), 1)) }

func isComparison(name string) bool {
	return slices.Contains(strings.Fields("Gt Gte Lt Lte ElEq ElNe Eq Ne"), strings.TrimSuffix(name, "Scalar"))
}

func (m *maker) options(name string) []tensor.FuncOpt {
	switch m.IntN(9) {
	case 0:
		return []tensor.FuncOpt{tensor.UseUnsafe()}
	case 1:
		if isComparison(name) {
			return []tensor.FuncOpt{tensor.WithReuse(m.plain(tensor.Bool, m.shape...))}
		}
		return []tensor.FuncOpt{tensor.WithReuse(m.plain(m.dt, m.shape...))}
	case 2:
		return []tensor.FuncOpt{tensor.WithIncr(m.plain(m.dt, m.shape...))}
	case 3:
		return []tensor.FuncOpt{tensor.AsSameType()}
	case 4:
		return []tensor.FuncOpt{tensor.WithReuse(m.plain(m.dt, m.shape...)), tensor.AsSameType(), tensor.UseUnsafe()}
	}
	return nil
}

// pick is a function of n values that returns the last.
func (m *maker) pick(n int) any {
	kind := reflect.FuncOf(slices.Repeat([]reflect.Type{m.dt.Type}, n), []reflect.Type{m.dt.Type}, false)
	return reflect.MakeFunc(kind, func(in []reflect.Value) []reflect.Value { return in[n-1:] }).Interface()
}

func (m *maker) indices(axis int) *tensor.Dense {
	at := m.plain(tensor.Int, 3)
	for i := range 3 {
		at.Set(i, m.IntN(m.shape[axis]))
	}
	return at
}

// arguments returns a call of the named method, or nil if it knows none. The
// last argument is the variadic slice, if the method has one.
func (m *maker) arguments(name string, signature reflect.Type) []any {
	opts := m.options(name)
	switch name {
	case "Argmax", "Argmin":
		return []any{m.tensor(), m.axis() - m.IntN(2)}
	case "Sum", "Max", "Min":
		return []any{m.tensor(), m.Perm(len(m.shape))[:m.IntN(len(m.shape)+1)]}
	case "Reduce":
		return []any{m.pick(2), m.tensor(), m.axis(), m.scalar(), opts}
	case "OptimizedReduce":
		return []any{m.tensor(), m.axis(), m.pick(2), m.pick(2), m.pick(2), m.scalar(), opts}
	case "Map":
		return []any{m.pick(1), m.tensor(), opts}
	case "Clamp":
		return []any{m.tensor(), m.scalar(), m.scalar(), opts}
	case "SoftMax", "LogSoftMax":
		return []any{m.tensor(), m.axis() - m.IntN(2), opts}
	case "SoftMaxB", "LogSoftMaxB":
		return []any{m.tensor(), m.tensor(), m.axis() - m.IntN(2), opts}
	case "Concat":
		return []any{m.tensor(), m.axis(), []tensor.Tensor{m.tensor(), m.tensor()}}
	case "StackDense":
		return []any{m.tensor(), m.axis() + m.IntN(2), []tensor.DenseTensor{m.tensor(), m.tensor()}}
	case "Repeat":
		return []any{m.tensor(), m.axis() - m.IntN(4)/3, []int{m.IntN(3) + 1}}
	case "RepeatReuse":
		return []any{m.shaped(2, 3), m.plain(m.dt, 4, 3), 0, []int{2}}
	case "SelectByIndices", "SelectByIndicesB":
		m.shape = append(m.shape.Clone(), 4)
		axis := m.axis()
		if name == "SelectByIndices" {
			return []any{m.tensor(), m.indices(axis), axis, opts}
		}
		picked := m.shape.Clone()
		picked[axis] = 3
		return []any{m.tensor(), m.shaped(picked...), m.indices(axis), axis, opts}
	case "FMA":
		return []any{m.tensor(), m.tensor(), m.tensor()}
	case "FMAScalar":
		return []any{m.tensor(), m.scalar(), m.tensor()}
	case "MatMul":
		return []any{m.shaped(2, 3), m.shaped(3, 4), m.plain(m.dt, 2, 4)}
	case "MatVecMul":
		return []any{m.shaped(2, 3), m.shaped(3), m.plain(m.dt, 2)}
	case "Outer":
		return []any{m.shaped(2), m.shaped(3), m.plain(m.dt, 2, 3)}
	case "Inner":
		return []any{m.shaped(5), m.shaped(5)}
	case "Dot":
		shapes := [][]int{{}, {3}, {3, 3}, {3, 3, 3}}
		return []any{m.shaped(shapes[m.IntN(4)]...), m.shaped(shapes[m.IntN(4)]...), opts}
	case "Trace", "Diag":
		return []any{m.shaped(3, 3)}
	case "SVD":
		a := m.plain(m.dt, 3, 2)
		for i := 0; i < 6 && m.dt == tensor.Float64; i++ {
			a.Set(i, m.Float64())
		}
		return []any{a, m.IntN(2) == 0, false}
	case "Transpose":
		d := m.plain(m.dt, m.shape...)
		_ = d.T(m.Perm(len(m.shape))...) // a shape that cannot be transposed is a case too
		return []any{d, []int(nil)}
	case "Memcpy":
		return []any{m.plain(m.dt, m.shape...), m.plain(m.dt, m.shape...)}
	case "Memset":
		return []any{m.tensor(), m.scalar()}
	}
	switch {
	case signature == reflect.TypeOf(tensor.StdEng{}.Neg):
		return []any{m.tensor(), opts}
	case signature == reflect.TypeOf(tensor.StdEng{}.Add):
		return []any{m.tensor(), m.tensor(), opts}
	case signature == reflect.TypeOf(tensor.StdEng{}.AddScalar) && m.IntN(4) == 0:
		return []any{m.tensor(), m.plain(m.dt), m.IntN(2) == 0, opts}
	case signature == reflect.TypeOf(tensor.StdEng{}.AddScalar):
		return []any{m.tensor(), m.scalar(), m.IntN(2) == 0, opts}
	}
	return nil
}

// operations lists StdEng's own methods. The rest are promoted from its kernels,
// and take a type that only package tensor can name.
func operations() (names []string) {
	for method := range reflect.TypeFor[tensor.StdEng]().Methods() {
		switch method.Name {
		case "Accessible", "Alloc", "AllocAccessible", "Free", "Memclr", "WorksWith": // they compute nothing
		default:
			if !strings.Contains(method.Type.String(), "*storage.Header") {
				names = append(names, method.Name)
			}
		}
	}
	return names
}

func call(e tensor.Engine, name string, args []any) (results []any, err error) {
	defer func() {
		if p := recover(); p != nil {
			results, err = nil, fmt.Errorf("panic: %v", p)
		}
	}()
	method := reflect.ValueOf(e).MethodByName(name)
	var in []reflect.Value
	for _, arg := range args {
		in = append(in, reflect.ValueOf(arg))
	}
	invoke := method.Call
	if method.Type().IsVariadic() {
		invoke = method.CallSlice
	}
	out := invoke(in)
	for _, v := range out[:len(out)-1] {
		results = append(results, v.Interface())
	}
	err, _ = out[len(out)-1].Interface().(error)
	return results, err
}

// describe gives a result's layout too, unless asElements is set.
func describe(results []any, operands []*tensor.Dense, asElements bool) (lines []string) {
	for _, r := range results {
		if d, ok := r.(*tensor.Dense); ok && asElements && !d.IsMasked() {
			lines = append(lines, testkit.Bits(d))
		} else if ok {
			lines = append(lines, fmt.Sprint(d.Dtype(), d.Shape(), d.Strides(), d.DataOrder().IsColMajor(), d.Mask(), d.Data(), slices.Index(operands, d)))
		} else {
			lines = append(lines, fmt.Sprint(r))
		}
	}
	for _, d := range operands {
		lines = append(lines, fmt.Sprint(d.Data()))
	}
	return lines
}

func TestEveryOperationIsCoveredTrackedAndEqualToStock(t *testing.T) {
	testkit.Balanced(t)
	shapes := []tensor.Shape{{}, {1}, {5}, {1, 4}, {4, 1}, {1, 1}, {2, 3}, {5, 9}, {3, 2, 4}, {2, 1, 3}, {1, 2, 1}, {2, 3, 3, 2}, {2, 35, 3}}
	ours := tidy.New(tensor.Of(tensor.Bool)).Engine()
	require.Greater(t, len(operations()), 60)
	for _, name := range operations() {
		t.Run(name, func(t *testing.T) {
			method, _ := reflect.TypeOf(ours).MethodByName(name)
			file, _ := runtime.FuncForPC(method.Func.Pointer()).FileLine(method.Func.Pointer())
			require.NotEqual(t, "<autogenerated>", file, "the engine inherits it from StdEng")
			testkit.Soil(t)
			worked, seeds := 0, testkit.Trials(1200)
			for seed := range seeds {
				dt := dtypes[seed%2]
				if seed >= seeds/2 {
					dt = dtypes[seed%len(dtypes)]
				}
				build := func(tracked bool) (*maker, []any) {
					m := &maker{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), dt: dt, tracked: tracked}
					m.shape = shapes[m.IntN(len(shapes))]
					return m, m.arguments(name, reflect.ValueOf(ours).MethodByName(name).Type())
				}
				if compare(t, ours, name, build) {
					worked++
				}
			}
			require.Greater(t, worked, seeds/12, "too few calls succeeded to show anything")
		})
	}
}

func tensorsIn(args []any) (list []*tensor.Dense) {
	for _, arg := range args {
		if d, ok := arg.(*tensor.Dense); ok {
			list = append(list, d)
		}
	}
	return list
}

func hasGaps(d *tensor.Dense) bool { return d.DataSize() > d.Size() }

// mayBeWrongOnStock picks the calls that the tests against plain loops check instead.
func mayBeWrongOnStock(name string, args []any) bool {
	ts := tensorsIn(args)
	isScattered := slices.ContainsFunc(ts, func(d *tensor.Dense) bool { return !engine.Plain(d) && !d.IsMasked() })
	opts, _ := args[len(args)-1].([]tensor.FuncOpt)
	o := tensor.ParseFuncOpts(opts...)
	hasTarget := o.Incr() != nil || o.Reuse() != nil || !o.Safe() && ts[0].Size() == 1 || strings.HasPrefix(name, "FMA")
	isColumnMajor := slices.ContainsFunc(ts, func(d *tensor.Dense) bool { return d.DataOrder().IsColMajor() })
	if hasTarget && (ts[0].Size() == 1 || isColumnMajor) {
		return true
	}
	if hasTarget && (strings.Contains(name, "SoftMax") && (o.Safe() || o.Incr() != nil) || strings.HasSuffix(name, "Reduce")) {
		return true
	}
	if isComparison(name) || strings.Contains(name, "Between") {
		return isColumnMajor || o.Incr() != nil || o.Reuse() != nil && !o.Safe()
	}
	switch name {
	case "Map":
		return hasTarget
	case "Diag":
		return isScattered
	case "Transpose":
		return ts[0].Dtype().Size() > 8
	case "StackDense":
		return slices.ContainsFunc(append(args[2].([]tensor.DenseTensor), ts[0]), func(d tensor.DenseTensor) bool { return d.DataOrder().IsColMajor() })
	case "Div", "DivScalar":
		return slices.ContainsFunc(args, func(arg any) bool {
			if d, ok := arg.(*tensor.Dense); ok {
				arg = d.Data()
			}
			return slices.ContainsFunc(strings.Fields(strings.Trim(fmt.Sprint(arg), "[]")), func(x string) bool { return x == "0" || x == "-0" })
		})
	case "Sum", "Max", "Min":
		return ts[0].Dims() == 4 && slices.Contains(args[1].([]int), 2)
	case "Reduce", "OptimizedReduce":
		return isScattered || ts[0].Dims() == 4
	case "SoftMax", "LogSoftMax":
		text := fmt.Sprint(ts[0].Data())
		return isScattered || strings.Contains(text, "NaN") || strings.Contains(text, "Inf")
	case "SelectByIndices":
		return isScattered || args[2] != 0 || !o.Safe()
	case "SelectByIndicesB":
		return isScattered || args[3] != 0 || ts[0].Dims() == 1 || ts[0].Dtype() == tensor.Bool
	case "SoftMaxB", "LogSoftMaxB", "Argmax", "Argmin":
		return isScattered
	case "Repeat", "RepeatReuse":
		return isScattered || ts[0].Shape().IsRowVec()
	case "MatMul", "MatVecMul", "Dot":
		return slices.ContainsFunc(ts, hasGaps) || isColumnMajor || hasTarget || isScattered && max(ts[0].Dims(), ts[1].Dims()) > 2
	}
	return false
}

// compare makes one call on both engines, and reports whether it compared their results.
func compare(t *testing.T, ours tensor.Engine, name string, build func(tracked bool) (*maker, []any)) bool {
	stock, args := build(false)
	require.NotNil(t, args, "no case for this method")
	want, wantErr := call(tensor.StdEng{}, name, args)
	m, args := build(true)
	isWrong, gaps := mayBeWrongOnStock(name, args), slices.ContainsFunc(tensorsIn(args), hasGaps)
	require.NoError(t, tidy.Do(func(*tidy.Scope) error {
		got, err := call(ours, name, args)
		if wantErr != nil {
			return nil // ours may succeed where stock fails on a valid call
		}
		if isWrong && err != nil {
			return nil
		}
		about := []any{m.dt, m.shape, args[1:]} // only a failure formats it
		require.NoError(t, err, about)
		if !isWrong {
			require.Equal(t, describe(want, stock.made, gaps), describe(got, m.made, gaps), about)
		}
		for _, r := range got {
			d, ok := r.(*tensor.Dense)
			if !ok || d.IsView() || slices.Contains(m.made, d) {
				continue
			}
			require.True(t, engine.Owned(d).Live(), "the result is not a tracked buffer: %v", about)
			require.Same(t, ours, d.Engine(), about)
			defer pages.Poison(d.Raw)
		}
		return nil
	}))
	return wantErr == nil && !isWrong
}

func TestEveryOperationRefusesADisposedOperand(t *testing.T) {
	ours := tidy.New(tensor.Of(tensor.Bool)).Engine()
	for _, name := range operations() {
		for position := 0; ; position++ {
			m := &maker{Rand: rand.New(rand.NewPCG(1, 0)), dt: tensor.Float64, shape: tensor.Shape{3}, tracked: true}
			args := m.arguments(name, reflect.ValueOf(ours).MethodByName(name).Type())
			if position == len(args) {
				break
			}
			if d, ok := args[position].(*tensor.Dense); ok {
				dead := d.Clone().(*tensor.Dense)
				tidy.Dispose(dead)
				args[position] = dead
				_, err := call(ours, name, args)
				require.ErrorIs(t, err, tidy.ErrDisposed, "%s, argument %d", name, position)
			}
		}
	}
}

func TestEveryOperationReportsALimitAsAnError(t *testing.T) {
	ours := tidy.New(tensor.Of(tensor.Bool)).Engine()
	refused := 0
	for _, name := range operations() {
		for seed := range uint64(20) {
			m := &maker{Rand: rand.New(rand.NewPCG(seed, 0)), dt: dtypes[seed%3], shape: tensor.Shape{2, 3}, tracked: true}
			args := m.arguments(name, reflect.ValueOf(ours).MethodByName(name).Type())
			require.NoError(t, tidy.Do(func(*tidy.Scope) error {
				_, err := call(ours, name, args)
				if errors.Is(err, tidy.ErrOutOfMemory) {
					refused++
				} else {
					require.NotContains(t, fmt.Sprint(err), "out of memory", name)
				}
				return nil
			}, tidy.Limit(0)))
		}
	}
	require.Greater(t, refused, 400)
}

func TestCommonResultsMakeNoHeapGarbage(t *testing.T) {
	if testkit.Race {
		t.Skip("the detector moves variables to the heap")
	}
	a := tidy.Track(tensor.Ones(tensor.Float32, 256, 256))
	rows := tensor.New(tensor.WithBacking(make([]int, 256)))
	for name, op := range map[string]func() (tensor.Tensor, error){
		"Add":        func() (tensor.Tensor, error) { return tensor.Add(a, a) },
		"Div":        func() (tensor.Tensor, error) { return tensor.Div(a, a) },
		"Tanh":       func() (tensor.Tensor, error) { return tensor.Tanh(a) },
		"Gt":         func() (tensor.Tensor, error) { return tensor.Gt(a, a) },
		"MaxBetween": func() (tensor.Tensor, error) { return tensor.MaxBetween(a, a) },
		"SoftMax":    func() (tensor.Tensor, error) { return tensor.SoftMax(a, 1) },
		"Concat":     func() (tensor.Tensor, error) { return tensor.Concat(1, a, a) },
		"Stack":      func() (tensor.Tensor, error) { return tensor.Stack(1, a, a) },
		"Repeat":     func() (tensor.Tensor, error) { return tensor.Repeat(a, 1, 2) },
		"ByIndices":  func() (tensor.Tensor, error) { return tensor.ByIndices(a, rows, 0) },
		"Transpose":  func() (tensor.Tensor, error) { return tensor.Transpose(a) },
		"MatMul":     func() (tensor.Tensor, error) { return tensor.MatMul(a, a) },
		"Clone":      func() (tensor.Tensor, error) { return a.Clone().(tensor.Tensor), nil },
	} {
		var before, after runtime.MemStats
		least := uint64(math.MaxUint64)
		for range 50 { // each thread that joins in takes its scratch once
			runtime.ReadMemStats(&before)
			disposed := tracker.Memory().Disposed
			require.NoError(t, tidy.Do(func(*tidy.Scope) error { _, err := op(); return err }))
			require.Equal(t, disposed+1, tracker.Memory().Disposed, name)
			runtime.ReadMemStats(&after)
			if least = min(least, after.TotalAlloc-before.TotalAlloc); least < 32<<10 {
				break
			}
		}
		require.Less(t, least, uint64(32<<10), name)
	}
}
