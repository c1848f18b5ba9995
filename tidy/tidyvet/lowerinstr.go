package tidyvet

import (
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
)

func (l *lowering) instruction(instr ssa.Instruction) {
	switch v := instr.(type) {
	case *ssa.Alloc, *ssa.MakeSlice, *ssa.MakeMap:
		if made := v.(ssa.Value); !holdsNothing(made.Type()) {
			l.emit(op{Code: opAlloc, Dst: l.define(made), Tensor: emptyDense(made)})
		}
	case *ssa.MakeChan:
		l.emit(op{Code: opAlloc, Dst: l.define(v)})
	case *ssa.MakeClosure:
		l.emit(op{Code: opFunc, Args: l.all(v.Bindings), Dst: l.define(v), Call: &callSpec{Callee: calleeFor(v.Fn.(*ssa.Function))}})
	case *ssa.MakeInterface:
		l.box(v)
	case *ssa.ChangeInterface:
		l.alias(v, v.X)
	case *ssa.ChangeType:
		l.alias(v, v.X)
	case *ssa.SliceToArrayPointer:
		l.alias(v, v.X)
	case *ssa.MultiConvert:
		l.alias(v, v.X)
	case *ssa.Convert:
		l.alias(v, v.X)
	case *ssa.Range:
		l.regs[v] = l.regs[v.X]
	case *ssa.TypeAssert:
		if kindOf(v.AssertedType) != kindNone && !numeric(v.AssertedType) && !holdsNumber(v.AssertedType) {
			l.result(v, v.CommaOk, l.regs[v.X])
		}
	case *ssa.Slice:
		l.slice(v)
	case *ssa.FieldAddr:
		_, path := fieldOf(v.X.Type(), v.Field)
		l.address(v, v.X, path, insideTensor(v.X.Type()))
	case *ssa.IndexAddr:
		l.address(v, v.X, elements, holdsNothing(v.X.Type()))
	case *ssa.Field:
		_, path := fieldOf(v.X.Type(), v.Field)
		l.part(v, v.X, path)
	case *ssa.Index:
		l.part(v, v.X, elements)
	case *ssa.Extract:
		l.part(v, v.Tuple, position(v.Index))
	case *ssa.Lookup:
		if !holdsNothing(v.X.Type()) {
			l.result(v, v.CommaOk, l.load(v.X, elements))
		}
	case *ssa.Next:
		if over := v.Iter.(*ssa.Range).X; !holdsNothing(over.Type()) {
			l.tuple(v, 0, l.load(over, keys), l.load(over, elements))
		}
	case *ssa.UnOp:
		l.unary(v)
	case *ssa.Store:
		l.store(v)
	case *ssa.MapUpdate:
		if !holdsNothing(v.Map.Type()) {
			l.emit(op{Code: opStore, Args: l.all([]ssa.Value{v.Map, v.Key}), Path: keys, Text: "a map"})
			l.emit(op{Code: opStore, Args: l.all([]ssa.Value{v.Map, v.Value}), Path: elements, Text: "a map", Clears: isZero(v.Value)})
		}
	case *ssa.Send:
		l.emit(op{Code: opSend, Args: l.all([]ssa.Value{v.Chan, v.X})})
	case *ssa.Select:
		l.selection(v)
	case ssa.CallInstruction:
		l.call(v)
	case *ssa.RunDefers:
		l.emit(op{Code: opDeferred, Failing: l.failures[v.Block()]})
	case *ssa.Return:
		l.emit(op{Code: opReturn, Args: l.all(v.Results), Failing: l.failures[v.Block()], Stops: stopsLoop(v), Checked: returnsFromLoop(v)})
	}
}

// emptyDense reports whether v is new(tensor.Dense), which a decoder fills with memory of its own.
func emptyDense(v ssa.Value) bool {
	return kindOf(v.Type()) == kindTensor && !slices.ContainsFunc(*v.Referrers(), func(user ssa.Instruction) bool {
		store, ok := user.(*ssa.Store)
		return ok && store.Addr == v && !isZero(store.Val)
	})
}

func stopsLoop(ret *ssa.Return) bool {
	if !isLoopBody(ret.Parent()) {
		return false
	}
	c, ok := ret.Results[0].(*ssa.Const)
	return ok && c.Value != nil && !constant.BoolVal(c.Value)
}

func (l *lowering) box(v *ssa.MakeInterface) {
	name := typeName(v.X.Type())
	if name == "" || kindOf(v.Type()) == kindNone || kindOf(v.X.Type()) == kindTensor || v.Type().Underlying().(*types.Interface).NumMethods() == 0 {
		l.alias(v, v.X)
		return
	}
	o := op{Code: opBox, Args: []reg{l.regs[v.X]}, Dst: l.define(v), Text: name}
	if _, pointer := types.Unalias(v.X.Type()).(*types.Pointer); pointer {
		o.Path = byPointer
	}
	l.emit(o)
	if pkg := name[:max(strings.LastIndex(name, "."), 0)]; !pkgpath.IsLibrary(pkg) {
		l.promote(v)
	}
}

func (l *lowering) slice(v *ssa.Slice) {
	isNought := func(bound ssa.Value) bool {
		c, ok := bound.(*ssa.Const)
		return ok && c.Value != nil && constant.Sign(c.Value) == 0
	}
	// s[:0:0] shares no memory, and s[:0] has no element that holds a tensor.
	if !isNought(v.Max) && (!isNought(v.High) || holdsNothing(v.Type())) {
		l.alias(v, v.X)
	}
}

// address lowers &x.path. A pointer into a buffer, or into a tensor, stands for the whole.
func (l *lowering) address(v, x ssa.Value, path string, whole bool) {
	switch {
	case whole:
		l.alias(v, x)
	case l.regs[x] != 0 && !holdsNothing(v.Type()):
		l.emit(op{Code: opAddress, Args: []reg{l.regs[x]}, Dst: l.define(v), Path: path})
	}
}

func (l *lowering) part(v, x ssa.Value, path string) {
	if l.regs[x] != 0 && kindOf(v.Type()) != kindNone {
		l.emit(op{Code: opField, Args: []reg{l.regs[x]}, Dst: l.define(v), Path: path})
	}
}

func (l *lowering) tuple(v ssa.Value, parts ...reg) {
	l.regs[v] = l.temporary()
	l.emit(op{Code: opTuple, Args: parts, Dst: l.regs[v]})
}

// result makes r the value of v, or its first part if v also has an ok.
func (l *lowering) result(v ssa.Value, commaOk bool, r reg) {
	if commaOk {
		l.tuple(v, r)
	} else if kindOf(v.Type()) != kindNone {
		l.regs[v] = r
	}
}

func (l *lowering) load(from ssa.Value, path string) reg {
	dst := l.temporary()
	l.emit(op{Code: opLoad, Args: []reg{l.regs[from]}, Dst: dst, Path: path})
	return dst
}

func (l *lowering) use(vs ...ssa.Value) {
	if regs := slices.DeleteFunc(l.all(vs), func(r reg) bool { return r == 0 }); len(regs) > 0 {
		l.emit(op{Code: opUse, Args: regs})
	}
}

func (l *lowering) unary(v *ssa.UnOp) {
	switch {
	case v.Op == token.ARROW:
		l.emit(op{Code: opWait, Args: []reg{l.regs[v.X]}})
		l.result(v, v.CommaOk, l.receive(v.X))
	case v.Op != token.MUL:
	case insideTensor(v.X.Type()):
		l.alias(v, v.X)
	case holdsNothing(v.X.Type()):
		l.use(v.X)
	default:
		l.emit(op{Code: opLoad, Args: []reg{l.regs[v.X]}, Dst: l.define(v), Tensor: kindOf(v.Type()) == kindTensor, Text: graphField(v.X)})
	}
}

func (l *lowering) receive(ch ssa.Value) reg {
	dst := l.temporary()
	l.emit(op{Code: opReceive, Args: []reg{l.regs[ch]}, Dst: dst})
	return dst
}

func (l *lowering) selection(v *ssa.Select) {
	parts := []reg{0, 0}
	var channels []reg
	for _, c := range v.States {
		l.pos = c.Pos
		channels = append(channels, l.regs[c.Chan])
		if c.Send != nil {
			l.emit(op{Code: opSend, Args: l.all([]ssa.Value{c.Chan, c.Send})})
		} else {
			parts = append(parts, l.receive(c.Chan))
		}
	}
	if v.Blocking {
		l.emit(op{Code: opWait, Args: channels})
	}
	l.tuple(v, parts...)
}

func (l *lowering) store(v *ssa.Store) {
	if holdsNothing(v.Addr.Type()) {
		l.use(v.Addr)
		return
	}
	if field := graphField(v.Addr); field != "" && !isZero(v.Val) {
		l.lib.noteField(field, l.traits.of(v.Val))
	}
	l.emit(op{Code: opStore, Args: l.all([]ssa.Value{v.Addr, v.Val}), Text: describe(v.Addr), Clears: isZero(v.Val)})
}

// graphField names the field or global at addr, if it holds a node or a machine.
func graphField(addr ssa.Value) string {
	if elem := elemOf(addr.Type()); elem == nil || !isGraphPart(elem) {
		return ""
	}
	switch addr := addr.(type) {
	case *ssa.FieldAddr:
		name, _ := fieldOf(addr.X.Type(), addr.Field)
		return typeName(addr.X.Type()) + "." + name
	case *ssa.Global:
		return addr.String()
	}
	return ""
}

// describe says what addr is the address of.
func describe(addr ssa.Value) string {
	switch addr := addr.(type) {
	case *ssa.FreeVar:
		if addr.Name() != "" && !strings.Contains(addr.Name(), "$") {
			return "the captured variable " + addr.Name()
		}
	case *ssa.Global:
		return "the global " + addr.Name()
	case *ssa.FieldAddr:
		name, _ := fieldOf(addr.X.Type(), addr.Field)
		return "the field " + name
	case *ssa.IndexAddr:
		return "an element of a slice or array"
	}
	return "a variable"
}
