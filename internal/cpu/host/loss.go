package host

import (
	"fmt"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

// This file has the instructions of the cross-entropy losses.

func prepareLabels[T kernel.Float](_ Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	switch values[in.In[0].Value].Type {
	case ir.Int32:
		return labelsOf[T, int32](in)
	case ir.Int64:
		return labelsOf[T, int64](in)
	}
	return nil
}

// labelsOf returns the kernel of a Labels whose input is of type I.
func labelsOf[T kernel.Float, I kernel.Index](in *ir.Instr) backend.Kernel {
	return kernelFunc(func(memory []backend.Memory) error {
		labels, classes := dense[T](memory, &in.Out[0]), dense[T](memory, &in.Out[1])
		for i, label := range dense[I](memory, &in.In[0]) {
			if int64(label) >= int64(len(classes)) {
				return fmt.Errorf("label %d, at position %d, is not one of its %d classes", label, i, len(classes))
			}
			labels[i] = T(max(label, -1))
		}
		for i := range classes {
			classes[i] = T(i)
		}
		return nil
	})
}

// lossKernel runs a LinearCrossEntropy. Threads share each block's products, and then its rows.
type lossKernel[T kernel.Float] struct {
	op ir.LinearCrossEntropy
	ir.LossOperands
	blas func() product.BLAS
	of   ir.Type // its floats
}

func prepareLinearCrossEntropy[T kernel.Float](b Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	op := in.Op.(ir.LinearCrossEntropy)
	return &lossKernel[T]{op, op.Operands(in), b.BLAS, in.Compute}
}

func (k *lossKernel[T]) Run(memory []backend.Memory) error {
	for row := 0; row < k.X.Shape[0]; row += k.Block.Shape[0] {
		for class := 0; class < k.W.Shape[0]; class += k.Block.Shape[1] {
			if err := k.runBlock(memory, row, class); err != nil {
				return err
			}
		}
	}
	return nil
}

// runBlock does the work of the block that begins at a row and a class.
func (k *lossKernel[T]) runBlock(memory []backend.Memory, row, class int) error {
	rows, classes, width := min(k.Block.Shape[0], k.X.Shape[0]-row), k.classesFrom(class), k.X.Shape[1]
	x, w := k.rowsFrom(memory, k.X, row), k.rowsFrom(memory, k.W, class)
	logits := factor[T]{Matrix: rowsOf(dense[T](memory, k.Block), classes)}
	multiply := func(op ir.Product, m, n, depth int, a, b factor[T], c []T) {
		p := product.Product[T]{Product: op, Batch: 1, M: m, N: n, K: depth, A: a.Matrix, B: b.Matrix, StoredA: a.stored, StoredB: b.stored, C: c[:m*n], Fast: true}
		p.Run(k.blas())
	}
	multiply(ir.Product{TransB: true}, rows, classes, width, x, w.transposed(), logits.Data)
	work := workload{units: rows, cycles: 2 * rows * classes}
	if err := work.share(k, task{memory: memory, corner: [2]int{row, class}}); err != nil {
		return err
	}
	if k.op.ToX {
		multiply(ir.Product{Accumulate: class > 0}, rows, width, classes, logits, w, dense[T](memory, k.DX)[row*width:])
	}
	if k.op.ToW {
		multiply(ir.Product{TransA: true, Accumulate: row > 0 || k.op.Accumulate}, classes, width, rows, logits.transposed(), x, dense[T](memory, k.DW)[class*width:])
	}
	return nil
}

// factor is an operand of one of a block's products.
type factor[T kernel.Float] struct {
	product.Matrix[T]
	stored *product.Stored // nil unless it is in a mapped file
}

func (f factor[T]) transposed() factor[T] { return factor[T]{f.Transposed(), f.stored} }

// rowsFrom returns a dense matrix from one of its rows on.
func (k *lossKernel[T]) rowsFrom(memory []backend.Memory, v *ir.View, row int) factor[T] {
	width := v.Shape[1]
	f := factor[T]{Matrix: rowsOf(dense[T](memory, v)[row*width:], width)}
	if m := &memory[v.Value]; m.IsMapped {
		f.stored = &product.Stored{Bytes: m.Bytes, Type: k.of, Offset: v.Offset + row*width}
	}
	return f
}

func (k *lossKernel[T]) classesFrom(class int) int { return min(k.Block.Shape[1], k.W.Shape[0]-class) }

// do measures a range of the block's rows of logits, or replaces them with their gradients.
func (k *lossKernel[T]) do(t task) {
	class := t.corner[1]
	classes := k.classesFrom(class)
	for i := t.from; i < t.to; i++ {
		logits := dense[T](t.memory, k.Block)[i*classes:][:classes]
		ofRow := func(v *ir.View) *T { return &dense[T](t.memory, v)[t.corner[0]+i] }
		greatest, total := ofRow(k.Greatest), ofRow(k.Total)
		label := int(*ofRow(k.Labels)) - class
		hasLabel := label >= 0 && label < classes
		switch {
		case !k.op.IsGradient():
			s := kernel.RunningSoftMax[T]{Greatest: *greatest, Total: float64(*total)}
			if class == 0 {
				s, *ofRow(k.Picked) = kernel.NewRunningSoftMax[T](), 0
			}
			if hasLabel {
				*ofRow(k.Picked) = logits[label]
			}
			s.Add(logits)
			*greatest, *total = s.Greatest, T(s.Total)
		case *ofRow(k.Weights) == 0:
			clear(logits)
		default:
			kernel.ExpLess(logits, *greatest)
			kernel.Scale(logits, *ofRow(k.Weights) / *total)
			if hasLabel {
				logits[label] -= *ofRow(k.Weights)
			}
		}
	}
}
