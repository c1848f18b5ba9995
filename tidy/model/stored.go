package model

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// An entry has a source for as long as it is what the file that Open read holds. Get and Save then read the file. A run reads:
//
//   - on the host, the mapped file, if the floats there are aligned, and narrow or of the weights' type;
//   - on a GPU, for narrow floats, a value that holds their bits as Uint16s;
//   - otherwise, a value in the weights' type.
//
// fetch makes those values. An entry loses its source when it is set or loaded, or a trainer is about to write to it.

func (w *store) isOpened() bool { return w.file.Archive != nil }

// narrowType returns the narrow type in which runs on a device read e, or else the zero Type.
func (e *entry) narrowType(gpu offload.GPU) ir.Type {
	if e.source != nil {
		if t, _ := e.source.FloatType(); t.IsNarrow() && (gpu != nil || e.source.IsAligned(t)) {
			return t
		}
	}
	return ir.Type{}
}

// isReadInPlace reports whether runs on a device read e in the mapped file.
func (e *entry) isReadInPlace(gpu offload.GPU) bool {
	if e.source == nil || gpu != nil {
		return false
	}
	t, _ := e.source.FloatType()
	return e.source.IsAligned(t) && (t.IsNarrow() || t == bridge.TypeOf(e.Dtype))
}

// heldBytes returns the size of e's value, which may be narrow.
func (e *entry) heldBytes() int64 {
	return sizeOf(bridge.Form{Dtype: e.value.Dtype(), Shape: e.Shape})
}

// formToFetch returns the form of the value that a run of s needs for its entry i, if that does not exist yet. The caller holds mu or writing.
func (s *shape) formToFetch(i int) (f bridge.Form, isNeeded bool) {
	e, gpu := s.entries[i], s.Graph.GPU
	if e.source == nil || !s.writes[i] && e.isReadInPlace(gpu) {
		return f, false
	}
	if f = e.Form; !s.writes[i] && e.narrowType(gpu).IsNarrow() {
		f.Dtype = tensor.Uint16
	}
	return f, e.value == nil || e.value.Dtype() != f.Dtype
}

// isFetched reports whether fetch has nothing to do.
func (w *store) isFetched(s *shape, mustBeResident bool) bool {
	if mustBeResident {
		w.writing.Lock()
		defer w.writing.Unlock()
	}
	w.mu.RLock()
	defer w.mu.RUnlock()
	for i, e := range s.entries {
		if _, isNeeded := s.formToFetch(i); isNeeded || e.source != nil && (s.writes[i] || mustBeResident && e.value == nil && !e.isResident) {
			return false
		}
	}
	return true
}

// isStale reports whether s reads an entry as narrow that is no longer so. The caller holds mu or writing.
func (s *shape) isStale() bool {
	return slices.ContainsFunc(s.narrow, func(e *entry) bool { return e.source == nil })
}

// fetch copies from the file what a run of s cannot read there. With mustBeResident, it
// also brings in every page of the rest, so that the process's RSS counts them from now on. The caller holds no lock of the weights.
func (w *store) fetch(s *shape, mustBeResident bool) error {
	if !w.isOpened() || w.isFetched(s, mustBeResident) {
		return nil
	}
	return w.changing(func() error {
		if s.Graph.GPU != w.gpu {
			return errMoved
		}
		for i, e := range s.entries {
			if err := w.fetchOne(s, i); err != nil {
				return fmt.Errorf("reading %q: %w", e.name, err)
			}
		}
		if mustBeResident {
			return w.makeResident(s)
		}
		return nil
	})
}

func (w *store) fetchOne(s *shape, i int) error {
	e := s.entries[i]
	if form, isNeeded := s.formToFetch(i); isNeeded {
		v, err := newTensor(purposeWeights, form, w.gpu)
		if err == nil {
			err = w.file.Read(e.name, v)
		}
		if err != nil {
			free(v)
			return err
		}
		e.free()
		e.value = v
	}
	if s.writes[i] {
		e.dropSource()
	}
	return nil
}

// dropSource says that e is no longer what the file holds. The caller holds writing and mu.
func (e *entry) dropSource() {
	e.releasePages()
	e.source, e.unreadable = nil, nil
}

// releasePages takes e's pages of the file out of the process's RSS, until a run next reads them. The caller holds writing.
func (e *entry) releasePages() {
	if e.isResident = false; e.source != nil {
		e.source.Release()
	}
}

// makeResident reads a byte of each page that s reads in place. The caller holds writing and mu.
func (w *store) makeResident(s *shape) error {
	err := w.readingFile(func() error {
		return recovering(func() error {
			for _, e := range s.entries {
				if e.isReadInPlace(w.gpu) && !e.isResident {
					if err := e.source.Touch(); err != nil {
						return err
					}
					e.isResident = true
				}
			}
			return nil
		})
	})
	for name, t := range w.file.Tensors { // the system brings in a page's neighbours too
		if e := w.entries[name]; e == nil || !e.isFixed || !e.isReadInPlace(w.gpu) {
			t.Release()
		}
	}
	return err
}

// readingFile calls fn, which may read the mapped file, and must recover from the panic of a fault. It then gives the cause of that.
func (w *store) readingFile(fn func() error) error {
	if err := w.file.Check(); err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	err := fn()
	if _, isFault := errors.AsType[runtime.Error](err); isFault {
		if cause := w.file.Check(); cause != nil {
			return fmt.Errorf("%w: %w", cause, err)
		}
	}
	return err
}

// memory returns where a run reads e. The caller holds mu or writing.
func (e *entry) memory(gpu offload.GPU) (backend.Memory, error) {
	switch {
	case e.isReadInPlace(gpu):
		bytes, err := e.source.Map()
		return backend.Memory{Bytes: bytes, IsMapped: true}, err
	case e.value == nil: // a Move has dropped it since fetch
		return backend.Memory{}, errMoved
	case gpu != nil:
		if err := bridge.Err(e.value); err != nil {
			return backend.Memory{}, fmt.Errorf("%q: %w", e.name, err)
		}
	}
	return bridge.MemoryOf(e.value), nil
}
