package tidyvet

import "golang.org/x/tools/go/analysis"

// check runs each function that can end a buffer's life. A function literal that
// ran as part of another function is not run again with less knowledge.
func check(pass *analysis.Pass, lib *library, own []*function) (found []finding) {
	ending := lib.reaching(model.endsLives)
	active := lib.reaching(func(m model) bool { return m.concernsTensors() || m == modelExit })
	entered := map[*function]bool{}
	start := func(fn *function) {
		reached := callDepths[0] + 1
		for _, depth := range callDepths {
			if depth >= reached {
				continue // it would be the same run
			}
			r := newRun(pass, lib, active, depth)
			if r.start(fn) {
				found = append(found, r.confirmed()...)
				for key := range r.frames {
					entered[key.fn] = true
				}
				return
			}
			reached = 0
			for _, f := range r.frames {
				reached = max(reached, f.depth)
			}
		}
	}
	for _, fn := range own {
		if ending[fn] && !fn.literal() {
			start(fn)
		}
	}
	for _, fn := range own {
		switch {
		case entered[fn] || !fn.literal():
		case len(fn.ForTidy) > 0:
			start(callerOf(fn))
		case ending[fn]:
			start(fn)
		}
	}
	return found
}

// callerOf returns a function that gives the literal fn to Tidy or Do, as some
// code does that no run could follow.
func callerOf(fn *function) *function {
	captured := make([]reg, fn.Inputs-1)
	for i := range captured {
		captured[i] = reg(i + 1)
	}
	closure, m := reg(fn.Inputs), modelTidy
	if len(fn.ForTidy) == 1 {
		m = modelDo
	}
	ops := []op{
		{Code: opFunc, Order: 1, Dst: closure, Args: captured, Call: &callSpec{Callee: callee{Name: fn.Name}}},
		{Code: opCall, Order: 2, Args: []reg{closure, 0}, Unread: true, Call: &callSpec{
			Callee: callee{Name: tidyPath, Model: m}, Kinds: []kind{kindSealed, kindNone}, Results: fn.ForTidy,
		}},
	}
	return &function{Name: "caller", Inputs: len(captured), Blocks: []block{{Ops: ops}}}
}
