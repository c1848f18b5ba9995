package stores

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"gonum.org/v1/gonum/mat"
	"gorgonia.org/tensor"
	"gorgonia.org/tensor/native"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/inspect"
)

type model struct {
	w, cache tensor.Tensor
	data     []float32
	byName   map[string]tensor.Tensor
	hidden   tensor.Tensor `tidy:"-"`
}

var global tensor.Tensor

func fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

func places(x *tensor.Dense, m *model, byStep map[int]tensor.Tensor, list []tensor.Tensor, p *tensor.Tensor, ch chan tensor.Tensor) {
	var out tensor.Tensor
	var shared sync.Map
	var latest atomic.Pointer[tensor.Dense]
	_ = tidy.Do(func(*tidy.Scope) error {
		y, err := tensor.Add(x, x)
		out = y                            // want `^a tensor outlives its scope in the captured variable out: return it, Keep it, or copy its numbers$`
		m.cache = y                        // want `in the field cache`
		global = y                         // want `in the global global`
		byStep[1] = y                      // want `in a map`
		list[0] = y                        // want `in an element`
		*p = y                             // want `in a variable`
		ch <- y                            // want `a tensor is sent on a channel.*: Keep it first`
		shared.Store("y", y)               // want `in a container`
		latest.Store(fresh())              // want `in a container`
		copy(list[1:], []tensor.Tensor{y}) // want `in a slice`
		select {
		case ch <- fresh(): // want `sent on a channel`
		default:
		}
		return err
	})
	fmt.Println(out) // reported once, at the store
}

func views(x *tensor.Dense, out []any, fn *func() float32) {
	_ = tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		data := t.Float32s()
		out[0] = data                                      // want `a view or data slice outlives`
		out[1] = t.Data()                                  // want `a view or data slice`
		out[2] = t.Data().([]float32)[1:]                  // want `a view or data slice`
		out[3] = &data[1]                                  // want `a view or data slice`
		out[4], _ = t.Slice(tensor.S(0, 2))                // want `a view or data slice`
		out[5], _ = tensor.Narrow(t, 0, 0, 1)              // want `a view or data slice`
		out[6] = t.ShallowClone()                          // want `a view or data slice`
		out[7] = tensor.New(tensor.WithBacking(data))      // want `a view or data slice`
		out[8], _ = native.VectorF32(t)                    // want `a view or data slice`
		out[9] = mat.NewVecDense(4, t.Float64s())          // want `a view or data slice`
		out[10] = slices.Collect(slices.Chunk(data, 2))    // want `a view or data slice`
		out[11] = unsafe.Slice(&data[0], 2)                // want `a view or data slice`
		out[12] = (*[2]float32)(data)                      // want `a view or data slice`
		out[13] = t.Clone()                                // want `a tensor`
		out[14] = t.Materialize()                          // want `a tensor`
		out[15] = x.Clone()                                // want `a tensor`
		out[16], _ = tensor.Add(t, x, tensor.UseUnsafe())  // want `a tensor`
		out[17], _ = tensor.Add(x, x, tensor.WithReuse(t)) // want `a tensor`
		out[18] = model{data: data}                        // want `a view or data slice`
		out[19] = slices.Clone([]*tensor.Dense{t})         // want `a tensor`
		*fn = func() float32 { return data[0] }            // want `a view or data slice`
		return nil
	})
}

func copies(x *tensor.Dense, out []any, dst []float32, failure *error) {
	_ = tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		data := t.Float32s()
		out[0] = slices.Clone(data)
		out[1] = append([]float32(nil), data...)
		out[2] = append(data[:0:0], data...)
		dst = append(dst, data...)
		copy(dst, data)
		out[3] = t.ScalarValue()
		out[4], _ = t.At(0)
		out[5] = t.Shape()
		out[6] = data[0]
		out[7] = fmt.Sprint(t)
		out[8] = t.Data().(float32)
		out[9] = [2]float32(data)
		out[10] = tensor.New(tensor.WithBacking(slices.Clone(data)))
		out[11] = tidy.New(tensor.WithBacking(dst))
		out[12] = t.Dtype()
		out[13], _ = t.GobEncode()
		out[14] = slices.Concat(data, data)
		sum, err := t.Sum()
		out[15] = sum.Data()
		*failure = err
		_, *failure = tensor.Add(t, t)
		return tensor.Copy(x, t)
	})
}

func fromOutside(x *tensor.Dense, m *model, out []any) {
	plain, tracked := tensor.Ones(tensor.Float32, 4), tidy.Track(tensor.Ones(tensor.Float32, 4))
	earlier := fresh()
	_ = tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		out[0], out[1], out[2] = x, m.w, earlier
		out[3], _ = x.Slice(tensor.S(0))
		out[4], _ = x.Narrow(0, 0, 1)
		out[5] = x.ShallowClone()
		out[6] = x.Float32s()
		out[7], _ = tensor.Add(x, t, tensor.UseUnsafe())
		out[8], _ = tensor.Add(t, t, tensor.WithReuse(x))
		out[9], _ = t.Mul(t, tensor.WithIncr(x))
		out[10] = tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(4))
		out[11], _ = tensor.Add(plain, t)
		out[12] = plain.Clone()
		out[13], _ = tensor.Add(tracked, t) // want `a tensor`
		return nil
	})
}

func lists(x tensor.Tensor) (all []tensor.Tensor, rows [][]float32) {
	_ = tidy.Do(func(*tidy.Scope) error {
		for range 3 {
			all = append(all, fresh()) // want `in the captured variable all`
			all = append(all, x)
			rows = append(rows, slices.Clone(fresh().Float32s()))
		}
		return nil
	})
	return all, rows
}

func containers(m *model, out *[]tensor.Tensor, other **model) {
	_ = tidy.Do(func(*tidy.Scope) error {
		var local []tensor.Tensor
		local = append(local, fresh())
		*out = local // want `in a variable`

		made := &model{cache: fresh()}
		*other = made // want `in a variable`

		if m.byName == nil {
			m.byName = map[string]tensor.Tensor{}
		}
		m.byName["t"] = fresh() // want `in a map`

		private := map[int]*model{1: {cache: fresh()}}
		fmt.Println(private)
		return nil
	})
}

func onlyOneField(out *tensor.Tensor, x tensor.Tensor) {
	_ = tidy.Do(func(*tidy.Scope) error {
		pair := model{w: x, cache: fresh()}
		same := pair
		*out = same.w
		return nil
	})
}

func (m *model) kept(x tensor.Tensor) error {
	var a, b tensor.Tensor
	var list []tensor.Tensor
	return tidy.Do(func(*tidy.Scope) (err error) {
		a = tidy.Keep(fresh())
		if b, err = tensor.Add(x, a); err != nil {
			return err
		}
		if m.cache, err = tensor.Add(x, b); err != nil {
			return fmt.Errorf("cache: %w", err)
		}
		tidy.Keep(b)
		tidy.Keep(m)
		t := fresh()
		m.data = t.Float32s()
		tidy.Keep(t)
		for range 3 {
			list = append(list, fresh())
		}
		for _, t := range list {
			tidy.Keep(t)
		}
		return nil
	})
}

func (m *model) keptOnOnePath(sometimes bool) error {
	return tidy.Do(func(*tidy.Scope) error {
		m.cache = fresh() // want `in the field cache`
		if sometimes {
			tidy.Keep(m.cache)
		}
		return nil
	})
}

func (m *model) keptUnlessItFails(x tensor.Tensor) error {
	return tidy.Do(func(*tidy.Scope) (err error) {
		if m.cache, err = tensor.Neg(x); err == nil {
			tidy.Keep(m.cache)
		}
		return err
	})
}

func (m *model) storedOnFailure(check func(tensor.Tensor) error) error {
	return tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		if err := check(t); err != nil {
			m.cache = t // want `in the field cache`
			return err
		}
		return nil
	})
}

func (m *model) inTheResult(x tensor.Tensor) {
	_, _ = tidy.Tidy(func(*tidy.Scope) (*model, error) {
		m.cache = fresh()
		m.hidden = fresh() // want `in the field hidden`
		return m, nil
	})
	_, _ = tidy.Tidy(func(*tidy.Scope) (t tensor.Tensor, err error) {
		if m.cache, err = tensor.Neg(x); err != nil {
			return nil, err
		}
		m.data = m.cache.Data().([]float32)
		return m.cache, nil
	})
	_, _ = tidy.Tidy(func(*tidy.Scope) (model, error) {
		t := fresh()
		global = t
		m.cache = fresh() // want `in the field cache`
		return model{data: t.Float32s()}, nil
	})
	_, _ = tidy.Tidy(func(*tidy.Scope) (func(), error) {
		global = fresh()
		return func() {}, nil
	})
}

func (m *model) undone(x tensor.Tensor) error {
	return tidy.Do(func(s *tidy.Scope) error {
		m.cache = fresh()
		defer func() { m.cache = nil }()
		m.data = fresh().Float32s()
		s.Defer(func() error { m.data = nil; return nil })
		m.byName["t"] = fresh()
		delete(m.byName, "t")
		m.w = fresh()
		m.w = x
		global = fresh()
		tidy.Dispose(global)
		return nil
	})
}

func nested(x tensor.Tensor) (out tensor.Tensor) {
	_ = tidy.Do(func(*tidy.Scope) error {
		var middle tensor.Tensor
		mine := fresh()
		inner, err := tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) {
			middle = mine
			middle = fresh() // want `in the captured variable middle`
			return tensor.Neg(x)
		})
		fmt.Println(middle, inner, mine)
		out = inner // want `in the captured variable out`
		return err
	})
	return out
}

func resultOfAScope(m *model) {
	m.cache, _ = tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) { return fresh(), nil })
	fmt.Println(m.cache)
}

func owned(batches chan *tensor.Dense, m *model) error {
	return tidy.Do(func(s *tidy.Scope) error {
		m.w = <-batches
		x := <-batches
		s.Own(x)
		m.cache = x // want `in the field cache`
		return nil
	})
}

func profiled(d *cuda.Device, m *model) {
	_, _, _ = inspect.Profile(func(*tidy.Scope) (int, error) {
		m.w, _ = d.Upload(tensor.Ones(tensor.Float32, 2)) // want `in the field w`
		m.cache, _ = cuda.Download(m.w)                   // want `in the field cache`
		return 0, nil
	})
}

func (m *model) keptByADeferredCall(step func() error) error {
	return tidy.Do(func(*tidy.Scope) (err error) {
		defer func() {
			if err == nil {
				tidy.Keep(m)
			}
		}()
		m.cache = fresh()
		return step()
	})
}

func storedAfterAnErrorIsLogged(m *model, step func() error) error {
	return tidy.Do(func(*tidy.Scope) error {
		m.cache = fresh() // want `in the field cache`
		if err := step(); err != nil {
			fmt.Println(err)
		}
		return nil
	})
}

func cachedOnce(once *sync.Once, x tensor.Tensor) error {
	return tidy.Do(func(*tidy.Scope) error {
		once.Do(func() { global, _ = tensor.Neg(x) }) // want `in the global global`
		return nil
	})
}

func eachStep(x tensor.Tensor) (best tensor.Tensor, losses []float32) {
	h := x
	for range 3 {
		h, _ = tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) {
			best = h
			next, err := tensor.Neg(h)
			losses = append(losses, next.Data().([]float32)...)
			return next, err
		})
	}
	return best, losses
}

func keyOfAMap(seen map[tensor.Tensor]bool) error {
	return tidy.Do(func(*tidy.Scope) error {
		seen[fresh()] = true // want `in a map`
		return nil
	})
}

func mapIsCopied(to map[string]tensor.Tensor) error {
	return tidy.Do(func(*tidy.Scope) error {
		maps.Copy(to, map[string]tensor.Tensor{"t": fresh()}) // want `in a container`
		return nil
	})
}

func notShared(m *model, out []any, activate func(tensor.Tensor, ...tensor.FuncOpt) (tensor.Tensor, error)) error {
	return tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		data := t.Float32s()
		out[0] = append(data[:2:2], 1)
		out[1] = append(slices.Clip(data), 1)
		out[2] = append(data[:2], 1) // want `a view or data slice`
		out[3], _ = activate(m.w, tensor.UseUnsafe())
		out[4], _ = activate(t, tensor.WithReuse(m.w))
		out[5], _ = activate(t, tensor.UseUnsafe()) // want `a tensor`
		out[6], _ = tensor.ToMat64(t)
		out[7], _ = tensor.ToMat64(t, tensor.UseUnsafe()) // want `a view or data slice`
		decoded := new(tensor.Dense)
		err := decoded.GobDecode(nil)
		out[8], _ = tensor.Neg(decoded)
		out[9], _ = tensor.Neg(tidy.Track(decoded)) // want `a tensor`
		return err
	})
}
