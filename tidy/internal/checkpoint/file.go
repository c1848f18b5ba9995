package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// This file gives package model the lower layer: files of tensors by name.

// Named is one tensor of a file that is being written.
type Named struct {
	Name  string
	Value G.Value
}

// Write streams values to path, which it replaces atomically. Each has passed [CheckStorable].
func Write(path string, metadata map[string]string, values []Named) error {
	return new(exporter).writeFile(path, metadata, values)
}

// WeightsMetadata returns the metadata of a plain file of weights, given the names of those of the type Int. transformers needs the format.
func WeightsMetadata(ints []string) map[string]string {
	metadata := map[string]string{"format": "pt"}
	if len(ints) > 0 {
		text, _ := json.Marshal(ints) // strings cannot fail
		metadata[intsKey] = string(text)
	}
	return metadata
}

// Ints returns what was given to WeightsMetadata.
func (r File) Ints() (names []string, err error) {
	if text, ok := r.Metadata[intsKey]; ok && json.Unmarshal([]byte(text), &names) != nil {
		return nil, errors.New("its metadata is damaged")
	}
	return names, nil
}

// TrainerMetadata returns the metadata of a trainer's checkpoint, given the trainer's own description of its state.
func TrainerMetadata(description string) map[string]string {
	return map[string]string{formatKey: strconv.Itoa(trainerVersion), trainerKey: description}
}

// TrainerDescription returns what was given to TrainerMetadata, and whether the file is a trainer's.
func (r File) TrainerDescription() (string, bool) {
	return r.Metadata[trainerKey], r.Metadata[formatKey] == strconv.Itoa(trainerVersion)
}

// HasSolver reports whether the file is a machine's, and has the state of a solver.
func (r File) HasSolver() bool { return r.Metadata[solverKey] != "" && r.Metadata[formatKey] != "" }

// Names lists the file's tensors, sorted.
func (r File) Names() []string { return slices.Sorted(maps.Keys(r.Tensors)) }

// FormOf returns the type and the shape of one of the file's tensors, and checks them. With asInt, 64-bit integers are of the type Int.
func (r File) FormOf(name string, asInt bool) (f bridge.Form, err error) {
	t := r.Tensors[name]
	for dt, stored := range dtypeNames {
		if stored == t.Dtype && (stored != "I64" || asInt == (dt == tensor.Int)) {
			f.Dtype = dt
		}
	}
	shape, fits := t.IntShape()
	switch f.Shape = shape; {
	case f.Dtype.Type == nil:
		return f, fmt.Errorf("%.100q is of the type %.20q, which cannot be read", name, t.Dtype)
	case !fits:
		return f, fmt.Errorf("%.100q is too large for this machine", name)
	case f.Dtype == tensor.Int64 && r.Metadata[formatKey] != "" && t.Bytes() < storedBytes(f.Dtype, shape):
		f.Dtype = tensor.Int // see checkTensor
	}
	return f, r.checkTensor(name, f)
}

// Read streams a tensor into a dense value of the form that FormOf gave, on the host or a GPU.
func (r File) Read(name string, into G.Value) error {
	t, a := r.Tensors[name], offload.ArrayOf(into)
	if t.Bytes() == 0 {
		return nil
	}
	if a == nil {
		return r.readTensor(t, into)
	}
	from, buffer := io.NewSectionReader(r.file, r.Start+t.Offsets[0], t.Bytes()), make([]byte, min(partBytes, t.Bytes()))
	for at := int64(0); at < t.Bytes(); at += partBytes {
		part := buffer[:min(partBytes, t.Bytes()-at)]
		if _, err := io.ReadFull(from, part); err != nil {
			return err
		}
		if err := a.WriteAt(part, int(at)); err != nil {
			return err
		}
	}
	return nil
}

var errIsATrainers = errors.New("it is a model.Trainer's: Load it with a Trainer, or give this Load a nil solver, for the weights alone")
