package checkpoint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// This file keeps Load from writing two different tensors to one place, where the later one would silently win.

// checkSharedGradients compares the file's gradients of weights that read theirs from one node.
func (l *loader) checkSharedGradients() error {
	firstReader := map[*G.Node]int{}
	for i, it := range l.items {
		if it.role != gradient || l.gradientNode(it.node) == nil {
			continue
		}
		first, isShared := firstReader[l.gradientNode(it.node)]
		if !isShared {
			firstReader[l.gradientNode(it.node)] = i
			continue
		}
		a, b := l.stagedBytes(first), l.stagedBytes(i)
		if bothZeros := checkZeros(a) == nil && checkZeros(b) == nil; !bothZeros && !bytes.Equal(a, b) {
			return fmt.Errorf("%q and %q differ in the file, and are one node here: give NewMachine the BindDualValues of the run that was saved", l.items[first].name, it.name)
		}
	}
	return nil
}

// stagedBytes returns what has been read for item i, or nil if the file lacks it.
func (l *loader) stagedBytes(i int) []byte {
	if l.staged[i] == nil {
		return nil
	}
	return bridge.Bytes(l.staged[i])
}

// overwrite is a write that Load is about to make to the memory of a current value.
type overwrite struct {
	name     string
	data     []byte // in row-major order; nil for zeros
	width    int
	view     ir.View // of its elements, from the address from on
	from, to uint64  // the addresses that it lies between
}

// checkSharedMemory compares the file's tensors where their nodes overlap: in one tensor, its transpose or slices of it.
func (l *loader) checkSharedMemory() error {
	byDevice := map[offload.GPU][]overwrite{}
	for i, it := range l.items {
		isFilled := l.staged[i] != nil && it.canBeOverwritten(l.staged[i])
		isZeroed := l.staged[i] == nil && it.role == gradient && it.current != nil
		if !isFilled && !isZeroed || isEmptyShape(it.current.Shape()) {
			continue
		}
		layout := bridge.LayoutOf(it.current)
		w := overwrite{name: it.name, data: l.stagedBytes(i), width: int(layout.Dtype.Size()), view: layout.View}
		if a := offload.ArrayOf(it.current); a != nil {
			w.from = a.Address()
		} else {
			w.from = uint64(reflect.ValueOf(bridge.Bytes(it.current)).Pointer())
		}
		w.to = w.from + uint64(w.view.Span()*w.width)
		byDevice[layout.GPU] = append(byDevice[layout.GPU], w)
	}
	for _, rest := range byDevice {
		slices.SortStableFunc(rest, func(a, b overwrite) int { return cmp.Compare(a.from, b.from) })
		for len(rest) > 0 {
			count, end := 1, rest[0].to
			for count < len(rest) && rest[count].from < end {
				end = max(end, rest[count].to)
				count++
			}
			if count > 1 {
				if err := checkOverlap(rest[:count], end); err != nil {
					return err
				}
			}
			rest = rest[count:]
		}
	}
	return nil
}

// checkOverlap returns an error if two of a group of overwrites, sorted by address, give one element different values.
// It makes them all in scratch memory, and checks that each is still intact. That allows for views that interleave
// and yet share no element, such as a matrix's columns.
func checkOverlap(group []overwrite, end uint64) error {
	start := group[0].from
	memory, e := make([]byte, end-start), exporter{make([]byte, min(partBytes, end-start))}
	write := func(w overwrite) {
		kernel.Copy(w.width, memory[w.from-start:], w.view, w.data, ir.Whole(0, w.view.Shape))
	}
	errChanged := errors.New("changed")
	isIntact := func(w overwrite) bool {
		return e.eachStrided(memory[w.from-start:], w.view, w.width, func(part []byte) error {
			if !bytes.HasPrefix(w.data, part) {
				return errChanged
			}
			w.data = w.data[len(part):]
			return nil
		}) == nil
	}
	for i, w := range group {
		if w.data == nil {
			group[i].data = make([]byte, w.view.Size()*w.width)
		}
		write(group[i])
	}
	for i, first := range group {
		if isIntact(first) {
			continue
		}
		write(first)
		for _, later := range group[i+1:] {
			write(later)
			if !isIntact(first) {
				return fmt.Errorf("%q and %q differ in the file, and share memory here: give each node a tensor of its own, or list only one of them", first.name, later.name)
			}
		}
	}
	return nil
}
