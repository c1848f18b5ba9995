package lower

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/kernel"
)

// The operands of a CTC loss. Its gradient has one more.
const (
	logProbs = iota
	targets
	inputLengths
	targetLengths
	lossGradient
)

func ctcLoss(b *builder, args []*value) (value, error) {
	x, op := args[logProbs], b.at.node.Op()
	if err := floats(x); err != nil {
		return value{}, err
	}
	if b.hasRunLoss == nil {
		b.hasRunLoss = map[uintptr]bool{}
	}
	b.hasRunLoss[reflect.ValueOf(op).Pointer()] = true
	do := func(args ...G.Value) (G.Value, error) {
		if err := checkCTC(args); err != nil {
			return nil, err
		}
		return op.Do(args...)
	}
	return b.call(Call{Do: do, Foreign: true, op: op}, Form{Kind: Dense, Dtype: x.dtype}, args...), nil
}

// checkCTC refuses what stock would get wrong, or panic at on a goroutine of its own.
func checkCTC(args []G.Value) error {
	shape := args[logProbs].Shape()
	var ints [lossGradient][]int
	for i := targets; i < lossGradient; i++ {
		d, ok := args[i].(*tensor.Dense)
		if !ok || d.Dtype() != tensor.Int || len(shape) != 3 {
			return errors.New("it takes log-probabilities of the shape (time, batch, labels), and three tensors of int")
		}
		ints[i] = d.Ints()
	}
	padded := args[targets].Shape()
	if len(ints[inputLengths]) != shape[1] || len(ints[targetLengths]) != shape[1] || len(padded) == 2 && padded[0] != shape[1] {
		return fmt.Errorf("its targets and lengths are not those of a batch of %d", shape[1])
	}
	rest := ints[targets]
	for i, length := range ints[targetLengths] {
		room := len(rest)
		if len(padded) == 2 {
			rest, room = ints[targets][i*padded[1]:], padded[1]
		}
		if frames := ints[inputLengths][i]; frames < 1 || frames > shape[0] || length < 1 || length > room {
			return fmt.Errorf("sequence %d has %d frames and %d labels: want 1 to %d, and 1 to %d", i, frames, length, shape[0], room)
		}
		if err := kernel.CheckIndices(rest[:length], shape[2]); err != nil {
			return fmt.Errorf("the labels of sequence %d: %w", i, err)
		}
		rest = rest[length:]
	}
	return nil
}

func decodeCTCGradient(d decoder) rule {
	isMean := G.Reduction(d.enum("reduction")) == G.ReductionMean
	forward, _ := d.find("ctcLossOp", reflect.Pointer)
	return func(b *builder, args []*value) (value, error) {
		x, grad := args[logProbs], *args[lossGradient]
		if !b.hasRunLoss[forward.Pointer()] {
			return value{}, errors.New("it needs the loss itself, which is not in this subgraph")
		}
		grad.retype(x.dtype)
		grad.kind, grad.shown = Scalar, nil
		ofLogits := isLogSoftMaxAlong(b.at.operands[logProbs].node, 2)
		do := func(args ...G.Value) (G.Value, error) {
			result, err := d.op.Do(args...)
			if err != nil {
				return nil, err
			}
			if x.dtype == tensor.Float32 {
				mendCTCGradient[float32](result, args, isMean, ofLogits)
			} else {
				mendCTCGradient[float64](result, args, isMean, ofLogits)
			}
			return result, nil
		}
		return b.call(Call{Do: do, Foreign: true}, Form{Dense, x.dtype, x.Shape}, append(slices.Clone(args[:lossGradient]), &grad)...), nil
	}
}

// mendCTCGradient corrects stock's gradient, which is the sum's whatever the
// reduction, and -Inf past a sequence's end. It also has the probabilities added,
// which only a log-softmax's gradient takes out again.
func mendCTCGradient[T kernel.Float](result G.Value, args []G.Value, isMean, ofLogits bool) {
	grad, logs := kernel.Elements[T](Bytes(result)), kernel.Elements[T](Bytes(args[logProbs]))
	frames, labels := kernel.Elements[int](Bytes(args[inputLengths])), kernel.Elements[int](Bytes(args[targetLengths]))
	outer := kernel.Elements[T](Bytes(args[lossGradient]))[0]
	batch, width := len(frames), result.Shape()[2]
	for i := range grad {
		time, sequence := i/width/batch, i/width%batch
		if time >= frames[sequence] {
			grad[i] = 0
			continue
		}
		if !ofLogits {
			grad[i] -= T(math.Exp(float64(logs[i]))) * outer
		}
		if isMean {
			grad[i] /= T(batch * labels[sequence])
		}
	}
}

// isLogSoftMaxAlong reports whether n is a log-softmax along one of its three axes, or a transposition of one.
func isLogSoftMaxAlong(n *G.Node, axis int) bool {
	if x := under(n, "transposeOp"); x != nil {
		pattern := fieldsOf(n.Op()).ints("pattern")
		return axis < len(pattern) && isLogSoftMaxAlong(x, pattern[axis])
	}
	return isLogSoftMax(n, axis-3, axis)
}
