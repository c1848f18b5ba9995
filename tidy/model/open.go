package model

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/checkpoint"
)

// Open returns the weights in a safetensors file, in the shards that an index lists, or in a folder with either, such as transformers'
// save_pretrained writes. From a file of [Trainer.Save] it takes the weights alone. Graphs get them in the type dt, which is gorgonia.Float32 or Float64.
//
// Open reads only the headers. A graph then reads each weight where it lies in the file, which is mapped, so a tensor that nothing
// asks for costs nothing, and processes share the pages. Float16 and bfloat16 weights stay so, and give the results that widening
// them first would. A weight gets memory of its own only when it is trained or set, is not aligned, or is stored in the other of Float32 and Float64.
//
// The files are never written, and stay open until [Weights.Close]. They may be deleted, or replaced by a rename, as
// [Weights.Save] does. If one is cut short or written over, whatever reads from it fails.
func Open(path string, dt tensor.Dtype) (*Weights, error) {
	if dt != tensor.Float32 && dt != tensor.Float64 {
		return nil, failure("Open", errors.New("the type must be gorgonia.Float32 or Float64, whatever the file's"))
	}
	w := New(dt)
	file, err := checkpoint.Open(path)
	if err == nil {
		w.file = file
		err = w.addStored()
	}
	if err != nil {
		_ = w.close() // the file was only read
		return nil, failure("Open", fmt.Errorf("%q: %w", path, err))
	}
	runtime.AddCleanup(w, func(file checkpoint.File) { _ = file.Close() }, file)
	return w, nil
}

// addStored makes an entry for each tensor of the file.
func (w *store) addStored() (err error) {
	var saved description
	text, isTrainers := w.file.TrainerDescription()
	if isTrainers {
		err = saved.parse(text)
	} else {
		saved.Ints, err = w.file.Ints()
	}
	if err != nil {
		return err
	}
	for _, name := range w.file.Names() {
		if isTrainers && strings.HasPrefix(name, reservedPrefix) {
			continue
		}
		if err := checkName(name); err != nil {
			return err
		}
		e := &entry{name: name, source: w.file.Tensors[name]}
		e.Form, e.unreadable = w.formIn(w.file, name, slices.Contains(saved.Ints, name))
		w.entries[name] = e
	}
	return nil
}

// formIn returns the form that a file's tensor has among the weights. It is its own, but that Go has no narrow floats.
func (w *store) formIn(file checkpoint.File, name string, asInt bool) (bridge.Form, error) {
	if t, _ := file.Tensors[name].FloatType(); t.IsNarrow() {
		return file.FormAs(name, w.dtype, asInt)
	}
	return file.FormOf(name, asInt)
}

// letReplace lets the file at path be replaced even if it is open. The caller holds no lock of the weights.
func (w *store) letReplace(path string) error {
	if runtime.GOOS != "windows" || !w.isOpened() { // other systems allow it, so their calls need not wait
		return nil
	}
	return w.changing(func() error { return w.file.Detach(path) })
}
