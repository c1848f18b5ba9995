package tidy

import (
	"fmt"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// Freed is what [FreeKeys], [FreeValues] or [FreeVars] did.
type Freed struct {
	Names   []string // the keys that were deleted
	Missing []string // what was not found: keys, or "#i" for the argument at index i
	Buffers int      // disposed; views and untracked tensors are only dropped
	Bytes   int64    // their size
	Cleanup gc.Report
}

// FreeKeys deletes the keys from m, disposes their values as [Dispose] does, and
// calls gc.Clean, whose error it returns. A tensor that another entry of m still
// reaches is not disposed. If those reach a function, a channel or a struct with a
// lock, any of which may hide one, the values are left to the collector instead.
func FreeKeys[T any](m map[string]T, keys ...string) (Freed, error) {
	var f Freed
	var dropped []T
	for _, key := range keys {
		if v, ok := m[key]; ok {
			dropped, f.Names = append(dropped, v), append(f.Names, key)
			delete(m, key)
		} else if !slices.Contains(f.Names, key) {
			f.Missing = append(f.Missing, key)
		}
	}
	f.dispose(dropped, m)
	clear(dropped)
	return f.clean()
}

// FreeValues is [FreeKeys] for every entry of m that holds one of the values.
func FreeValues[T comparable](m map[string]T, values ...T) (Freed, error) {
	var keys, missing []string
	for i, want := range values {
		before := len(keys)
		for key, v := range m {
			if reflect.ValueOf(&v).Elem().Comparable() && v == want {
				keys = append(keys, key)
			}
		}
		if len(keys) == before {
			missing = append(missing, fmt.Sprintf("#%d", i))
		}
	}
	slices.Sort(keys)
	f, err := FreeKeys(m, keys...)
	f.Missing = missing
	return f, err
}

// FreeVars sets the variables to their zero value, disposes what they held as
// [Dispose] does, and calls gc.Clean, whose error it returns.
func FreeVars[T any](vars ...*T) (Freed, error) {
	var f Freed
	var zero T
	for i, p := range vars {
		if p == nil || reflect.ValueOf(p).Elem().IsZero() {
			f.Missing = append(f.Missing, fmt.Sprintf("#%d", i))
			continue
		}
		f.dispose(*p, nil)
		*p = zero
	}
	return f.clean()
}

func (f *Freed) dispose(dropped, remaining any) {
	reached, complete := tracker.Reach(remaining)
	inUse := map[tracker.Buffer]bool{}
	for _, b := range reached {
		inUse[b] = true
	}
	eachTensor(dropped, nil, func(t tensor.Tensor) {
		switch b := engine.Owned(t); {
		case !b.Live() || inUse[b]:
		case !complete:
			b.Keep()
		default:
			f.Buffers++
			f.Bytes += int64(t.MemSize())
			dispose(t)
		}
	})
}

func (f *Freed) clean() (Freed, error) {
	var err error
	f.Cleanup, err = gc.Clean()
	return *f, err
}
