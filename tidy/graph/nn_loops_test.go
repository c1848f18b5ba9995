package graph_test

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/tidy/nn"
)

// The functions of package nn as plain loops. An array with no data stands for an operand that is left out.

// broadcastAt reads a at an index that has at least as many axes, by NumPy's rule.
func (a array) broadcastAt(index ...int) float64 { return a.at(index[len(index)-len(a.shape):]...) }

// atOr reads a vector, or gives otherwise if that is left out.
func (a array) atOr(i int, otherwise float64) float64 {
	if a.data == nil {
		return otherwise
	}
	return a.data[i]
}

func (a array) width() int { return a.shape[len(a.shape)-1] }

// byRows applies f to each line along the last axis.
func (a array) byRows(f func(row []float64) []float64) array {
	var data []float64
	rows := 0
	for row := range slices.Chunk(a.data, a.width()) {
		data = append(data, f(row)...)
		rows++
	}
	return array{replaced(a.shape, len(a.shape)-1, len(data)/rows), data}
}

func jointShape(a, b []int) []int {
	if len(a) < len(b) {
		a, b = b, a
	}
	joint := slices.Clone(a)
	for i, length := range b {
		axis := len(a) - len(b) + i
		joint[axis] = max(joint[axis], length)
	}
	return joint
}

func innerProduct(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func plainAdd(a, b array) array {
	return tabulate(jointShape(a.shape, b.shape), func(i []int) float64 { return a.broadcastAt(i...) + b.broadcastAt(i...) })
}

func plainMul(a, b array) array {
	return tabulate(jointShape(a.shape, b.shape), func(i []int) float64 { return a.broadcastAt(i...) * b.broadcastAt(i...) })
}

var plainActivations = map[string]func(float64) float64{
	"GELU":     func(x float64) float64 { return x / 2 * (1 + math.Erf(x/math.Sqrt2)) },
	"GELUTanh": func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) },
	"SiLU":     func(x float64) float64 { return x / (1 + math.Exp(-x)) },
	"Clamp":    func(x float64) float64 { return max(-0.7, min(x, 1.1)) },
}

func plainMatMul(a, b array) array {
	batch := jointShape(a.shape[:len(a.shape)-2], b.shape[:len(b.shape)-2])
	row, column := len(batch), len(batch)+1
	return tabulate(append(batch, a.shape[len(a.shape)-2], b.width()), func(i []int) (sum float64) {
		left, right := slices.Clone(i), i
		for k := range a.width() {
			left[column], right[row] = k, k
			sum += a.broadcastAt(left...) * b.broadcastAt(right...)
		}
		return sum
	})
}

func plainLinear(x, w, b array) array {
	return x.byRows(func(row []float64) (y []float64) {
		for weights := range slices.Chunk(w.data, w.width()) {
			y = append(y, innerProduct(row, weights)+b.atOr(len(y), 0))
		}
		return y
	})
}

func plainEmbedding(table, ids array) array {
	return tabulate(append(slices.Clone(ids.shape), table.width()), func(i []int) float64 {
		return table.at(int(ids.at(i...)), i[len(i)-1])
	})
}

func plainNarrow(x array, axis, start, length int) array {
	return tabulate(replaced(x.shape, axis, length), func(i []int) float64 {
		i[axis] += start
		return x.at(i...)
	})
}

func plainTranspose(x array, axes ...int) array {
	shape, from := make([]int, len(axes)), make([]int, len(axes))
	for to, axis := range axes {
		shape[to] = x.shape[axis]
	}
	return tabulate(shape, func(i []int) float64 {
		for to, axis := range axes {
			from[axis] = i[to]
		}
		return x.at(from...)
	})
}

func plainLayerNorm(x, scale, bias array, eps float64) array {
	return x.byRows(func(row []float64) (y []float64) {
		mean, variance := average(row), spread(row)
		for i, x := range row {
			y = append(y, (x-mean)/math.Sqrt(variance+eps)*scale.atOr(i, 1)+bias.atOr(i, 0))
		}
		return y
	})
}

func plainRMSNorm(x, scale array, eps float64) array {
	return x.byRows(func(row []float64) (y []float64) {
		root := math.Sqrt(innerProduct(row, row)/float64(len(row)) + eps)
		for i, x := range row {
			y = append(y, x/root*scale.atOr(i, 1))
		}
		return y
	})
}

// plainBatchNorm measures the batch if mean and variance are left out.
func plainBatchNorm(x, scale, bias, mean, variance array, eps float64) array {
	if mean.data == nil {
		channels := make([][]float64, x.shape[1])
		for i := range indices(x.shape) {
			channels[i[1]] = append(channels[i[1]], x.at(i...))
		}
		for _, channel := range channels {
			mean.data, variance.data = append(mean.data, average(channel)), append(variance.data, spread(channel))
		}
	}
	return tabulate(x.shape, func(i []int) float64 {
		c := i[1]
		return (x.at(i...)-mean.data[c])/math.Sqrt(variance.data[c]+eps)*scale.atOr(c, 1) + bias.atOr(c, 0)
	})
}

func plainConv2d(x, w, b array, o nn.ConvOptions) array {
	shape := []int{x.shape[0], w.shape[0], 0, 0}
	for axis := range 2 {
		o.Stride[axis], o.Dilation[axis] = max(o.Stride[axis], 1), max(o.Dilation[axis], 1)
		shape[2+axis] = (x.shape[2+axis]+2*o.Padding[axis]-o.Dilation[axis]*(w.shape[2+axis]-1)-1)/o.Stride[axis] + 1
	}
	return tabulate(shape, func(i []int) float64 {
		sum, group := b.atOr(i[1], 0), i[1]/(w.shape[0]/max(o.Groups, 1))
		for c := range w.shape[1] {
			for down := range w.shape[2] {
				for across := range w.shape[3] {
					row := i[2]*o.Stride[0] - o.Padding[0] + down*o.Dilation[0]
					column := i[3]*o.Stride[1] - o.Padding[1] + across*o.Dilation[1]
					if row >= 0 && row < x.shape[2] && column >= 0 && column < x.shape[3] {
						sum += x.at(i[0], group*w.shape[1]+c, row, column) * w.at(i[1], c, down, across)
					}
				}
			}
		}
		return sum
	})
}

// logSumExp is -Inf if every element is.
func logSumExp(xs []float64) float64 {
	greatest, sum := max(slices.Max(xs), -math.MaxFloat64), 0.0
	for _, x := range xs {
		sum += math.Exp(x - greatest)
	}
	return greatest + math.Log(sum)
}

// plainAttention takes the first query to be at the position at among the keys.
func plainAttention(q, k, v, mask array, o nn.AttentionOptions, at int) array {
	y := array{shape: replaced(q.shape, 3, v.width())}
	scale := cmp.Or(o.Scale, 1/math.Sqrt(float64(q.width())))
	rowOf := func(a array, batch, head, time int) []float64 {
		head /= q.shape[1] / a.shape[1]
		return a.data[((batch*a.shape[1]+head)*a.shape[2]+time)*a.width():][:a.width()]
	}
	for i := range indices(q.shape[:3]) {
		scores := make([]float64, k.shape[2])
		if o.Causal {
			scores = scores[:min(len(scores), at+i[2]+1)]
		}
		for key := range scores {
			scores[key] = scale * innerProduct(rowOf(q, i[0], i[1], i[2]), rowOf(k, i[0], i[1], key))
			if mask.data != nil {
				scores[key] += mask.broadcastAt(i[0], i[1], i[2], key)
			}
		}
		mixed, logTotal := make([]float64, v.width()), logSumExp(scores)
		for key, score := range scores {
			if math.IsInf(score, -1) {
				continue
			}
			weight := math.Exp(score - logTotal)
			for j, value := range rowOf(v, i[0], i[1], key) {
				mixed[j] += weight * value
			}
		}
		y.data = append(y.data, mixed...)
	}
	return y
}

func plainCrossEntropy(logits, labels array) array {
	var sum, count float64
	for i, label := range labels.data {
		if label >= 0 {
			row := logits.data[i*logits.width():][:logits.width()]
			sum += logSumExp(row) - row[int(label)]
			count++
		}
	}
	return array{data: []float64{sum / max(count, 1)}}
}
