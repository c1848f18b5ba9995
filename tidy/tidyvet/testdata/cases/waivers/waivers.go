package waivers

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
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
