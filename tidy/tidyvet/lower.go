package tidyvet

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strconv"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ssa"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/waiver"
)

// lowerPackage adds the package's functions to lib, and returns them with each
// literal after the function that it is written in.
func lowerPackage(pass *analysis.Pass, lib *library, waived *waiver.Lines) (own []*function) {
	prog := ssa.NewProgram(pass.Fset, 0)
	for _, imported := range pass.Pkg.Imports() {
		prog.CreatePackage(imported, nil, nil, true)
	}
	pkg := prog.CreatePackage(pass.Pkg, pass.Files, pass.TypesInfo, false)
	pkg.Build()

	shared := &unit{lib: lib, waived: waived, traits: traits{}}
	var add func(fn *ssa.Function)
	add = func(fn *ssa.Function) {
		if fn == nil || len(fn.Blocks) == 0 {
			return
		}
		lowered := shared.lower(fn, pass.Pkg.Path())
		lib.add(lowered)
		own = append(own, lowered)
		for _, literal := range fn.AnonFuncs {
			add(literal)
		}
	}
	add(pkg.Func("init"))
	for _, file := range pass.Files {
		for _, decl := range file.Decls {
			if decl, ok := decl.(*ast.FuncDecl); ok {
				if obj, ok := pass.TypesInfo.Defs[decl.Name].(*types.Func); ok {
					add(prog.FuncValue(obj))
				}
			}
		}
	}
	return own
}

func functionName(fn *ssa.Function) string {
	if fn.Origin() != nil {
		fn = fn.Origin()
	}
	if parent := fn.Parent(); parent != nil {
		return fmt.Sprintf("%s$%d", functionName(parent), slices.Index(parent.AnonFuncs, fn)+1)
	}
	if obj, ok := fn.Object().(*types.Func); ok && (obj.Name() != "init" || obj.Signature().Recv() != nil) {
		return nameOf(obj)
	}
	return fn.String()
}

// position is the path to a part of a tuple.
func position(i int) string { return strconv.Itoa(i) + "/" }

// A unit is what the functions of one package share while they are lowered.
type unit struct {
	lib    *library
	waived *waiver.Lines
	traits traits
}

func (u *unit) lower(fn *ssa.Function, pkg string) *function {
	l := &lowering{unit: u, source: fn, failures: failures(fn), regs: map[ssa.Value]reg{}, orders: map[*ssa.Call]int{}, pos: fn.Pos()}
	return l.function(pkg)
}

// promote adds the methods of an interface that the boxed type has from its
// embedded fields. They belong to no package, so nothing is reported in them.
func (u *unit) promote(box *ssa.MakeInterface) {
	prog, boxed := box.Parent().Prog, box.X.Type()
	for method := range box.Type().Underlying().(*types.Interface).Methods() {
		name := typeName(boxed) + "." + method.Name()
		if u.lib.functions[name] != nil {
			continue
		}
		selected := prog.MethodSets.MethodSet(boxed).Lookup(method.Pkg(), method.Name())
		if p, ok := types.Unalias(boxed).(*types.Pointer); ok {
			// A method with a value receiver serves both.
			selected = cmp.Or(prog.MethodSets.MethodSet(p.Elem()).Lookup(method.Pkg(), method.Name()), selected)
		}
		if selected == nil || len(selected.Index()) == 1 {
			continue
		}
		if wrapper := prog.MethodValue(selected); wrapper != nil && len(wrapper.Blocks) > 0 {
			fn := u.lower(wrapper, "")
			fn.Name = name
			u.lib.add(fn)
		}
	}
}

// lowering turns one SSA function into a function.
type lowering struct {
	*unit
	source   *ssa.Function
	failures map[*ssa.BasicBlock]bool

	regs   map[ssa.Value]reg
	shared map[ssa.Value]reg // the constants that phis name, which are defined on entry
	last   reg
	orders map[*ssa.Call]int
	order  int

	block   *block
	failing bool
	pos     token.Pos // of the latest instruction that has one
}

func (l *lowering) function(pkg string) *function {
	src := l.source
	fn := &function{Name: functionName(src), Package: pkg, Label: src.Name(), LoopBody: isLoopBody(src)}
	if src.Parent() != nil {
		fn.Label = "a function literal"
	}
	if recv := src.Signature.Recv(); recv != nil {
		_, pointer := types.Unalias(recv.Type()).(*types.Pointer)
		fn.Receiver, fn.ByValue = typeName(recv.Type()), !pointer
	}
	for _, v := range src.FreeVars {
		l.define(v)
	}
	for _, p := range src.Params {
		if r := l.define(p); isYield(p) {
			fn.Yield = r
		}
	}
	fn.Inputs, fn.ForTidy = int(l.last), resultsForTidy(src.Signature)

	blocks := reversePostorder(src)
	index := map[*ssa.BasicBlock]int{}
	for i, b := range blocks {
		index[b] = i
	}
	fn.Blocks = make([]block, len(blocks))
	l.block = &fn.Blocks[0]
	for _, b := range blocks {
		for _, phi := range phisOf(b) {
			l.constants(phi)
		}
	}
	l.shared = maps.Clone(l.regs)
	for i, b := range blocks {
		l.block, l.failing = &fn.Blocks[i], handlesError(b)
		l.block.After = l.order
		l.body(b)
		l.edges(b, index)
	}
	// A phi's arguments may be defined after it.
	for i, b := range blocks {
		for _, pred := range b.Preds {
			fn.Blocks[i].From = append(fn.Blocks[i].From, index[pred])
		}
		for j, phi := range phisOf(b) {
			fn.Blocks[i].Phis[j].Args = l.all(phi.Edges)
		}
	}
	markLiveness(fn)
	return fn
}

func isLoopBody(fn *ssa.Function) bool {
	_, ok := fn.Syntax().(*ast.RangeStmt)
	return ok
}

func resultsForTidy(sig *types.Signature) (kinds []kind) {
	n := sig.Results().Len()
	if sig.Params().Len() != 1 || typeName(sig.Params().At(0).Type()) != tidyPath+".Scope" || n == 0 || n > 2 || !isError(sig.Results().At(n-1).Type()) {
		return nil
	}
	return resultKinds(sig)
}

// isYield reports whether p can be given the body of a loop.
func isYield(p *ssa.Parameter) bool {
	sig, ok := p.Type().Underlying().(*types.Signature)
	if !ok || sig.Params().Len() > 2 || sig.Results().Len() != 1 || !types.Identical(sig.Results().At(0).Type(), types.Typ[types.Bool]) {
		return false
	}
	if p.Name() == "yield" {
		return true
	}
	// By another name, it takes a literal of an iterator's type, or a loop that ranges over it, to tell it from a predicate.
	fn := p.Parent()
	return fn.Parent() != nil && sig.Params().Len() > 0 && fn.Signature.Params().Len() == 1 && fn.Signature.Results().Len() == 0
}

// reversePostorder puts the body of a loop before what follows the loop.
func reversePostorder(fn *ssa.Function) (order []*ssa.BasicBlock) {
	seen := make([]bool, len(fn.Blocks))
	var visit func(b *ssa.BasicBlock)
	visit = func(b *ssa.BasicBlock) {
		seen[b.Index] = true
		for _, next := range slices.Backward(b.Succs) {
			if !seen[next.Index] {
				visit(next)
			}
		}
		order = append(order, b)
	}
	visit(fn.Blocks[0])
	slices.Reverse(order)
	return order
}

func phisOf(b *ssa.BasicBlock) (phis []*ssa.Phi) {
	for _, instr := range b.Instrs {
		if phi, ok := instr.(*ssa.Phi); ok && kindOf(phi.Type()) != kindNone {
			phis = append(phis, phi)
		}
	}
	return phis
}

// constants gives registers to the globals and the function values that instr names.
func (l *lowering) constants(instr ssa.Instruction) {
	call, _ := instr.(ssa.CallInstruction)
	closure, _ := instr.(*ssa.MakeClosure)
	for _, operand := range instr.Operands(nil) {
		if l.shared[*operand] != 0 || call != nil && operand == &call.Common().Value || closure != nil && operand == &closure.Fn {
			continue
		}
		switch v := (*operand).(type) {
		case *ssa.Global:
			if !holdsNothing(v.Type()) {
				l.emit(op{Code: opGlobal, Dst: l.define(v), Text: v.String()})
			}
		case *ssa.Function:
			l.emit(op{Code: opFunc, Dst: l.define(v), Call: &callSpec{Callee: calleeFor(v)}})
		}
	}
}

func (l *lowering) body(b *ssa.BasicBlock) {
	for _, phi := range phisOf(b) {
		l.order++
		l.block.Phis = append(l.block.Phis, op{Code: opPhi, Order: l.order, Dst: l.define(phi), Tensor: kindOf(phi.Type()) == kindTensor})
	}
	for _, instr := range b.Instrs {
		if instr.Pos().IsValid() {
			l.pos = instr.Pos()
		} else if closure, ok := instr.(*ssa.MakeClosure); ok && isLoopBody(closure.Fn.(*ssa.Function)) {
			l.pos = closure.Fn.Pos() // the call of the iterator has no position either
		}
		l.constants(instr)
		l.instruction(instr)
	}
}

func (l *lowering) edges(b *ssa.BasicBlock, index map[*ssa.BasicBlock]int) {
	for _, next := range b.Succs {
		l.block.Edges = append(l.block.Edges, edge{To: index[next], GivesUp: givesUp(b, next)})
	}
	switch tested, whenNil := nilTest(b); {
	case tested == nil:
	case isError(tested.Type()):
		l.block.Edges[1-whenNil].Failed = l.orders[failedCall(b, tested)]
	case typeName(tested.Type()) == tidyPath+".Scope":
		l.block.Edges[whenNil].NilScope = l.regs[tested]
	}
}

func (l *lowering) temporary() reg {
	l.last++
	return l.last
}

// define gives v a register, which operands name only if v can hold a reference.
func (l *lowering) define(v ssa.Value) reg {
	r := l.temporary()
	if kindOf(v.Type()) != kindNone {
		l.regs[v] = r
	}
	return r
}

// alias makes v another name for the value x.
func (l *lowering) alias(v, x ssa.Value) {
	if kindOf(v.Type()) != kindNone {
		l.regs[v] = l.regs[x]
	}
}

func (l *lowering) all(vs []ssa.Value) (regs []reg) {
	for _, v := range vs {
		regs = append(regs, l.regs[v])
	}
	return regs
}

func (l *lowering) emit(o op) {
	l.order++
	o.Order, o.pos, o.Waived = l.order, l.pos, l.waived.Cover(l.pos)
	if o.Code != opReturn && o.Code != opDeferred {
		o.Failing = l.failing
	}
	l.block.Ops = append(l.block.Ops, o)
}
