package checkpoint

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/safetensors"
	"github.com/tensortidy/tensortidy/internal/shapes"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// File is an open file whose header has been read.
type File struct {
	*safetensors.Header
	file *os.File
}

// Read opens a file, checks its header and its version, and calls use before closing it.
func Read(path string, use func(File) error) error {
	info, err := os.Stat(path) // before Open, which would wait on a named pipe
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return errNotPlain
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()      // it is only read
	if info, err = f.Stat(); err != nil { // a Save may have replaced it since
		return err
	}
	h, err := safetensors.Read(f, info.Size())
	if err != nil {
		return err
	}
	text, isOurs := h.Metadata[formatKey]
	if version, err := strconv.Atoi(text); isOurs && (err != nil || version < 1 || version > trainerVersion) {
		return fmt.Errorf("its format is version %.20q, and this release reads up to %d: upgrade tensortidy", text, trainerVersion)
	}
	return use(File{h, f})
}

// Training parses the metadata, which must be that of a solver of the given kind. If countsSteps is set, its progress must be a count.
func (r File) Training(solver string, countsSteps bool) (t Training, err error) {
	t.Solver = r.Metadata[solverKey]
	_, isATrainers := r.TrainerDescription()
	switch {
	case isATrainers:
		return t, errIsATrainers
	case t.Solver == "" || r.Metadata[formatKey] == "":
		return t, errors.New("it has no solver's state: give Load a nil solver, for the weights alone")
	case t.Solver != solver:
		return t, fmt.Errorf("it has the state of the solver %.40q, not of %s: give Load one of that kind, or nil for the weights alone", t.Solver, solver)
	}
	var errs [4]error
	t.Progress, errs[0] = strconv.ParseFloat(r.Metadata[progressKey], 64)
	t.Seed, errs[1] = strconv.ParseUint(r.Metadata[seedKey], 10, 64)
	t.Runs, errs[2] = strconv.ParseUint(r.Metadata[runsKey], 10, 64)
	if p := t.Progress; countsSteps && (p < 0 || p > min(1<<53, math.MaxInt) || p != math.Trunc(p)) {
		errs[3] = fmt.Errorf("%v is no count of steps", p)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return t, fmt.Errorf("its metadata is damaged: %w", err)
	}
	return t, nil
}

// checkTensor checks that one of the file's tensors has the type and shape of f, and the size that those need.
func (r File) checkTensor(name string, f bridge.Form) error {
	t := r.Tensors[name]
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
	hasNarrowInts := f.Dtype == tensor.Int && r.Metadata[formatKey] != "" && t.Bytes() == want/2
	if t.Bytes() != want && !hasNarrowInts {
		return fmt.Errorf("its header is damaged: %q has %d bytes, and its shape needs %d", name, t.Bytes(), want)
	}
	return nil
}

// readTensor fills a plain value on the host from a tensor that is not empty, and has passed checkTensor.
func (r File) readTensor(t safetensors.Tensor, into G.Value) error {
	part, raw := io.NewSectionReader(r.file, r.Start+t.Offsets[0], t.Bytes()), bridge.Bytes(into)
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
