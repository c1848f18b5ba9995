package tidyvet

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

func calleeFor(fn *ssa.Function) callee {
	if obj, ok := fn.Object().(*types.Func); ok && obj.Name() != "init" {
		return calleeNamed(obj)
	}
	return callee{Name: functionName(fn)}
}

func calleeNamed(fn *types.Func) callee {
	c := callee{Name: nameOf(fn), Model: modelOf(fn)}
	if recv := fn.Signature().Recv(); recv != nil && types.IsInterface(recv.Type()) {
		c.Method = fn.Name()
	}
	return c
}

// calleeOf has no name for a call of a function value.
func calleeOf(call *ssa.CallCommon) callee {
	if call.IsInvoke() {
		return calleeNamed(call.Method)
	}
	if fn, ok := call.Value.(*ssa.Function); ok {
		return calleeFor(fn)
	}
	return callee{}
}

func (l *lowering) call(instr ssa.CallInstruction) {
	common := instr.Common()
	if builtin, ok := common.Value.(*ssa.Builtin); ok {
		l.builtin(instr, builtin.Name(), common.Args)
		return
	}
	args := common.Args
	spec := &callSpec{Callee: calleeOf(common)}
	if common.IsInvoke() {
		args = slices.Concat([]ssa.Value{common.Value}, args)
	} else if spec.Callee.Name == "" {
		spec.Func = l.regs[common.Value]
	}
	spec.Kinds = kindsOf(args)
	if common.Signature().Variadic() {
		rest := variadic(args[len(args)-1])
		spec.Rest, spec.RestOf = l.all(rest), kindsOf(rest)
	}
	spec.Results = resultKinds(common.Signature())

	o := op{Args: l.all(args), Call: spec}
	switch v := instr.(type) {
	case *ssa.Go:
		o.Code = opGo
	case *ssa.Defer:
		o.Code = opDefer
	case *ssa.Call:
		o.Code, o.Dst = opCall, l.define(v)
		spec.Trait = l.callTrait(v, spec.Callee.Model)
		spec.Optional = spec.Callee.Model == modelOpen && slices.ContainsFunc(*v.Referrers(), isPhi)
		l.orders[v] = l.order + 1
	}
	l.emit(o)
}

func isPhi(instr ssa.Instruction) bool {
	_, ok := instr.(*ssa.Phi)
	return ok
}

// callTrait is the trait of the node or machine that a call makes or acts on.
func (l *lowering) callTrait(call *ssa.Call, m model) trait {
	switch {
	case m == modelNode || m == modelBind:
		return l.traits.ofResult(call, 0)
	case m == modelRun && !call.Call.IsInvoke():
		return machineTrait(call.Call.Args[0].Type())
	case m == modelValue && readAsNumber(call):
		return traitScalar
	}
	return traitUnknown
}

// kindsOf looks through conversions to an interface.
func kindsOf(vs []ssa.Value) (kinds []kind) {
	for _, v := range vs {
		asAny, _ := v.Type().Underlying().(*types.Interface)
		switch converted := v.(type) {
		case *ssa.MakeInterface:
			v = converted.X
		case *ssa.ChangeInterface:
			v = converted.X
		}
		k := kindOf(v.Type())
		if isZero(v) {
			k = kindNone
		} else if k == kindOther && asAny != nil && asAny.Empty() {
			k = kindAny
		}
		kinds = append(kinds, k)
	}
	return kinds
}

// variadic returns the arguments that the compiler gathered into the slice v.
func variadic(v ssa.Value) (args []ssa.Value) {
	slice, ok := v.(*ssa.Slice)
	if !ok {
		return nil
	}
	array, ok := slice.X.(*ssa.Alloc)
	if !ok || array.Comment != "varargs" {
		return nil
	}
	for _, user := range *array.Referrers() {
		if element, ok := user.(*ssa.IndexAddr); ok {
			for _, user := range *element.Referrers() {
				if store, ok := user.(*ssa.Store); ok {
					args = append(args, store.Val)
				}
			}
		}
	}
	return args
}

func (l *lowering) builtin(instr ssa.CallInstruction, name string, args []ssa.Value) {
	result, _ := instr.(*ssa.Call)
	switch name {
	case "append":
		if result == nil {
			return
		}
		if holdsNothing(result.Type()) {
			l.use(args...)
			if !clipped(args[0]) {
				l.alias(result, args[0])
			}
			return
		}
		l.emit(op{Code: opAppend, Args: l.all(args), Dst: l.define(result), Text: assignedTo(result)})
	case "copy":
		if holdsNothing(args[0].Type()) {
			l.use(args...)
			return
		}
		l.emit(op{Code: opStore, Args: []reg{l.regs[args[0]], l.load(args[1], elements)}, Path: elements, Text: "a slice"})
	case "clear", "delete":
		if holdsNothing(args[0].Type()) {
			l.use(args[0])
			return
		}
		for _, path := range []string{keys, elements} {
			l.emit(op{Code: opStore, Args: []reg{l.regs[args[0]], 0}, Path: path, Clears: true})
		}
	case "close":
		l.emit(op{Code: opClose, Args: l.all(args)})
	case "Slice", "SliceData", "Add", "ssa:wrapnilchk":
		if result != nil {
			l.alias(result, args[0])
		}
	}
}

// clipped reports whether the slice v had its capacity cut, as is done to make append copy it.
func clipped(v ssa.Value) bool {
	switch v := v.(type) {
	case *ssa.Slice:
		return v.Max != nil
	case *ssa.Call:
		return calleeOf(&v.Call).Name == "slices.Clip"
	}
	return false
}

// assignedTo describes the variable that the statement around v assigns it to, if there is one.
func assignedTo(v ssa.Value) string {
	for _, user := range *v.Referrers() {
		if store, ok := user.(*ssa.Store); ok && store.Val == v && store.Pos() < v.Pos() {
			return describe(store.Addr)
		}
	}
	return ""
}
