package checkpoint

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"
)

// Save writes the state to path. graph.Machine.Save documents it.
func (s *State) Save(path string) error {
	c, err := s.list()
	if err != nil {
		return err
	}
	var e exporter
	var values []Named
	for _, it := range c.items {
		isWanted, err := it.mustBeSaved(&e)
		if err != nil {
			return fmt.Errorf("%q: %w", it.name, err)
		}
		if !isWanted {
			continue
		}
		if v, f := it.current, it.form(); !it.fits(f.Dtype, f.Shape) { // Load would refuse the file
			return fmt.Errorf("%q is a %v of shape %v, and its weight a %v of shape %v: list the weights in the order that graph.Step is given",
				it.name, v.Dtype(), v.Shape(), f.Dtype, tensor.Shape(f.Shape))
		}
		values = append(values, Named{Name: it.name, Value: it.current})
	}
	var t *Training
	if c.solver != nil {
		t = &Training{c.solver.Name(), c.solver.Progress(), *s.Seed, *s.Runs}
	}
	return e.writeFile(path, t.metadata(), values)
}

// mustBeSaved reports whether the file needs an item. It leaves out a gradient of zeros, and anything
// but a weight that has no value yet. It fails for a value that cannot be stored.
func (it item) mustBeSaved(e *exporter) (bool, error) {
	if it.current == nil && it.role != weight {
		return false, nil
	}
	if err := CheckStorable(it.current); err != nil || it.role != gradient {
		return true, err
	}
	err := e.each(it.current, checkZeros)
	if errors.Is(err, errNotZero) {
		return true, nil
	}
	return false, err
}

var errNotZero = errors.New("not zero")

// checkZeros returns errNotZero unless every byte is zero.
func checkZeros(part []byte) error {
	if slices.ContainsFunc(part, func(b byte) bool { return b != 0 }) {
		return errNotZero
	}
	return nil
}
