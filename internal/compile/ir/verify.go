package ir

import (
	"errors"
	"fmt"
	"slices"
)

// Verify reports the first way in which p breaks the rules of this package, with the instruction that does so.
// It is for tests and debugging: passes and back ends assume a valid program, and do not check.
func (p *Program) Verify() error {
	written := make([]int, len(p.Values)) // how many elements of each value
	for i := range p.Instrs {
		in := &p.Instrs[i]
		if in.Op == nil || slices.ContainsFunc(in.Expr().Terms, func(t Term) bool { return t.Func >= NumFuncs }) {
			return fmt.Errorf("ir: instruction %d has no operation, or an unknown function", i)
		}
		err := p.verifyInstr(in)
		if err == nil {
			err = p.verifyDataFlow(in, written)
		}
		if err != nil {
			return fmt.Errorf("ir: instruction %d: %w\n%s", i, err, p.describe(in))
		}
	}
	for _, id := range p.Results {
		if !p.has(id) || written[id] == 0 && !p.Values[id].External {
			return fmt.Errorf("ir: nothing writes the result v%d", id)
		}
	}
	return nil
}

// describe prints one instruction, after the declarations of its values.
func (p *Program) describe(in *Instr) string {
	w := newPrinter(&Program{Values: p.Values, Instrs: []Instr{*in}})
	for id, isMentioned := range w.isMentioned {
		if isMentioned && !w.isInline[id] {
			w.WriteByte('\t')
			w.declare(ID(id))
			w.WriteByte('\n')
		}
	}
	w.WriteByte('\t')
	w.instr(in)
	return w.String()
}

// verifyInstr checks what does not depend on other instructions. Each check relies on those before it.
func (p *Program) verifyInstr(in *Instr) error {
	for _, check := range [...]func(*Program, *Instr) error{verifyCounts, verifyViews, verifyTypes, verifyExpr, verifyOperands, verifyAliasing} {
		if err := check(p, in); err != nil {
			return err
		}
	}
	return nil
}

func verifyCounts(_ *Program, in *Instr) error {
	switch info := in.Info(); {
	case len(in.In) < info.In.Min || len(in.In) > info.In.Max:
		return fmt.Errorf("it cannot take %d inputs", len(in.In))
	case len(in.Out) < info.Out.Min || len(in.Out) > info.Out.Max:
		return fmt.Errorf("it cannot write %d outputs", len(in.Out))
	case info.Paired && len(in.In) != len(in.Out):
		return errors.New("its inputs and outputs are not in pairs")
	}
	return nil
}

func verifyViews(p *Program, in *Instr) error {
	for _, views := range [...][]View{in.In, in.Out} {
		for _, v := range views {
			switch {
			case !p.has(v.Value):
				return fmt.Errorf("there is no value v%d", v.Value)
			case len(v.Shape) != len(v.Strides):
				return fmt.Errorf("a view of v%d has %d axes and %d strides", v.Value, len(v.Shape), len(v.Strides))
			case slices.ContainsFunc(v.Shape, func(n int) bool { return n < 1 }):
				return fmt.Errorf("a view of v%d has an empty axis", v.Value)
			case slices.ContainsFunc(v.Strides, func(n int) bool { return n < 0 }):
				return fmt.Errorf("a view of v%d has a negative stride", v.Value)
			case p.TypeOf(v).Class == Boxed: // its Len is 0, whatever its shape
			case v.Offset < 0 || v.Span() > p.Values[v.Value].Len:
				return fmt.Errorf("a view of v%d is out of bounds", v.Value)
			}
		}
	}
	if i := slices.IndexFunc(in.Out, View.Repeats); i >= 0 {
		return fmt.Errorf("output %d is a broadcast", i)
	}
	return nil
}

// verifyTypes checks the storage types against the compute type. Which operands hold floats at all is for verifyOperands.
func verifyTypes(p *Program, in *Instr) error {
	info := in.Info()
	if info.Computes && !in.Compute.IsFloat() || !info.Computes && in.Compute != (Type{}) {
		return fmt.Errorf("it cannot compute in the type %v", in.Compute)
	}
	for _, views := range [...][]View{in.In, in.Out} {
		for _, v := range views {
			switch t := p.TypeOf(v); {
			case t.Class == 0:
				return fmt.Errorf("v%d has no type", v.Value)
			case t.Class == Boxed && in.Op.Kind() != KindCall:
				return fmt.Errorf("v%d is boxed, so only a call can use it", v.Value)
			case info.Converts && t == Bool:
			case (info.Converts || info.Computes && t.IsFloat()) && t != in.Compute:
				return fmt.Errorf("it computes in %v, but v%d is stored as %v", in.Compute, v.Value, t)
			}
		}
	}
	return nil
}

func verifyExpr(_ *Program, in *Instr) error {
	if !in.Info().Elementwise {
		return nil
	}
	e := in.Expr()
	isOutside := func(n int) func(Ref) bool { return func(r Ref) bool { return r < 0 || int(r) >= n } }
	for i, t := range e.Terms {
		if t.Func == Input && isOutside(len(in.In))(t.Args[0]) {
			return fmt.Errorf("term %d reads an input that it does not have", i)
		}
		if slices.ContainsFunc(t.Operands(), isOutside(i)) {
			return fmt.Errorf("term %d has an operand that is not an earlier term", i)
		}
	}
	if len(e.Results) != len(in.Out) || slices.ContainsFunc(e.Results, isOutside(len(e.Terms))) {
		return errors.New("its expression does not have a result for each output")
	}
	return nil
}

// verifyAliasing checks that an instruction writes over its own input only element for element. Other views of that value must lie apart.
func verifyAliasing(p *Program, in *Instr) error {
	for i, out := range in.Out {
		if !p.Values[out.Value].External {
			continue // verifyDataFlow refuses any read of it
		}
		for j, v := range in.In {
			mayOverlap := v.Value == out.Value && v.Offset < out.Span() && out.Offset < v.Span()
			if mayOverlap && (!in.Info().InPlace || !v.Equal(out)) {
				return fmt.Errorf("output %d overlaps input %d", i, j)
			}
		}
	}
	return nil
}

// verifyDataFlow checks that each temporary is written once, in full, before it is read. It adds what in writes to written.
func (p *Program) verifyDataFlow(in *Instr, written []int) error {
	for _, v := range in.In {
		if !p.Values[v.Value].External && written[v.Value] == 0 {
			return fmt.Errorf("it reads v%d before anything writes it", v.Value)
		}
	}
	for _, v := range in.Out {
		if !p.Values[v.Value].External && written[v.Value] > 0 {
			return fmt.Errorf("v%d is written a second time", v.Value)
		}
	}
	for _, v := range in.Out {
		written[v.Value] += v.Size()
	}
	for _, v := range in.Out {
		value := p.Values[v.Value]
		if !value.External && !value.Zeroed && value.Type.Class != Boxed && written[v.Value] != value.Len {
			return fmt.Errorf("it writes %d elements of the %d of v%d, which is not zeroed", written[v.Value], value.Len, v.Value)
		}
	}
	return nil
}
