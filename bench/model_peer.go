package main

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os/exec"
	"runtime"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/model"
)

//go:embed model_peer.py
var modelPeerScript string

// peerTensor describes a tensor whose elements model_peer.py is sent.
type peerTensor struct {
	Name      string
	Shape     []int
	IsInteger bool // its elements are int64s, and not float32s
}

// withPyTorch does the job in a fresh Python, from the same weights and inputs and on as many threads.
func (j modelJob) withPyTorch(python string) (o modelOutcome, err error) {
	header := struct {
		modelJob
		Threads int
		Weights []peerTensor
		Batches [][]peerTensor
	}{modelJob: j, Threads: runtime.GOMAXPROCS(0)}
	build, inputsOf := j.network()
	weights := model.New(G.Float32)
	defer func() { err = errors.Join(err, weights.Close()) }()
	if _, err := weights.Func(build).Plan(inputsOf(j.Sizes[0])...); err != nil { // which asks for the weights
		return o, err
	}
	var elements []byte
	for _, name := range weights.Names() {
		w, err := weights.Get(name)
		if err != nil {
			return o, err
		}
		header.Weights = append(header.Weights, peerTensor{Name: name, Shape: w.Shape()})
		if elements, err = appendElements(elements, w); err != nil {
			return o, err
		}
	}
	for _, size := range j.Sizes {
		var batch []peerTensor
		for _, x := range inputsOf(size) {
			batch = append(batch, peerTensor{Shape: x.Shape(), IsInteger: x.Dtype() == tensor.Int})
			if elements, err = appendElements(elements, x); err != nil {
				return o, err
			}
		}
		header.Batches = append(header.Batches, batch)
	}
	var input bytes.Buffer
	if err := json.NewEncoder(&input).Encode(header); err != nil {
		return o, err
	}
	input.Write(elements)
	cmd := exec.Command(python, "-c", modelPeerScript)
	cmd.Stdin = &input
	return outcomeOf(cmd)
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
