package tidyvet

// callModel runs a call of a function that model.go describes.
func (r *run) callModel(c call, st *state) []outcome {
	var result value
	switch m := c.callee.Model; m {
	case modelExit:
		r.useArguments(c, st)
		return nil
	case modelPut:
		r.store(c.at, c.arg(0), elements, c.from(1), len(c.from(1)) == 0 && c.args[len(c.args)-1].kind == kindNone, st)
	case modelGet:
		result = r.load(c.at, c.arg(0), elements, st)
	case modelRemove:
		r.store(c.at, c.arg(0), elements, nil, true, st)
	case modelCopy, modelEdit, modelChunk:
		result = r.collect(c, st)
	case modelCopyInto:
		r.store(c.at, c.arg(0), elements, r.load(c.at, c.arg(1), elements, st), false, st)
	case modelCallBack:
		return r.repeat(st, func(st *state) []outcome { return r.callValue(call{at: c.at, fn: c.arg(-1)}, st) })
	case modelSpawn:
		st = r.spawn(c.at, st, func(st *state) []outcome { return r.callValue(call{at: c.at, fn: c.arg(-1)}, st) })
	case modelWait:
		r.wait(st)
	case modelNode, modelBind, modelRun, modelValue, modelBareStep:
		result = r.callGraph(c, st)
	case modelTidy, modelDo:
		return r.inScope(c, st)
	case modelOpen:
		result = refTo(r.open(c, st))
	case modelClose:
		return r.closeCall(c, st)
	case modelDefer:
		for _, s := range c.arg(0).ofClass(classScope) {
			st.add(cellOf(s), c.arg(1))
		}
	case modelParent:
		result = c.arg(0).union(r.mark()).below(parentOption)
	case modelSweep:
		r.sweep(c, st)
	case modelOwn:
		r.own(c, st)
	case modelDispose:
		r.dispose(c.at, c.variadic(), st)
	case modelFreeVars:
		r.freeVars(c, st)
	case modelKeep:
		result = r.keep(c.arg(0), st)
	case modelTrack:
		result = r.track(c.arg(0), st)
	default:
		return r.callTensor(c, st)
	}
	return c.returning(result, st)
}

// collect stands for the functions of packages slices and maps that return a collection or an iterator.
func (r *run) collect(c call, st *state) value {
	all := c.from(0)
	r.use(c.at, all.direct(), st)
	if len(c.results) == 0 || c.results[0] == kindNone {
		return nil
	}
	if c.results[0] == kindNumbers {
		if c.callee.Model == modelEdit {
			return c.arg(0)
		}
		return nil
	}
	st.age(c.at)
	if c.callee.Model == modelChunk {
		return r.collection(c.at, c.arg(0), st)
	}
	contents := r.load(c.at, all, elements, st)
	if c.callee.Name == "slices.Concat" {
		contents = r.load(c.at, contents, elements, st)
	}
	if c.callee.Name == "maps.Keys" {
		contents = r.load(c.at, all, keys, st)
	}
	return r.collection(c.at, contents, st)
}
