package lower

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// The operands of a CTC loss. Its gradient has one more.
const (
	logProbs = iota
	targets
	inputLengths
	targetLengths
	lossGradient
)

// ctc is the loss or its gradient. It is a call of our own code, since stock's takes math32's Exp, which is wrong on arm64.
type ctc struct {
	isMean   bool
	ofLogits bool // its operand is a log-softmax, so the gradient can have stock's bits
}

// decodeCTC serves the gradient too.
func decodeCTC(d decoder) rule {
	isMean := G.Reduction(d.Enum("reduction")) == G.ReductionMean
	return func(b *builder, args []*value) (value, error) {
		x := args[logProbs]
		if err := floats(x); err != nil {
			return value{}, err
		}
		c := ctc{isMean, isLogSoftMaxAlong(b.at.operands[logProbs].node, 2)}
		run := map[tensor.Dtype]func(ctc, []G.Value) (G.Value, error){tensor.Float32: runCTC[float32], tensor.Float64: runCTC[float64]}[x.dtype]
		do := func(args ...G.Value) (G.Value, error) { return run(c, args) }
		if len(args) == lossGradient {
			return b.call(Call{Do: do, op: d.op}, bridge.Form{Kind: bridge.Dense, Dtype: x.dtype}, args...), nil
		}
		grad := *args[lossGradient]
		if grad.retype(x.dtype); grad.dtype != x.dtype || grad.Size() != 1 {
			return value{}, mismatch(x, &grad)
		}
		return b.call(Call{Do: do}, bridge.Form{Kind: bridge.Dense, Dtype: x.dtype, Shape: x.Shape}, append(slices.Clone(args[:lossGradient]), &grad)...), nil
	}
}

// ctcJob takes each sequence of a batch as a part.
type ctcJob[T kernel.Float] struct {
	ctc
	sequences []kernel.Alignments[T]
	losses    []T
	gradient  []T // nil for the loss
	outer     T   // the loss's own gradient
}

func (j *ctcJob[T]) Do(i int, scratch []byte) {
	s, room := &j.sequences[i], kernel.Elements[T](scratch)
	if j.gradient == nil {
		j.losses[i] = s.Loss(room)
		return
	}
	outer := j.outer
	if j.isMean {
		outer /= T(len(j.sequences) * len(s.Labels))
	}
	s.Gradient(j.gradient[i*s.Classes:], room, outer, j.ofLogits)
}

func runCTC[T kernel.Float](c ctc, args []G.Value) (G.Value, error) {
	sequences, err := sequencesOf[T](args)
	if err != nil {
		return nil, err
	}
	j, room := &ctcJob[T]{ctc: c, sequences: sequences, losses: make([]T, len(sequences))}, 0
	for i := range sequences {
		room = max(room, sequences[i].Room())
	}
	var shape []int
	if len(args) > lossGradient {
		shape = args[logProbs].Shape()
	}
	out := make([]T, ir.Size(shape))
	result := engine.Over(args[logProbs].Dtype(), shape, kernel.Bytes(out), engine.Stock)
	if shape != nil {
		j.gradient, j.outer = out, kernel.Elements[T](bridge.Bytes(args[lossGradient]))[0]
	}
	team.Run(j, len(sequences), room*int(unsafe.Sizeof(j.outer)))
	if shape != nil {
		return result, nil
	}
	for i, loss := range j.losses {
		if c.isMean {
			loss /= T(len(sequences[i].Labels))
		}
		out[0] += loss
	}
	if c.isMean {
		out[0] /= T(len(sequences))
	}
	return result, nil
}

// sequencesOf checks the operands, and cuts them into the batch's sequences.
func sequencesOf[T kernel.Float](args []G.Value) (sequences []kernel.Alignments[T], err error) {
	shape := args[logProbs].Shape()
	var ints [lossGradient][]int
	for i := targets; i < lossGradient; i++ {
		d, ok := args[i].(*tensor.Dense)
		if !ok || d.Dtype() != tensor.Int || len(shape) != 3 {
			return nil, errors.New("it takes log-probabilities of the shape (time, batch, labels), and three tensors of int")
		}
		ints[i] = kernel.Elements[int](d.Raw)
	}
	padded := args[targets].Shape()
	if len(ints[inputLengths]) != shape[1] || len(ints[targetLengths]) != shape[1] || len(padded) == 2 && padded[0] != shape[1] {
		return nil, fmt.Errorf("its targets and lengths are not those of a batch of %d", shape[1])
	}
	all, rest := kernel.Elements[T](bridge.Bytes(args[logProbs])), ints[targets]
	for i, length := range ints[targetLengths] {
		frames, room := ints[inputLengths][i], len(rest)
		if len(padded) == 2 {
			rest, room = ints[targets][i*padded[1]:], padded[1]
		}
		if frames < 1 || frames > shape[0] || length < 1 || length > room {
			return nil, fmt.Errorf("sequence %d has %d frames and %d labels: want 1 to %d, and 1 to %d", i, frames, length, shape[0], room)
		}
		if err := kernel.CheckIndices(rest[:length], shape[2]); err != nil {
			return nil, fmt.Errorf("the labels of sequence %d: %w", i, err)
		}
		sequences = append(sequences, kernel.Alignments[T]{
			LogProbs: all[i*shape[2]:], Labels: rest[:length], Frames: frames, Classes: shape[2], Stride: shape[1] * shape[2],
		})
		rest = rest[length:]
	}
	return sequences, nil
}

// isLogSoftMaxAlong reports whether n is a log-softmax along one of its three axes, or a transposition of one.
func isLogSoftMaxAlong(n *G.Node, axis int) bool {
	if x := under(n, "transposeOp"); x != nil {
		pattern := stock.FieldsOf(n.Op()).Ints("pattern")
		return axis < len(pattern) && isLogSoftMaxAlong(x, pattern[axis])
	}
	return isLogSoftMax(n, axis-3, axis)
}
