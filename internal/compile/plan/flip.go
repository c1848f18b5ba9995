package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// flip has products read a transposed matrix where it lies, so that the Copy that transposes it is left for prune to drop.
// A Product's bits do not depend on which way its operands are stored.
func flip(p *planner) (changed bool) {
	if !p.Target.OwnsProducts || !slices.ContainsFunc(p.Instrs, p.isReorderingCopy) {
		return false
	}
	flow, isWritten := p.dataflow(), p.writtenValues()
	for _, in := range p.Instrs {
		if !p.isReorderingCopy(in) {
			continue
		}
		source, copied := in.In[0], in.Out[0].Value
		if from := p.Values[source.Value]; from.External && isWritten[source.Value] || !from.External && from.Bytes() > p.Values[copied].Bytes() {
			continue // a later read might find other numbers, or would keep more memory alive
		}
		readers := flow.readers.of(copied)
		needsCopy := func(reader int32) bool {
			return reader == atEnd || p.flippedOperands(&p.Instrs[reader], copied, source) == nil
		}
		if slices.ContainsFunc(readers, needsCopy) {
			continue
		}
		for _, reader := range readers {
			p.Instrs[reader].In, changed = p.flippedOperands(&p.Instrs[reader], copied, source), true
		}
	}
	return changed
}

// isReorderingCopy reports whether in fills a temporary with the elements of a view that is not dense.
func (p *planner) isReorderingCopy(in ir.Instr) bool {
	return in.Op.Kind() == ir.KindCopy && !in.In[0].Dense() && !p.Values[in.Out[0].Value].External && in.Out[0].Dense() && p.Covers(in.Out[0])
}

// flippedOperands returns the inputs of a Product, with views of source in place of its dense copy.
// It returns nil for any other instruction, and if the Product reads only a part of the copy, or could not read source.
func (p *planner) flippedOperands(in *ir.Instr, copied ir.ID, source ir.View) []ir.View {
	op, ok := in.Op.(ir.Product)
	if !ok || p.Target.StockBits && needsLongLines(op, in) {
		return nil
	}
	operands := slices.Clone(in.In)
	for i, isTransposed := range [...]bool{op.TransA, op.TransB} {
		if operands[i].Value != copied {
			continue
		}
		stored := transposedIf(isTransposed, operands[i])
		flipped, ok := source.Reshape(stored.Shape)
		if !ok || !stored.Dense() || !p.Covers(stored) || !flipped.IsFlipped() {
			return nil
		}
		operands[i] = transposedIf(isTransposed, flipped)
	}
	return operands
}

// needsLongLines reports whether Gonum may take a product's sums whole, and they are long. To keep its bits, each thread would
// transpose whole lines of a flipped operand into scratch, which no plan counts and which could be as large as the copy.
func needsLongLines(op ir.Product, in *ir.Instr) bool {
	const longestLine = 1 << 14
	const longestSide = 192 // of a result whose sums Gonum does not cut into blocks
	m, k, n := in.In[0].Shape[1], in.In[0].Shape[2], in.In[1].Shape[2]
	return k > longestLine && (op.Routine == ir.Gemv || op.TakesDots() && max(m, n) <= longestSide)
}

func transposedIf(condition bool, v ir.View) ir.View {
	if condition {
		return v.Transposed()
	}
	return v
}
