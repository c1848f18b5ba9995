package tidyvet

import "strings"

// A run does not tell graphs apart. It notes these at paths of one cell.
const (
	boundValues  = "bound/"  // what was bound to nodes since a machine last ran
	stockResults = "stock/"  // what the results of a stock machine's run can live in
	freshResults = "result/" // what a graph.Machine's run allocated
)

func (r *run) graph() cell { return r.notes("graph", nil) }

func (r *run) traitMark(t trait) value {
	if t == traitUnknown {
		return nil
	}
	return refTo(r.object(object{class: classTrait, trait: t}))
}

// traitOf is the trait of a call's receiver, if all that it can be agree.
func traitOf(c call) trait {
	if spec := c.at.op.Call; spec.Trait != traitUnknown && spec.Callee == c.callee {
		return spec.Trait
	}
	marks := c.arg(0).ofClass(classTrait)
	if len(marks) == 0 || marks.has(func(t ref) bool { return t.obj != marks[0].obj }) {
		return traitUnknown
	}
	return marks[0].obj.trait
}

func (r *run) callGraph(c call, st *state) value {
	switch c.callee.Model {
	case modelBind:
		var bound value
		for _, a := range c.args {
			if a.kind == kindTensor {
				bound = bound.union(a.direct().where(ref.tensor))
			}
		}
		r.use(c.at, bound, st)
		// It may be the same node as one whose value is gone.
		st.set(r.graph(), st.cells[r.graph()].where(func(t ref) bool { return t.fate == live || !strings.HasPrefix(t.at, boundValues) }))
		st.add(r.graph(), bound.where(func(t ref) bool { return t.fate == live }).union(r.mark()).below(boundValues))
	case modelRun:
		r.runMachine(c, st)
		return nil
	case modelValue:
		return r.nodeValue(c, st)
	case modelBareStep:
		r.checkStep(c.at, st)
		return nil
	}
	return r.traitMark(c.at.op.Call.Trait)
}

func (r *run) runMachine(c call, st *state) {
	r.use(c.at, st.cells[r.graph()].part(boundValues), st)
	var results value
	switch before := st.cells[r.graph()]; traitOf(c) {
	case traitStock:
		inputs := before.part(boundValues)
		if len(inputs) == 0 {
			inputs = before.part(stockResults)
		}
		results = inputs.views().below(stockResults)
	case traitPlanned:
		st.age(c.at)
		results = r.buffer(object{site: c.at}, st).below(freshResults)
	}
	st.set(r.graph(), results)
}

func (r *run) nodeValue(c call, st *state) value {
	t, notes := traitOf(c), st.cells[r.graph()]
	// Nodes that come from a list are mostly the weights.
	listed := c.arg(0).has(func(n ref) bool { return n.chosen != nil })
	if stock := notes.part(stockResults); len(stock) > 0 && (t == traitComputed || t == traitUnknown && !listed) {
		r.checkStockResult(c.at, stock, st)
		return st.cells[r.graph()].part(stockResults)
	}
	if fresh := notes.part(freshResults); len(fresh) > 0 && t == traitComputed {
		r.use(c.at, fresh, st)
		return st.cells[r.graph()].part(freshResults)
	}
	if t == traitScalar {
		return nil
	}
	return r.unknownResults(c, false, st)
}
