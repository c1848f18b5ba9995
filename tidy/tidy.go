package tidy

import "errors"

// Tidy calls fn in a new scope. The buffers that fn's result or error reaches
// move to the enclosing scope, or become unscoped if there is none. The scope's
// other buffers are disposed, whether fn returns, panics or calls Goexit. If the result
// reaches a function, a channel or a struct with a lock, any of which may hide a tensor,
// they are left to the collector instead.
//
// A panic goes on unchanged, except that a refused allocation and a fault in a
// [Checked] buffer are returned as errors.
func Tidy[T any](fn func(*Scope) (T, error), opts ...Option) (result T, err error) {
	if fn == nil {
		return result, errors.New("tidy: Tidy of a nil function")
	}
	s, err := enter(opts)
	if err != nil {
		return result, err
	}
	defer s.core.Unwind(&err)
	result, err = fn(s)
	if s.core.Idle() {
		return result, join(err, s.core.Exit())
	}
	return result, join(err, s.core.Exit(result, err))
}

// Do is [Tidy] for a function with no result.
func Do(fn func(*Scope) error, opts ...Option) (err error) {
	if fn == nil {
		return errors.New("tidy: Do of a nil function")
	}
	s, err := enter(opts)
	if err != nil {
		return err
	}
	defer s.core.Unwind(&err)
	err = fn(s)
	return join(err, s.core.Exit(err))
}

func enter(opts []Option) (*Scope, error) {
	s := new(Scope)
	if len(opts) == 0 {
		s.core.Enter(nil)
		return s, nil
	}
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	s.core.Enter(&c)
	return s, nil
}

// join returns fn's own error as it is, unless closing failed too.
func join(err, closeErr error) error {
	if closeErr == nil {
		return err
	}
	return errors.Join(err, closeErr)
}
