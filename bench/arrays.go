package main

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/tidy"
)

//go:embed arrays.py
var arraysScript string

// arrayProgram is a loop that is written with package tensor alone, and in arrays.py with NumPy.
type arrayProgram struct {
	name     string
	function string // its name in arrays.py
	steps    int
	goal     float64 // for its time over NumPy's
	drift    float64 // how far stock's loss is off, as a fraction, if it has sums that tensortidy corrects

	inputs     func() []*tensor.Dense
	step       stepFunc
	frugalStep stepFunc // if not nil, the same step with more care for memory, to which no goal applies
}

// stepFunc changes some of the inputs, and returns the loss.
type stepFunc func(inputs []*tensor.Dense, create constructor) float64

// constructor is tensor.New or tidy.New.
type constructor func(...tensor.ConsOpt) *tensor.Dense

// arrays compares each program with stock and, if python is not empty, with NumPy on one thread and on two.
func arrays(python string) (all []benchmark) {
	clustering := kMeans(100_000, 32, 64)
	clustering.drift = 0.01
	for _, p := range []arrayProgram{clustering, handWrittenMLP(256, 784, 512, 512, 10)} {
		all = append(all, p.againstStock())
		if python != "" {
			all = append(all, p.againstNumPy(python, 1), p.againstNumPy(python, 2))
		}
	}
	return all
}

func (p arrayProgram) againstStock() benchmark {
	w := harness.Workload{Name: p.name + ", against stock", Warmup: 1, Steps: p.steps / 5, Variants: contest(p.setup)[:2]}
	w.Variants[1].Tolerance = p.drift
	return benchmark{Workload: w}
}

func (p arrayProgram) againstNumPy(python string, threads int) benchmark {
	const tolerance = 1e-3 // NumPy adds in another order
	w := harness.Workload{Name: fmt.Sprintf("%s, against NumPy, GOMAXPROCS=%d", p.name, threads), Warmup: 3, Steps: p.steps}
	peer := func() (harness.Sample, []float64, error) { return p.numPy(python, w.Warmup, threads) }
	ours := func(name string, step stepFunc) harness.Variant {
		written := p
		written.step = step
		setup := func() (harness.Program, error) { return written.setup(true) }
		return harness.Variant{Name: name, Tolerance: tolerance, Setup: setup, Env: []string{fmt.Sprint("GOMAXPROCS=", threads)}}
	}
	w.Variants = []harness.Variant{{Name: "NumPy", Tolerance: tolerance, Peer: peer}, ours("tensortidy", p.step)}
	if p.frugalStep != nil {
		w.Variants = append(w.Variants, ours("tensortidy, with UseUnsafe and a nested scope", p.frugalStep))
	}
	return benchmark{w, goal{time: p.goal, peak: 1}}
}

// setup returns the program. If tidied, its inputs are tracked and each step has a scope.
func (p arrayProgram) setup(tidied bool) (harness.Program, error) {
	inputs := p.inputs()
	final := func() (data []any, err error) {
		for _, t := range inputs {
			data = append(data, t.Float32s())
		}
		return data, nil
	}
	if !tidied {
		step := func() (float64, error) { return p.step(inputs, tensor.New), nil }
		return harness.Program{Step: step, Final: final}, nil
	}
	tidy.Track(inputs)
	step := func() (float64, error) {
		return tidy.Tidy(func(*tidy.Scope) (float64, error) { return p.step(inputs, tidy.New), nil })
	}
	return harness.Program{Step: step, Final: final}, nil
}

// numPy runs the program in a new Python process, on the same inputs.
func (p arrayProgram) numPy(python string, warmup, threads int) (harness.Sample, []float64, error) {
	inputs := p.inputs()
	job := struct {
		Function      string
		Warmup, Steps int
		Shapes        [][]int
	}{Function: p.function, Warmup: warmup, Steps: p.steps}
	for _, t := range inputs {
		job.Shapes = append(job.Shapes, t.Shape())
	}
	var input, complaints bytes.Buffer
	err := json.NewEncoder(&input).Encode(job)
	for i := 0; i < len(inputs) && err == nil; i++ {
		err = binary.Write(&input, binary.LittleEndian, inputs[i].Float32s())
	}
	if err != nil {
		return harness.Sample{}, nil, err
	}
	cmd := exec.Command(python, "-c", arraysScript)
	cmd.Stdin, cmd.Stderr, cmd.Env = &input, &complaints, os.Environ()
	for _, library := range []string{"OMP", "OPENBLAS", "MKL"} {
		cmd.Env = append(cmd.Env, fmt.Sprintf("%s_NUM_THREADS=%d", library, threads))
	}
	text, err := cmd.Output()
	if err != nil {
		return harness.Sample{}, nil, fmt.Errorf("-numpy %s: %w: %s", python, err, bytes.TrimSpace(complaints.Bytes()))
	}
	var report struct {
		Sample harness.Sample
		Losses []float64
	}
	err = json.Unmarshal(text, &report)
	return report.Sample, report.Losses, err
}
