package graph

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/safetensors"
	"github.com/tensortidy/tensortidy/internal/shapes"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Load restores what [Machine.Save] wrote, into the tensors that the model's nodes hold, on the host or a
// GPU. The solver must be of the same kind. Its settings, such as the learning rate, stay as they are.
//
// With a nil solver it loads the weights and statistics alone, and passes over the rest of the file. That
// also reads one that another tool wrote. If there is no file, the error wraps fs.ErrNotExist.
// Nodes that share memory, as tied weights do, must have the same numbers in the file.
//
// After an error nothing has changed, so for a moment it holds a second copy of what it loads. Only a
// fault of a GPU can come too late for that, and then the values on it fail wherever they are used.
func (m *Machine) Load(path string, s G.Solver, model G.Nodes) error {
	return m.withCheckpoint("Load", path, s, model, func(c *checkpoint) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		} else if !info.Mode().IsRegular() {
			return errors.New("it is not a plain file")
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()      // it is only read
		if info, err = f.Stat(); err != nil { // a Save may have replaced it since
			return err
		}
		l := &loader{checkpoint: c, file: f}
		if l.Header, err = safetensors.Read(f, info.Size()); err != nil {
			return err
		}
		defer func() {
			for _, v := range l.made {
				bridge.Discard(v)
			}
		}()
		for _, stage := range []func() error{l.readMetadata, l.match, l.read, l.checkSharedGradients, l.checkSharedMemory, l.place, l.write} {
			if err := stage(); err != nil {
				return err
			}
		}
		if l.made = nil; c.solver != nil {
			m.run.stream = l.stream
		}
		l.bind(model)
		return nil
	})
}

// loader takes a file through stages, of which only the last two change anything.
type loader struct {
	*checkpoint
	*safetensors.Header
	file io.ReaderAt

	progress float64
	stream   stream

	staged, into []G.Value // by item: what the file has or nil, and where that goes
	made         []G.Value
}

func (l *loader) readMetadata() error {
	text, isOurs := l.Metadata[formatKey]
	if version, err := strconv.Atoi(text); isOurs && (err != nil || version < 1 || version > formatVersion) {
		return fmt.Errorf("its format is version %.20q, and this release reads up to %d: upgrade tensortidy", text, formatVersion)
	}
	if l.solver == nil {
		return nil
	}
	switch kind := l.Metadata[solverKey]; {
	case kind == "" || !isOurs:
		return errors.New("it has no solver's state: give Load a nil solver, for the weights alone")
	case kind != l.solver.Name():
		return fmt.Errorf("it has the state of the solver %.40q, not of %s: give Load one of that kind, or nil for the weights alone", kind, l.solver.Name())
	}
	var errs [4]error
	l.progress, errs[0] = strconv.ParseFloat(l.Metadata[progressKey], 64)
	l.stream.seed, errs[1] = strconv.ParseUint(l.Metadata[seedKey], 10, 64)
	l.stream.runs, errs[2] = strconv.ParseUint(l.Metadata[runsKey], 10, 64)
	if p := l.progress; l.solver.CountsSteps() && (p < 0 || p > min(1<<53, math.MaxInt) || p != math.Trunc(p)) {
		errs[3] = fmt.Errorf("%v is no count of steps", p)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return fmt.Errorf("its metadata is damaged: %w", err)
	}
	return nil
}

// formOf is what the file's tensor for an item must be like.
func formOf(it item) (f bridge.Form) {
	switch {
	case it.node == nil:
		f = bridge.LayoutOf(it.now).Form
	case it.node.Value() != nil:
		f = bridge.LayoutOf(it.node.Value()).Form
	default:
		f = bridge.DeclaredForm(it.node)
	}
	if isEmptyShape(f.Shape) { // no program can use it, but a file can hold it
		f.Kind = bridge.Dense
	}
	return f
}

// match checks the header against the items, before any data is read.
func (l *loader) match() error {
	wanted := make(map[string]bool, len(l.items))
	for i, it := range l.items {
		if it.now != nil && it.role != asState {
			if err := isStorable(it.now); err != nil {
				return fmt.Errorf("%q: %w", it.name, err)
			}
		}
		t, ok := l.Tensors[it.name]
		wanted[it.name] = true
		if it.slot > 0 {
			if _, hasFirst := l.Tensors[l.items[i-1].name]; hasFirst != ok {
				return fmt.Errorf("it has only one of %q and %q", l.items[i-1].name, it.name)
			}
		}
		if ok {
			if err := l.matchTensor(it.name, t, formOf(it)); err != nil {
				return err
			}
		} else if it.role == asValue && (!it.isTarget || it.now != nil) {
			return fmt.Errorf("it has no tensor named %q", it.name)
		}
	}
	if l.solver == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(l.Tensors)) {
		if !wanted[name] {
			return fmt.Errorf("it has %.100q, which this model lacks: give Load the model that was saved", name)
		}
	}
	return nil
}

// matchTensor checks the type, shape and size of one of the file's tensors.
func (l *loader) matchTensor(name string, t safetensors.Tensor, f bridge.Form) error {
	shape, fits := t.IntShape()
	if f.Kind == bridge.Boxed || t.Dtype != dtypeNames[f.Dtype] || !fits || !ir.Congruent(shape, f.Shape) {
		lengths := strings.Trim(fmt.Sprint(t.Shape[:min(len(t.Shape), 16)]), "[]")
		return fmt.Errorf("%q is a %.20q of shape (%s) in the file, and a %v of shape %v here",
			name, t.Dtype, strings.ReplaceAll(lengths, " ", ", "), f.Dtype, tensor.Shape(f.Shape))
	}
	if _, err := shapes.Bytes(f.Dtype.Size(), f.Shape); err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	want := storedBytes(f.Dtype, f.Shape)
	// On a 32-bit machine, an earlier release wrote ints of 4 bytes as "I64".
	hasNarrowInts := f.Dtype == tensor.Int && l.Metadata[formatKey] != "" && t.Bytes() == want/2
	if t.Bytes() != want && !hasNarrowInts {
		return fmt.Errorf("its header is damaged: %q has %d bytes, and its shape needs %d", name, t.Bytes(), want)
	}
	return nil
}

// read takes the data into memory.
func (l *loader) read() (err error) {
	l.staged = make([]G.Value, len(l.items))
	for i, it := range l.items {
		t, ok := l.Tensors[it.name]
		if !ok && !l.needsZeros(it) {
			continue
		}
		if form := formOf(it); it.role == asValue || isEmptyShape(form.Shape) {
			l.staged[i] = bridge.Untracked(form)
		} else if l.staged[i], err = bridge.Lasting(purposes[it.role], form); err != nil {
			return err
		}
		if t.Bytes() == 0 {
			continue
		}
		if err := readElements(io.NewSectionReader(l.file, l.Start+t.Offsets[0], t.Bytes()), l.staged[i]); err != nil {
			return fmt.Errorf("reading %q: %w", it.name, err)
		}
	}
	return nil
}

// needsZeros reports whether an item that the file lacks is a gradient that the saved runs had made, and this
// machine has not. Save leaves out one of zeros, and yet Step needs it. A weight that this machine does not
// differentiate gets none, since no run would replace it.
func (l *loader) needsZeros(it item) bool {
	if it.role != asGradient || it.now != nil || l.stream.runs == 0 {
		return false
	}
	return (l.adds[it.node] || l.graph.Computes(l.gradientNode(it.node))) && formOf(it).Kind != bridge.Boxed
}

// readElements fills a plain value on the host from its part of a file.
func readElements(part *io.SectionReader, into G.Value) error {
	raw := bridge.Bytes(into)
	if into.Dtype() == tensor.Int {
		return readInts(part, kernel.Elements[int](raw))
	}
	if _, err := io.ReadFull(part, raw); err != nil {
		return err
	}
	if into.Dtype() == tensor.Bool && slices.Max(raw) > 1 {
		return errors.New("it holds a bool that is neither 0 nor 1")
	}
	return nil
}

// readInts reads elements of 8 or 4 bytes, whichever fill the part.
func readInts(part *io.SectionReader, into []int) error {
	r, element := bufio.NewReader(part), make([]byte, part.Size()/int64(len(into)))
	for i := range into {
		if _, err := io.ReadFull(r, element); err != nil {
			return err
		}
		n := int64(int32(binary.LittleEndian.Uint32(element)))
		if len(element) == 8 {
			n = int64(binary.LittleEndian.Uint64(element))
		}
		if n < math.MinInt || n > math.MaxInt {
			return fmt.Errorf("%d does not fit an int on this machine: make the node a tensor.Int64", n)
		}
		into[i] = int(n)
	}
	return nil
}

// place chooses where each staged value goes: into the tensor that is there, or into a new one on its weight's side.
func (l *loader) place() (err error) {
	l.into = make([]G.Value, len(l.items))
	for i, it := range l.items {
		switch from := l.staged[i]; {
		case from == nil:
		case it.takes(from):
			l.into[i] = it.now
		default:
			if l.into[i], err = bridge.OnDevice(purposes[it.role], from, offload.Where(it.node.Value())); err != nil {
				return err
			}
			l.made, l.staged[i] = append(l.made, l.into[i]), nil
		}
	}
	return nil
}

// takes reports whether Load writes a staged value over the item's present one, and so does not replace that.
func (it item) takes(staged G.Value) bool {
	return it.role != asState && it.now != nil && it.now.Dtype() == staged.Dtype() && ir.Congruent(it.now.Shape(), staged.Shape())
}

var purposes = [...]string{asValue: "weights", asGradient: "gradients", asState: "solver state"}

// write fills the tensors that are there already. Those on a GPU come first, since only they can fail.
func (l *loader) write() error {
	var written []G.Value
	for _, onGPU := range []bool{true, false} {
		for i, it := range l.items {
			var err error
			switch from := l.staged[i]; {
			case it.now == nil || isEmptyShape(it.now.Shape()) || (offload.Where(it.now) != nil) != onGPU:
				continue
			case from != nil && onGPU:
				err = bridge.Transfer(it.now, from)
			case from != nil:
				bridge.CopyOut(it.now, []backend.Memory{{Bytes: bridge.Bytes(from)}}, ir.Whole(0, it.now.Shape()))
			case it.role == asGradient && l.into[i] == nil:
				err = bridge.Zero(it.now)
			default:
				continue
			}
			if written = append(written, it.now); err != nil {
				return bridge.Invalidate(err, "loaded", written...)
			}
		}
	}
	return nil
}

// bind puts the new tensors in their places.
func (l *loader) bind(model G.Nodes) {
	entries, states := G.NodesToValueGrads(model), make([][]G.Value, len(model))
	for i, it := range l.items {
		switch v := l.into[i]; {
		case it.role == asState:
			if bridge.Discard(it.now); v != nil {
				states[it.weight] = append(states[it.weight], v)
			}
		case v == nil || v == it.now:
		case it.role == asValue:
			stock.Bind(it.node, v)
		case l.gradientNode(it.node) == nil:
			stock.BindGradient(it.node, v)
		default:
			stock.Bind(l.gradientNode(it.node), v)
		}
	}
	if l.solver == nil {
		return
	}
	l.solver.Restart(model, l.progress)
	for i, state := range states {
		if state != nil {
			_, _ = l.solver.State(entries, i, func(G.Value) (v G.Value, _ error) { // only this function could fail
				v, state = state[0], state[1:]
				return v, nil
			})
		}
	}
}
