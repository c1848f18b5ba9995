package graph

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/safetensors"
	"github.com/tensortidy/tensortidy/tidy/graph/internal/lower"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

// Save writes all that training needs in order to go on with the same bits: the model's weights, the
// solver's state, the norms' running statistics, the targets of gorgonia.Set, gradients that no step has used,
// and the position of the random stream. With a nil solver it writes the weights and statistics alone.
//
// The file is safetensors, with each weight under its node's name. model must be in the order in
// which [Step] is given it. A failure or a crash leaves an older file at path whole. Tensors are streamed,
// from a GPU too, so it needs little memory.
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
				if err := e.each(it.now, func(part []byte) error { _, err := w.Write(part); return err }); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// exporter goes through the bytes of values.
type exporter struct{ buffer []byte }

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
		if f := formOf(it); it.now.Dtype() != f.Dtype || !lower.Congruent(it.now.Shape(), f.Shape) { // Load would refuse the file
			return nil, fmt.Errorf("%q is a %v of shape %v, and its weight a %v of shape %v: list the weights in the order that graph.Step is given",
				it.name, it.now.Dtype(), it.now.Shape(), f.Dtype, tensor.Shape(f.Shape))
		}
		items = append(items, it)
	}
	slices.SortStableFunc(items, func(a, b item) int { return int(b.now.Dtype().Size()) - int(a.now.Dtype().Size()) })
	for _, it := range items {
		if err := h.Add(it.name, dtypeNames[it.now.Dtype()], it.now.Shape(), bytesIn(it.now.Dtype(), it.now.Shape())); err != nil {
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

func bytesIn(dt tensor.Dtype, shape []int) int64 { return int64(ir.Size(shape)) * int64(dt.Size()) }

// each gives visit v's elements in row-major order, a part at a time.
func (e *exporter) each(v G.Value, visit func(part []byte) error) error {
	const partBytes = 1 << 20
	a, size := offload.ArrayOf(v), int(bytesIn(v.Dtype(), v.Shape()))
	if d, isDense := v.(*tensor.Dense); a == nil && (!isDense || engine.Plain(d)) {
		return visit(lower.Bytes(v)[:size])
	}
	if e.buffer == nil {
		e.buffer = make([]byte, partBytes)
	}
	if a == nil {
		return e.eachStrided(lower.Bytes(v), lower.LayoutOf(v).View, int(v.Dtype().Size()), visit)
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

// replaceFile writes a new file beside the old, and renames it once it is on the disk.
func replaceFile(path string, write func(io.Writer) error) (err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, statErr := os.Stat(path)
	if statErr == nil && !old.Mode().IsRegular() {
		return errors.New("it is not a plain file")
	}
	f, err := os.OpenFile(fmt.Sprintf("%s.%08x.partial", path, rand.Uint32()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(f.Name())
		}
	}()
	if statErr == nil {
		_ = f.Chmod(old.Mode().Perm()) // not every file system has modes
	}
	w := bufio.NewWriter(f)
	if err = write(w); err == nil {
		err = errors.Join(w.Flush(), f.Sync())
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err = os.Rename(f.Name(), path); err != nil {
		return err
	}
	if folder, err := os.Open(filepath.Dir(path)); err == nil { // so that the new name outlasts a loss of power, where the system can
		_, _ = folder.Sync(), folder.Close()
	}
	return nil
}
