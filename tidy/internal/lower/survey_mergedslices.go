package lower

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Gorgonia hashes each bound of a slice as one byte, so slices of one node whose bounds differ by a multiple of
// 256 become one node. What is left is a slice that was made or is read more than once, and an equal piece
// that nothing reads.

// hashedBounds is how many bounds Gorgonia's hash of a slice tells apart.
const hashedBounds = 256

// piece is a range of a node's positions on one axis.
type piece struct {
	of               *G.Node
	axis, start, end int
}

// pieceOf returns the piece that n is, if it is a slice with bounds.
func pieceOf(n *G.Node) (piece, bool) {
	op, ok := n.Op().(interface{ IsSlice() tensor.Slice })
	if !ok || stock.OpType(n) != "sliceOp" || op.IsSlice() == nil {
		return piece{}, false
	}
	p := piece{stock.Children(n)[0], stock.FieldsOf(n.Op()).Int("along"), op.IsSlice().Start(), op.IsSlice().End()}
	if p.axis < 0 || p.axis >= len(p.of.Shape()) {
		return piece{}, false
	}
	p.end = min(p.end, p.length())
	return p, 0 <= p.start && p.start < p.end
}

// length is that of the axis.
func (p piece) length() int { return p.of.Shape()[p.axis] }

func (c *Graph) warnOfMergedSlices(whole *G.ExprGraph) {
	type slicedAxis struct {
		of   *G.Node
		axis int
	}
	var axes []slicedAxis
	parts := map[slicedAxis][]*vertex{}
	for _, v := range c.all {
		if p, ok := pieceOf(v.node); ok && !v.fromGradient && p.length() > hashedBounds {
			l := slicedAxis{p.of, p.axis}
			if parts[l] == nil {
				axes = append(axes, l)
			}
			parts[l] = append(parts[l], v)
		}
	}
	if axes == nil {
		return
	}
	readers := c.readers()
	for _, l := range axes {
		c.warnOfMergedAmong(whole, readers, parts[l])
	}
}

// warnOfMergedAmong warns once if any of the slices of one node along one axis seems to be two.
func (c *Graph) warnOfMergedAmong(whole *G.ExprGraph, readers readers, parts []*vertex) {
	pieces := make([]piece, len(parts))
	for i, v := range parts {
		pieces[i], _ = pieceOf(v.node)
	}
	starts := slices.SortedFunc(slices.Values(pieces), func(a, b piece) int { return a.start - b.start })
	for i := 1; i < len(starts); i++ { // each end becomes the greatest so far, so that isRead needs only one piece
		starts[i].end = max(starts[i].end, starts[i-1].end)
	}
	isRead := func(start, end int) bool {
		before, _ := slices.BinarySearchFunc(starts, end, func(p piece, end int) int { return p.start - end })
		return before > 0 && starts[before-1].end > start
	}
	const many = 8 // rows that are looked up in a table
	of, tiles := c.byNode[pieces[0].of], isTiling(pieces)
	isLookup := len(pieces) >= many && starts[len(starts)-1].start-starts[0].start >= hashedBounds
	if of == nil {
		return
	}
	isOfALeaf, isReadWhole := baseOf(of).isLeaf(), readers.readWhole(of, len(parts))
	seemsMerged := func(v *vertex, p piece) bool {
		isRemade := c.isMadeMoreOftenThanItsOperand(whole, v.node)
		switch width := p.end - p.start; {
		case tiles && !isOfALeaf && isRemade && c.timesMade(whole, v.node)*max(width, hashedBounds) == p.length():
			return true // once for each part
		case isReadWhole:
			return false
		case tiles && (len(pieces) > 1 || readers.meetsItself(v)):
			return true
		case !isLookup && (isOfALeaf || width == 1):
			return false // a first token, or a part of a mask or of a table of positions, is all that many a right program reads
		}
		return isRemade || readers.readTwice(v, tiles)
	}
	for i, v := range parts {
		p := pieces[i]
		if !v.needed || !seemsMerged(v, p) {
			continue
		}
		for shift := -p.start / hashedBounds * hashedBounds; p.end+shift <= p.length(); shift += hashedBounds {
			if !isRead(p.start+shift, p.end+shift) {
				c.warn("merged-slices", v, "it is %d:%d on axis %d of a node of shape %v, and nothing reads %d:%d. "+
					"Gorgonia takes slices whose bounds differ by a multiple of 256 for one node. "+
					"If you took both, use nn.Narrow or nn.Split, or nn.Embedding for the rows of a table: those are never merged",
					p.start, p.end, p.axis, p.of.Shape(), p.start+shift, p.end+shift)
				return
			}
		}
	}
}

// isTiling reports whether the pieces, and those that they would be merged with, cut their axis into equal parts.
func isTiling(pieces []piece) bool {
	var covered [hashedBounds]bool
	for _, p := range pieces {
		if p.length()%(p.end-p.start) != 0 {
			continue
		}
		for at := p.start; at < min(p.end, p.start+hashedBounds); at++ {
			covered[at%hashedBounds] = true
		}
	}
	return !slices.Contains(covered[:], false)
}

// readers lists, for each vertex, those that the graph's author made from its elements, once for each use. A nil stands for the caller.
type readers [][]*vertex

func (c *Graph) readers() readers {
	all := make(readers, len(c.all))
	for _, n := range c.Outputs {
		if v := c.byNode[n]; v != nil && (v.users == 0 || len(all[v.index]) > 0) {
			all[v.index] = append(all[v.index], nil)
		}
	}
	for _, v := range slices.Backward(c.all) {
		isAuthors := v.byAuthor || len(all[v.index]) > 0 || v.users == 0 && !isGradient(v.node)
		if v.fromGradient || !isAuthors || v.role != computed || stock.OpType(v.node) == "sizeOp" || isExtraReadOfAnActivation(v, all[v.index]) {
			continue
		}
		for _, child := range stock.Children(v.node) {
			if operand := c.byNode[child]; operand != nil {
				all[operand.index] = append(all[operand.index], v)
			}
		}
	}
	return all
}

// isExtraReadOfAnActivation reports whether v is a node by which Rectify, LeakyRelu or Mish reads its operand once more.
func isExtraReadOfAnActivation(v *vertex, readers []*vertex) bool {
	_, mask := operandsOf(v.node, "⊙")
	return isComparison(v.node) || is(mask, "<") || is(v.node, "softplus") && slices.ContainsFunc(readers, func(r *vertex) bool { return r != nil && is(r.node, "tanh") })
}

// baseOf returns what v is a view of, or else v.
func baseOf(v *vertex) *vertex {
	for isView(v.node) && len(v.operands) == 1 {
		v = v.operands[0]
	}
	return v
}

// readWhole reports whether v has readers besides the given number of known slices. G.Slice takes each earlier axis with a node of its own, which it looks through.
func (r readers) readWhole(v *vertex, known int) bool {
	for len(r[v.index]) <= known {
		if stock.OpType(v.node) != "sliceOp" || len(v.operands) != 1 || !slices.Equal(v.node.Shape(), v.operands[0].node.Shape()) {
			return false
		}
		v, known = v.operands[0], 1
	}
	return true
}

// readTwice reports whether a slice has several readers. What merged slices go through floatsOfOneShape is merged too,
// so it looks through the other axes' slices, and for parts of a split through all views.
func (r readers) readTwice(v *vertex, isSplit bool) bool {
	for len(r[v.index]) == 1 {
		next := r[v.index][0]
		if next == nil || stock.OpType(next.node) != "sliceOp" && (!isSplit || !isView(next.node)) {
			return false
		}
		v = next
	}
	return len(r[v.index]) > 1
}

// meetsItself reports whether a chain of single readers leads from v to a node that is both operands of
// another, perhaps transposed as one. That is where parts that went through the same layer come together.
func (r readers) meetsItself(v *vertex) bool {
	hasLayer := false // after a layer, a node times itself is just a square, as in a squared error
	for len(r[v.index]) == 1 && r[v.index][0] != nil {
		v = r[v.index][0]
		hasLayer = hasLayer || !isView(v.node) && stock.OpType(v.node) != "elemUnaryOp"
	}
	isV := func(operand *G.Node) bool { return operand == v.node || under(operand, "transposeOp") == v.node }
	return slices.ContainsFunc(r[v.index], func(reader *vertex) bool {
		if reader == nil || hasLayer && is(reader.node, "⊙") {
			return false
		}
		operands := stock.Children(reader.node)
		return len(operands) > 1 && isV(operands[0]) && isV(operands[1])
	})
}
