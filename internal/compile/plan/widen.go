package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// widen takes each Convert of a whole external value of a narrow type to its readers, so that the wide copy need not be stored.
// An instruction that can widen an operand reads the narrow value, and a Gather picks before it widens. Any other
// gets its own Convert of the part that it reads. A Call's maker knows its operands by value, so it reads the first Convert's.
func widen(p *planner) bool {
	if !slices.ContainsFunc(p.Values, func(v ir.Value) bool { return v.Type.IsNarrow() }) {
		return false
	}
	w := widener{planner: p, kept: p.spareInstrs, converts: map[ir.ID]ir.Instr{}, isStored: map[ir.ID]bool{}}
	isWritten := p.writtenValues()
	for _, in := range p.Instrs {
		if w.isWholeWidening(in) && !isWritten[in.In[0].Value] { // a later read might find other numbers
			w.converts[in.Out[0].Value] = in
		} else {
			w.add(in)
		}
	}
	for _, id := range p.Results {
		w.store(id)
	}
	p.setInstrs(w.kept)
	return true
}

type widener struct {
	*planner
	kept     []ir.Instr
	converts map[ir.ID]ir.Instr // by the wide value that each writes
	isStored map[ir.ID]bool     // those that are among the kept
}

func (w *widener) isWholeWidening(in ir.Instr) bool {
	if in.Op.Kind() != ir.KindConvert {
		return false
	}
	from, to := w.Values[in.In[0].Value], w.Values[in.Out[0].Value]
	return from.Type.IsNarrow() && from.External && !to.External && w.Covers(in.In[0]) && w.Covers(in.Out[0])
}

// store keeps the Convert that writes a value, if there is one.
func (w *widener) store(id ir.ID) {
	if convert, ok := w.converts[id]; ok && !w.isStored[id] {
		w.kept, w.isStored[id] = append(w.kept, convert), true
	}
}

// add keeps an instruction, with whatever widens its inputs.
func (w *widener) add(in ir.Instr) {
	out := in.Out
	in.In = slices.Clone(in.In)
	for i, v := range in.In {
		convert, isWidened := w.converts[v.Value]
		if !isWidened {
			continue
		}
		narrow := v
		narrow.Value = convert.In[0].Value
		switch kind := in.Op.Kind(); {
		case kind == ir.KindCall:
			w.store(v.Value)
		case kind == ir.KindGather:
			in.In[i], in.Out = narrow, []ir.View{w.Temp(w.TypeOf(narrow), out[0].Shape)}
			defer w.convert(out[0], in.Out[0], in.Source)
		case w.Target.Widens && in.MayWiden(i):
			in.In[i] = narrow
		default:
			convert, in.In[i] = w.Widening(narrow, w.TypeOf(v))
			w.convert(convert.Out[0], convert.In[0], in.Source)
		}
	}
	w.kept = append(w.kept, in)
}

func (w *widener) convert(to, from ir.View, source ir.Source) {
	w.kept = append(w.kept, ir.Instr{Op: ir.Convert{}, In: []ir.View{from}, Out: []ir.View{to}, Source: source})
}
