package odd

import (
	"fmt"
	"maps"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

var global any

func fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

var atStartUp = func() error {
	return tidy.Do(func(*tidy.Scope) error {
		global = fresh() // want `in the global global`
		return nil
	})
}()

func init() {
	defer tidy.Open().Close()
	global = fresh() // want `in the global global`
}

func init() {
	tidy.Open() // want `not closed`
}

func _() {}

func _() { defer tidy.Open().Close() }

type box[T any] struct{ held T }

func (b *box[T]) put(v T) { b.held = v }

func apply[T, U any](v T, fn func(T) U) U { return fn(v) }

func first[M ~map[K]V, K comparable, V any](m M) (v V) {
	for _, v = range m {
		break
	}
	return v
}

func text[S ~string | ~[]byte](s S) (S, byte, []byte) { return s[1:], s[0], append([]byte(nil), s...) }

func generic[T tensor.Tensor](x T, b *box[[]float32], other *box[tensor.Tensor]) error {
	return tidy.Do(func(*tidy.Scope) error {
		b.put(apply(fresh(), (*tensor.Dense).Float32s))   // want `since put stores it in the field held`
		global = first(map[int]*tensor.Dense{1: fresh()}) // want `in the global global`
		other.put(x)
		_, _, _ = text("a")
		return nil
	})
}

func methodValues(out []any) error {
	return tidy.Do(func(s *tidy.Scope) error {
		var t tensor.Tensor = fresh()
		data, sweep, keep := t.Data, s.Sweep, tidy.Keep[tensor.Tensor]
		out[0] = data() // want `a view or data slice`
		out[1] = keep(fresh())
		dispose := tidy.Dispose
		gone := fresh()
		dispose(gone)
		fmt.Println(gone) // want `after the Dispose`
		sweep(t)
		return tensor.Tensor.Memset(t, 1)
	})
}

type tree struct {
	left, right *tree
	value       tensor.Tensor
}

func (t *tree) fill() {
	if t != nil {
		t.left.fill()
		t.value = fresh()
		t.right.fill()
	}
}

func even(n int, t tensor.Tensor) tensor.Tensor {
	if n == 0 {
		return t
	}
	return odd(n-1, t)
}

func odd(n int, t tensor.Tensor) tensor.Tensor { return even(n-1, t) }

func recursive(t *tree) error {
	return tidy.Do(func(*tidy.Scope) error {
		t.fill()                  // want `since fill stores it`
		global = even(4, fresh()) // want `in the global global`
		var again func(int)
		again = func(n int) { again(n - 1) }
		again(1)
		return recursive(t.left)
	})
}

func growing(t *tree, n int) error {
	return tidy.Do(func(*tidy.Scope) error {
		var nested any = fresh()
		var list *tree
		fn := func() {}
		for ; t != nil; t = t.left {
			if n > 0 {
				t = t.right
			}
			nested, list = box[any]{nested}, &tree{left: list}
			inner := fn
			fn = func() { inner() }
		}
		fn()
		fmt.Println(nested, list)
		return nil
	})
}

type embedding struct {
	*tensor.Dense
	fmt.Stringer
}

type loop []loop

type selfPointer *selfPointer

func unusual(e embedding, l loop, p selfPointer, ch chan func(), fn func(*tidy.Scope) error) (err error) {
	defer func() { _ = recover() }()
	_ = tidy.Do(nil)
	_ = tidy.Do(fn)
	defer tidy.Do(fn)
	go tidy.Dispose()
	defer close(ch)
	defer copy(l, l)
	tidy.Dispose(nil, *p, l[0][0], e)
	for range slices.Values(l) {
		defer tidy.Open().Close()
		for range maps.Keys(map[int]int{}) {
			goto done
		}
	}
	bodiless(fresh())
done:
	return tidy.Do(func(*tidy.Scope) error {
		switch v := any(embedding{Dense: fresh()}).(type) {
		case embedding:
			global = v.Float32s() // want `a view or data slice`
		case nil:
			panic(v)
		case error:
			select {}
		}
		return nil
	})
}

func bodiless(*tensor.Dense)

type cube struct {
	up, down, left, right, front, back *cube
	value                              tensor.Tensor
}

func searched(c *cube) {
	defer tidy.Open().Close()
	for queue := []*cube{c}; len(queue) > 0; {
		c, queue = queue[0], queue[1:]
		queue = append(queue, c.up, c.down, c.left, c.right, c.front, c.back)
		fmt.Println(c.value)
	}
	global = fresh() // want `in the global global`
}

func last[T any](s []T) T { return s[len(s)-1] }

func clone[T any](s []T) []T { return append([]T(nil), s...) }

func fill[T any](s []T, v T) {
	for i := range s {
		s[i] = v
	}
}

func genericReads() {
	s := tidy.Open()
	a, b, c := fresh().Float32s(), fresh().Float32s(), fresh().Float32s()
	global = []any{last(a), clone(b)}
	s.Close()
	last(a)    // want `used in last after the Close`
	clone(b)   // want `used in clone after the Close`
	fill(c, 1) // want `used in fill after the Close`
}
