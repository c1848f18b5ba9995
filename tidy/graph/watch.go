package graph

import (
	"errors"
	"math"

	G "gorgonia.org/gorgonia"
)

// watch applies WithNaNWatch and WithInfWatch to a result.
func (s *settings) watch(v G.Value) error {
	if !s.watchNaN && !s.watchInf || v.Size() == 0 {
		return nil
	}
	switch data := v.Data().(type) {
	case float32:
		return scan(s, data)
	case float64:
		return scan(s, data)
	case []float32:
		return scan(s, data...)
	case []float64:
		return scan(s, data...)
	}
	return nil
}

func scan[T float32 | float64](s *settings, data ...T) error {
	for _, x := range data {
		if s.watchNaN && math.IsNaN(float64(x)) {
			return errors.New("its value holds a NaN")
		}
		if s.watchInf && math.IsInf(float64(x), 0) {
			return errors.New("its value holds an Inf")
		}
	}
	return nil
}
