package waivers

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/testdata/cases/layers"
)

func waived(out []tensor.Tensor, x tensor.Tensor) error {
	tensor.UsePool() //tidyvet:ignore this measures stock Gorgonia
	return tidy.Do(func(*tidy.Scope) error {
		out[0], _ = tensor.Neg(x) //tidyvet:ignore nothing reads it
		out[1], _ = tensor.Neg(x) // want `outlives`

		//tidyvet:ignore nothing reads it, for a reason
		// that takes two lines
		out[2], _ = tensor.Neg(x)
		out[3], _ = tensor.Neg(x) // want `outlives`

		out[4], _ = tensor.Neg(x) //tidyvet:ignore // want `outlives` `this waiver gives no reason`
		out[5], _ = tensor.Neg(x) //tidyvet:ignored is another word // want `outlives`
		return nil
	})
}

func otherPlaces(out []tensor.Tensor, list *[]tensor.Tensor) error {
	//tidyvet:ignore a statement with a block is not waived as a whole
	return tidy.Do(func(*tidy.Scope) error {
		*list = append(*list,
			layers.Fresh()) //tidyvet:ignore nothing reads it
		//tidyvet:ignore nothing reads them
		out[0],
			out[1] = layers.Fresh(), layers.Fresh()
		out[2] = layers.Fresh() // tidyvet:ignore nothing reads it
		out[3] = layers.Fresh() //nolint:gosec //tidyvet:ignore nothing reads it
		out[4] = layers.Fresh() // prose about //tidyvet:ignore is none // want `outlives`
		layers.Remember(layers.Fresh())
		return nil
	})
}
