package ir

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// String returns p in the text form that package irtest parses. It leaves out only the temporaries that nothing mentions.
//
//	v0: f32[2,3] external
//	v1: f32[3] external
//	v2: f32[2,3] = map(v0, v1[2,3:0,1]) {t2 = add($0, $1); mul(t2, tanh(t2))}
//	v3: f32[2,1] = reduce(v2) {$0} Fold=MaxLast @7
//	results v3
//
// A value is declared with its storage type and a shape, whose size is its length. A temporary is declared where it is
// written, if that is as one dense view; any other value on a line of its own, with the words external or zeroed.
//
// A value's name alone is the dense view in its declared shape. Any other view is written
// as name[shape:strides]+offset, without the strides if they are row-major and without an offset of 0.
//
// An instruction's name is followed by its compute type, as in map.f64, if that is not what [Program.NewInstr] chooses.
// After the inputs come its expression, its parameters that are not zero, the words fast and recomputed, and
// its source unless that is zero: @7, @7.backward or @none.
//
// An expression lists its terms in order, and then its results. $1 is a term that reads In[1]. A term is
// written inside the one that uses it if that keeps the order. Otherwise it is named for its index.
func (p *Program) String() string {
	w := newPrinter(p)
	for id, v := range p.Values {
		if w.isMentioned[id] && !w.isInline[id] || v.External {
			w.declare(ID(id))
			w.WriteByte('\n')
		}
	}
	for i := range p.Instrs {
		w.instr(&p.Instrs[i])
		w.WriteByte('\n')
	}
	if len(p.Results) > 0 {
		fmt.Fprintf(w, "results %s\n", joined(p.Results, ", ", func(id ID) string { return fmt.Sprint("v", id) }))
	}
	return w.String()
}

// printer writes the text form of a program, which need not be valid. Its slices are indexed by value.
type printer struct {
	strings.Builder
	program     *Program
	shapes      [][]int // the declared shape
	isMentioned []bool
	isInline    []bool // the instruction that writes it is still to declare it
}

func newPrinter(p *Program) *printer {
	n := len(p.Values)
	w := &printer{program: p, shapes: make([][]int, n), isMentioned: make([]bool, n), isInline: make([]bool, n)}
	hasShape := make([]bool, n)
	note := func(v View, isWritten bool) {
		if !p.has(v.Value) {
			return
		}
		id, value := v.Value, p.Values[v.Value]
		if !hasShape[id] && v.Offset == 0 && v.Size() == value.Len && isRowMajor(v) {
			w.shapes[id], hasShape[id] = v.Shape, true
			w.isInline[id] = isWritten && !w.isMentioned[id] && !value.External && !value.Zeroed
		}
		w.isMentioned[id] = true
	}
	for id, v := range p.Values {
		w.shapes[id] = []int{v.Len}
	}
	for _, in := range p.Instrs {
		for _, v := range in.In {
			note(v, false)
		}
		for _, v := range in.Out {
			note(v, true)
		}
	}
	for _, id := range p.Results {
		if p.has(id) {
			w.isMentioned[id] = true
		}
	}
	return w
}

// has reports whether id is one of p's values.
func (p *Program) has(id ID) bool { return id >= 0 && int(id) < len(p.Values) }

// isRowMajor reports whether v has exactly the strides that Whole gives, even on axes of length 1.
func isRowMajor(v View) bool { return slices.Equal(v.Strides, Whole(v.Value, v.Shape).Strides) }

func (w *printer) declare(id ID) {
	v := w.program.Values[id]
	fmt.Fprintf(w, "v%d: %v[%s]", id, v.Type, joined(w.shapes[id], ",", strconv.Itoa))
	if v.External {
		w.WriteString(" external")
	}
	if v.Zeroed {
		w.WriteString(" zeroed")
	}
}

func (w *printer) view(v View) string {
	text := fmt.Sprint("v", v.Value)
	if w.program.has(v.Value) && v.Offset == 0 && isRowMajor(v) && slices.Equal(v.Shape, w.shapes[v.Value]) {
		return text
	}
	text += "[" + joined(v.Shape, ",", strconv.Itoa)
	if !isRowMajor(v) {
		text += ":" + joined(v.Strides, ",", strconv.Itoa)
	}
	text += "]"
	if v.Offset != 0 {
		text += fmt.Sprintf("%+d", v.Offset)
	}
	return text
}

func (w *printer) instr(in *Instr) {
	for i, v := range in.Out {
		if i > 0 {
			w.WriteString(", ")
		}
		if w.program.has(v.Value) && w.isInline[v.Value] {
			w.declare(v.Value)
			w.isInline[v.Value] = false
		} else {
			w.WriteString(w.view(v))
		}
	}
	if len(in.Out) > 0 {
		w.WriteString(" = ")
	}
	w.WriteString(in.Info().Name)
	isUnknown := func(v View) bool { return !w.program.has(v.Value) }
	if slices.ContainsFunc(slices.Concat(in.In, in.Out), isUnknown) || in.Compute != w.program.NewInstr(in.Op, in.Out, in.In...).Compute {
		fmt.Fprintf(w, ".%v", in.Compute)
	}
	fmt.Fprintf(w, "(%s)", joined(in.In, ", ", w.view))
	w.parameters(reflect.ValueOf(in.Op))
	if in.Fast {
		w.WriteString(" fast")
	}
	if in.Recomputed {
		w.WriteString(" recomputed")
	}
	switch source := in.Source; {
	case source == NoSource:
		w.WriteString(" @none")
	case source.IsBackward():
		fmt.Fprintf(w, " @%d.backward", source.Index())
	case source != 0:
		fmt.Fprintf(w, " @%d", source.Index())
	}
}

// parameters writes the fields of an Op that are not zero, and those of the structs that it embeds.
func (w *printer) parameters(op reflect.Value) {
	for field, value := range op.Fields() {
		text := fmt.Sprint(value)
		switch {
		case field.Type == reflect.TypeFor[Expr]():
			fmt.Fprintf(w, " {%s}", exprText(value.Interface().(Expr)))
		case field.Anonymous:
			w.parameters(value)
		case text == fmt.Sprint(reflect.Zero(field.Type)): // unlike IsZero, this tells -0 from 0
		case value.Kind() == reflect.Bool:
			fmt.Fprintf(w, " %s", field.Name)
		default:
			fmt.Fprintf(w, " %s=%s", field.Name, strings.ReplaceAll(text, " ", ","))
		}
	}
}

// exprText nests the terms of e as far as it can. Creating terms in the order in which they end in the text gives e again.
func exprText(e Expr) string {
	uses := map[Ref]int{}
	for _, t := range e.Terms {
		for _, r := range t.Operands() {
			uses[r]++
		}
	}
	for _, r := range e.Results {
		uses[r]++
	}

	var statements []string
	var pending []Ref // the terms that may yet be nested, in order
	texts := make([]string, len(e.Terms))
	namePending := func() {
		for _, r := range pending {
			statements = append(statements, fmt.Sprintf("t%d = %s", r, texts[r]))
		}
		pending = nil
	}
	list := func(refs []Ref) string {
		items := make([]string, len(refs))
		for i, r := range slices.Backward(refs) {
			items[i] = fmt.Sprint("t", r)
			if last := len(pending) - 1; last >= 0 && pending[last] == r {
				items[i], pending = texts[r], pending[:last]
			}
		}
		if slices.ContainsFunc(refs, func(r Ref) bool { return slices.Contains(pending, r) }) {
			namePending()
		}
		return strings.Join(items, ", ")
	}
	for i, t := range e.Terms {
		switch t.Func {
		case Input:
			texts[i] = fmt.Sprint("$", t.Args[0])
		case Constant:
			texts[i] = fmt.Sprint(t.Number)
		default:
			texts[i] = fmt.Sprintf("%v(%s)", t.Func, list(t.Operands()))
		}
		pending = append(pending, Ref(i))
		if uses[Ref(i)] != 1 {
			namePending()
		}
	}
	results := list(e.Results)
	return strings.Join(append(statements, results), "; ")
}

func joined[T any](items []T, separator string, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, separator)
}

// String returns the name of the constant.
func (f Fold) String() string {
	return enumName(f, []string{Sum: "Sum", SumFromZero: "SumFromZero", MaxFirst: "MaxFirst", MaxLast: "MaxLast", MinFirst: "MinFirst", MinLast: "MinLast"})
}

// String returns the name of the constant.
func (a Accuracy) String() string {
	return enumName(a, []string{Checked: "Checked", InOrder: "InOrder", Accurate: "Accurate"})
}

// String returns the name of the constant.
func (r Routine) String() string {
	return enumName(r, []string{Gemm: "Gemm", Gemv: "Gemv", Inner: "Inner"})
}

// String returns the name of the constant.
func (c ConvolveOutput) String() string {
	return enumName(c, []string{ToImages: "ToImages", ToFilters: "ToFilters", ToResults: "ToResults"})
}

// String returns the name of the constant.
func (d Distribution) String() string {
	return enumName(d, []string{Uniform: "Uniform", Normal: "Normal", Binomial: "Binomial"})
}

// enumName returns the name of a constant, or its number if it has none.
func enumName[T ~uint8](constant T, names []string) string {
	if int(constant) < len(names) && names[constant] != "" {
		return names[constant]
	}
	return strconv.Itoa(int(constant))
}
