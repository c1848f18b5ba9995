package gpu

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// addParts takes a launch for each part, since the parts may overlap.
func (e *emitter) addParts(in *ir.Instr) error {
	var sum ir.Expr
	sum.Results = []ir.Ref{sum.Apply(ir.Add, sum.Input(0), sum.Input(1))}
	for i, to := range in.Out {
		if err := e.mapping(sum, []ir.View{to, in.In[i]}, []ir.View{to}); err != nil {
			return err
		}
	}
	return nil
}
