package graph

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/safetensors"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

// Save writes all that training needs in order to go on with the same bits: the model's weights, the
// solver's state, the norms' running statistics, the targets of gorgonia.Set, gradients that no step has used,
// and the position of the random stream. With a nil solver it writes the weights and statistics alone.
//
// The file is safetensors, with each weight under its node's name. model must be in the order in
// which [Step] is given it. A failure or a crash leaves an older file at path whole, and a read-only
// one is refused. Tensors are streamed, from a GPU too, so it needs little memory.
func (m *Machine) Save(path string, s G.Solver, model G.Nodes) error {
	return m.withCheckpoint("Save", path, s, model, func(c *checkpoint) error {
		h := safetensors.Header{Metadata: map[string]string{formatKey: strconv.Itoa(formatVersion)}}
		if c.solver != nil {
			h.Metadata[solverKey], h.Metadata[progressKey] = c.solver.Name(), strconv.FormatFloat(c.solver.Progress(), 'g', -1, 64)
			h.Metadata[seedKey], h.Metadata[runsKey] = strconv.FormatUint(m.run.stream.seed, 10), strconv.FormatUint(m.run.stream.runs, 10)
		}
		var e exporter
		items, err := e.choose(c.items, &h)
		if err != nil {
			return err
		}
		return replaceFile(path, func(w io.Writer) error {
			if err := h.Write(w); err != nil {
				return err
			}
			for _, it := range items {
				if err := e.each(it.now, func(part []byte) error { return writeElements(w, it.now.Dtype(), part) }); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// writeElements writes elements of the type dt, from memory, as a file has them.
func writeElements(w io.Writer, dt tensor.Dtype, raw []byte) error {
	if dt != tensor.Int {
		_, err := w.Write(raw)
		return err
	}
	var wide [8]byte
	for _, n := range kernel.Elements[int](raw) {
		binary.LittleEndian.PutUint64(wide[:], uint64(n))
		if _, err := w.Write(wide[:]); err != nil {
			return err
		}
	}
	return nil
}

// exporter goes through the bytes of values.
type exporter struct{ buffer []byte }

// partBytes is the most that an exporter copies at a time.
const partBytes = 1 << 20

var errNotZero = errors.New("not zero")

// choose lists the items that are worth saving. Wider elements come first, so that all are aligned.
func (e *exporter) choose(all []item, h *safetensors.Header) (items []item, err error) {
	for _, it := range all {
		isInModel := it.role == asValue && it.node != nil && !it.isTarget
		if it.now == nil && !isInModel {
			continue
		}
		if err = isStorable(it.now); err == nil && it.role == asGradient {
			if err = e.each(it.now, areZeros); err == nil {
				continue
			}
		}
		if err != nil && !errors.Is(err, errNotZero) {
			return nil, fmt.Errorf("%q: %w", it.name, err)
		}
		if f := formOf(it); it.now.Dtype() != f.Dtype || !ir.Congruent(it.now.Shape(), f.Shape) { // Load would refuse the file
			return nil, fmt.Errorf("%q is a %v of shape %v, and its weight a %v of shape %v: list the weights in the order that graph.Step is given",
				it.name, it.now.Dtype(), it.now.Shape(), f.Dtype, tensor.Shape(f.Shape))
		}
		items = append(items, it)
	}
	slices.SortStableFunc(items, func(a, b item) int { return storedWidth(b.now.Dtype()) - storedWidth(a.now.Dtype()) })
	for _, it := range items {
		if err := h.Add(it.name, dtypeNames[it.now.Dtype()], it.now.Shape(), storedBytes(it.now.Dtype(), it.now.Shape())); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func areZeros(part []byte) error {
	if slices.ContainsFunc(part, func(b byte) bool { return b != 0 }) {
		return errNotZero
	}
	return nil
}

// each gives visit v's elements in row-major order, a part at a time.
func (e *exporter) each(v G.Value, visit func(part []byte) error) error {
	a, size := offload.ArrayOf(v), ir.Size(v.Shape())*int(v.Dtype().Size())
	if size == 0 {
		return nil
	}
	if d, isDense := v.(*tensor.Dense); a == nil && (!isDense || engine.Plain(d)) {
		return visit(bridge.Bytes(v)[:size])
	}
	if e.buffer == nil {
		e.buffer = make([]byte, partBytes)
	}
	if a == nil {
		return e.eachStrided(bridge.Bytes(v), bridge.LayoutOf(v).View, int(v.Dtype().Size()), visit)
	}
	for at := 0; at < size; at += partBytes {
		part := e.buffer[:min(partBytes, size-at)]
		if err := a.Read(part, at); err != nil {
			return err
		}
		if err := visit(part); err != nil {
			return err
		}
	}
	return nil
}

// eachStrided halves a view along its first long axis until it fits the buffer.
func (e *exporter) eachStrided(data []byte, v ir.View, width int, visit func([]byte) error) error {
	if size := v.Size() * width; size <= len(e.buffer) {
		kernel.Copy(width, e.buffer, ir.Whole(0, v.Shape), data, v)
		return visit(e.buffer[:size])
	}
	axis := slices.IndexFunc(v.Shape, func(length int) bool { return length > 1 })
	half := v.Shape[axis] / 2
	if err := e.eachStrided(data, v.Slice(axis, 0, half, 1), width, visit); err != nil {
		return err
	}
	return e.eachStrided(data, v.Slice(axis, half, v.Shape[axis]-half, 1), width, visit)
}
