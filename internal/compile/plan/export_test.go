package plan

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// EachPass plans a program as Make does, and calls visit after each pass with the program and any breach of the pass's contract.
func EachPass(program *ir.Program, o Options, visit func(name string, p *ir.Program, err error)) {
	p := newPlanner(program, o)
	for _, pass := range passes {
		err := runChecked(p, pass, program)
		if err == nil && p.plan != nil {
			err = p.plan.verifyBuffers()
		}
		visit(pass.name, &p.Program, err)
	}
	p.release()
}

// PassNames returns the names of the passes, in order.
var PassNames = passNames
