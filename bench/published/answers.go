package published

import (
	"errors"
	"math"
	"path/filepath"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// Tolerance is the greatest [Difference] from PyTorch that counts as the same answer.
const Tolerance = 1e-4

// Difference is the greatest difference of two elements, divided by the greatest magnitude in want.
// It is infinite if the lengths differ, if there are no elements, or if one is not a number.
func Difference(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	var difference, largest float64
	for i, x := range want {
		difference = max(difference, math.Abs(float64(got[i])-float64(x)))
		largest = max(largest, math.Abs(float64(x)))
	}
	if math.IsNaN(difference / largest) {
		return math.Inf(1)
	}
	return difference / largest
}

// Answers holds a model's inputs and what PyTorch computed from them, under the names that measure/peers.py gave them.
type Answers map[string]*tensor.Dense

// ReadAnswers reads the answers in a model's folder. They belong to no scope.
func ReadAnswers(folder string) (_ Answers, err error) {
	file, err := model.Open(filepath.Join(folder, "answers.safetensors"), G.Float32)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	answers := Answers{}
	for _, name := range file.Names() {
		if answers[name], err = file.Get(name); err != nil {
			return nil, err
		}
	}
	return tidy.Keep(answers), nil
}

// Floats returns the elements of a tensor of float32.
func (a Answers) Floats(name string) []float32 { return a[name].Float32s() }
