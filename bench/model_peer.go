package main

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os/exec"
	"runtime"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/model"
)

//go:embed model_peer.py
var modelPeerScript string

// peerTensor describes a tensor whose elements a peer's script is sent.
type peerTensor struct {
	Name      string
	Shape     []int
	IsInteger bool // its elements are int64s, and not float32s
}

// withPyTorch does the job in a fresh Python, from the same weights and inputs and on as many threads.
func (j modelJob) withPyTorch(python string) (modelOutcome, error) {
	input, err := j.peerInput(runtime.GOMAXPROCS(0))
	if err != nil {
		return modelOutcome{}, err
	}
	cmd := exec.Command(python, "-c", modelPeerScript)
	cmd.Stdin = bytes.NewReader(input)
	return outcomeOf(cmd)
}

// peerInput returns what model_peer.py reads first: the job, the initial weights and the inputs.
func (j modelJob) peerInput(threads int) (input []byte, err error) {
	header := struct {
		modelJob
		Threads int
		Weights []peerTensor
		Batches [][]peerTensor
	}{modelJob: j, Threads: threads}
	build, inputsOf := j.network()
	weights := model.New(G.Float32)
	defer func() { err = errors.Join(err, weights.Close()) }()
	if _, err := weights.Func(build).Plan(inputsOf(j.Sizes[0])...); err != nil { // which asks for the weights
		return nil, err
	}
	var elements []byte
	for _, name := range weights.Names() {
		w, err := weights.Get(name)
		if err != nil {
			return nil, err
		}
		header.Weights = append(header.Weights, peerTensor{Name: name, Shape: w.Shape()})
		if elements, err = appendElements(elements, w); err != nil {
			return nil, err
		}
	}
	for _, size := range j.Sizes {
		var batch []peerTensor
		if batch, elements, err = appendBatch(elements, inputsOf(size)); err != nil {
			return nil, err
		}
		header.Batches = append(header.Batches, batch)
	}
	return withHeader(header, elements)
}

// withHeader returns a line of JSON, and then the elements that it describes.
func withHeader(header any, elements []byte) ([]byte, error) {
	line, err := json.Marshal(header)
	return slices.Concat(line, []byte("\n"), elements), err
}

// appendBatch describes some inputs, and appends their elements.
func appendBatch(elements []byte, inputs []tensor.Tensor) (batch []peerTensor, _ []byte, err error) {
	for _, x := range inputs {
		batch = append(batch, peerTensor{Shape: x.Shape(), IsInteger: x.Dtype() != tensor.Float32})
		if elements, err = appendElements(elements, x); err != nil {
			return nil, nil, err
		}
	}
	return batch, elements, nil
}

func appendElements(to []byte, t tensor.Tensor) ([]byte, error) {
	integers, ok := t.Data().([]int)
	if !ok {
		return binary.Append(to, binary.LittleEndian, t.Data())
	}
	for _, x := range integers {
		to = binary.LittleEndian.AppendUint64(to, uint64(x))
	}
	return to, nil
}
