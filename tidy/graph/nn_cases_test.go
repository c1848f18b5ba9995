package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/nn"
)

// The oracle's cases for package nn.

var (
	activations = map[string]func(node) (node, error){
		"GELU": nn.GELU, "GELUTanh": nn.GELUTanh, "SiLU": nn.SiLU,
		"Clamp": func(x node) (node, error) { return nn.Clamp(x, -0.7, 1.1) },
	}
	integerTypes = []tensor.Dtype{G.Int, G.Int32, G.Int64}
)

// beside adds a variable that is not differentiated to the graph of n.
func beside(n node, a array, dt tensor.Dtype) node {
	if a.data == nil {
		return nil
	}
	name := G.WithName(fmt.Sprint("fixed", len(n.Graph().AllNodes())))
	return G.NodeFromAny(n.Graph(), a.value(dt), name)
}

// drawn returns an array of integers from low up to high, which depends on its arguments alone.
func drawn(shape []int, low, high int) array {
	r := rand.New(rand.NewPCG(uint64(high), uint64(len(shape))))
	return tabulate(shape, func([]int) float64 { return float64(low + r.IntN(high-low)) })
}

// optional returns an operand, or nothing if the list is too short to have it.
func optional[T any](operands []T, i int) (operand T) {
	if i < len(operands) {
		return operands[i]
	}
	return operand
}

// smallLayerCases have odd lengths, and a length of 1 in every position.
func smallLayerCases() (cs cases) {
	for _, shape := range shapes {
		cs.activations(shape)
		cs.pairs(shape, shape)
		cs.embeddings([]int{5, 3}, shape)
		for axis := range shape {
			cs.pairs(shape, replaced(shape, axis, 1)[axis/2:])
			cs.narrows(shape, axis)
		}
		if len(shape) > 0 {
			cs.rowwise(shape, 3)
		}
		if len(shape) > 1 {
			cs.batchNorms(shape)
		}
	}
	for _, pair := range [][2][]int{{{}, {2, 3}}, {{3, 1}, {3}}, {{1, 3}, {3, 1}}, {{2, 1, 3, 1}, {3, 1, 2}}, {{2, 1, 2, 1, 3}, {3, 1, 2, 1}}} {
		cs.pairs(pair[0], pair[1])
	}
	cs.embeddings([]int{1, 4}, []int{3})
	cs.embeddings([]int{4, 1}, []int{2, 3})
	cs.rowwise([]int{3, 5}, 1)
	for _, mkn := range [][3]int{{3, 5, 2}, {3, 3, 3}, {1, 3, 2}, {2, 1, 3}, {2, 3, 1}, {1, 1, 1}} {
		for _, batches := range [][2][]int{{}, {{2}, {2}}, {{2, 3}, {}}, {{}, {3}}, {{2}, {1, 1}}, {{2, 1}, {3}}} {
			cs.matMul(slices.Concat(batches[0], mkn[:2]), slices.Concat(batches[1], mkn[1:]))
		}
	}
	for _, o := range []nn.ConvOptions{
		{}, {Stride: [2]int{2, 1}, Padding: [2]int{1, 2}}, {Stride: [2]int{1, 3}, Padding: [2]int{3, 1}, Dilation: [2]int{2, 1}},
		{Stride: [2]int{2, 2}, Padding: [2]int{1, 1}, Dilation: [2]int{1, 2}},
	} {
		for _, c := range [][3]int{{3, 2, 0}, {1, 1, 1}, {4, 6, 2}, {6, 3, 3}, {3, 3, 3}, {2, 6, 2}} { // channels, filters and groups
			o.Groups = c[2]
			depth := c[0] / max(c[2], 1)
			cs.conv2d([]int{2, c[0], 5, 4}, []int{c[1], depth, 3, 2}, o)
			cs.conv2d([]int{1, c[0], 1, 3}, []int{c[1], depth, 1, 1}, o)
		}
	}
	cs.conv2d([]int{2, 2, 3, 3}, []int{2, 2, 3, 3}, nn.ConvOptions{})
	cs.conv2d([]int{2, 2, 3, 1}, []int{2, 1, 3, 1}, nn.ConvOptions{Groups: 2})
	for _, s := range []attentionSizes{
		{2, 3, 3, 5, 5, 3, 3}, {2, 4, 2, 3, 5, 3, 2}, {1, 3, 1, 5, 2, 2, 3}, {2, 1, 1, 1, 4, 3, 1}, {1, 2, 2, 3, 1, 1, 2}, {1, 1, 1, 1, 1, 1, 1},
	} {
		cs.attentions(s, nil, []int{s.keys}, []int{s.batch, 1, 1, s.keys}, []int{s.queries, 1}, []int{s.batch, s.heads, s.queries, s.keys})
		cs.cachedAttentions(s, 0, 0)
		cs.cachedAttentions(s, 3, 2)
	}
	return cs
}

// largeLayerCases fill whole tiles and blocks, or go just past them.
func largeLayerCases() (cs cases) {
	for _, shape := range [][]int{{2, 256}, {512, 2}, {2, 64, 3}, {3, 1031}} {
		cs.activations(shape)
		cs.pairs(shape, shape[1:])
		cs.pairs(shape, replaced(shape, 1, 1))
		cs.narrows(shape, slices.Index(shape, slices.Max(shape)))
		cs.rowwise(shape, 64)
		cs.batchNorms(shape)
	}
	cs.batchNorms([]int{2, 3, 16, 64})
	cs.embeddings([]int{256, 64}, []int{2, 64})
	cs.embeddings([]int{3, 5}, []int{1025})
	cs.matMul([]int{2, 64, 64}, []int{2, 64, 3})
	cs.matMul([]int{2, 3, 256}, []int{256, 64})
	cs.matMul([]int{65, 3}, []int{2, 3, 257})
	same := [2]int{1, 1}
	cs.conv2d([]int{1, 2, 16, 64}, []int{2, 2, 3, 3}, nn.ConvOptions{Padding: same})
	cs.conv2d([]int{2, 64, 2, 4}, []int{64, 32, 1, 1}, nn.ConvOptions{Groups: 2})
	cs.conv2d([]int{2, 64, 4, 4}, []int{64, 1, 3, 3}, nn.ConvOptions{Padding: same, Groups: 64})
	cs.conv2d([]int{1, 2, 5, 256}, []int{4, 1, 3, 3}, nn.ConvOptions{Padding: same, Groups: 2})
	cs.conv2d([]int{2, 2, 9, 67}, []int{2, 1, 5, 5}, nn.ConvOptions{Stride: [2]int{2, 2}, Padding: same, Groups: 2})
	for _, s := range []attentionSizes{{1, 2, 1, 64, 64, 64, 64}, {1, 1, 1, 256, 256, 4, 4}, {1, 2, 1, 97, 257, 3, 5}, {1, 1, 1, 290, 270, 2, 3}, {2, 4, 2, 1, 513, 8, 256}} {
		cs.attentions(s, nil, []int{s.queries, s.keys})
	}
	cs.cachedAttentions(attentionSizes{1, 4, 2, 1, 1, 64, 64}, 256, 255)
	cs.cachedAttentions(attentionSizes{1, 2, 1, 100, 100, 3, 2}, 200, 20)
	cs.linearCrossEntropy([]int{2051, 2}, 515) // more than one block, in rows and in classes
	return cs
}

func (cs *cases) activations(shape []int) {
	for _, name := range sorted(activations) {
		cs.one(name, shape, activations[name], func(x array) array { return x.apply(plainActivations[name]) })
	}
}

func (cs *cases) two(name string, a, b []int, build func(a, b node) (node, error), want func(a, b array) array) {
	cs.add(name, [][]int{a, b}, func(x ...node) (node, error) { return build(x[0], x[1]) }, func(x ...array) array { return want(x[0], x[1]) })
}

func (cs *cases) pairs(a, b []int) {
	if len(*cs)%4 < 2 {
		a, b = b, a
	}
	cs.two("Add", a, b, nn.Add, plainAdd)
	cs.two("Mul", b, a, nn.Mul, plainMul)
}

func (cs *cases) matMul(a, b []int) { cs.two("MatMul", a, b, nn.MatMul, plainMatMul) }

func (cs *cases) embeddings(table, shape []int) {
	ids, dt := drawn(shape, 0, table[0]), integerTypes[len(*cs)%3]
	cs.one("Embedding", table, func(x node) (node, error) { return nn.Embedding(x, beside(x, ids, dt)) },
		func(x array) array { return plainEmbedding(x, ids) }, shape, dt)
}

func (cs *cases) narrows(shape []int, axis int) {
	whole := shape[axis]
	start, length := whole/2, (whole+2)/3
	cs.one("Narrow", shape, func(x node) (node, error) { return nn.Narrow(x, axis-len(shape), start-whole, length) },
		func(x array) array { return plainNarrow(x, axis, start, length) }, axis)

	parts := whole
	if whole%2 == 0 {
		parts = 2
	} else if whole > 5 {
		return
	}
	cs.one("Split, the first part times the last", shape, func(x node) (node, error) {
		all := must(nn.Split(x, axis, parts))
		return nn.Mul(all[0], all[parts-1])
	}, func(x array) array {
		return plainMul(plainNarrow(x, axis, 0, whole/parts), plainNarrow(x, axis, whole-whole/parts, whole/parts))
	}, axis)
}

// rowwise adds the functions that work along the last axis.
func (cs *cases) rowwise(shape []int, outputs int) {
	rows, width := shape[:len(shape)-1], shape[len(shape)-1:]
	for _, operands := range [][][]int{{shape}, {shape, width, width}} {
		cs.add("LayerNorm", operands, func(x ...node) (node, error) { return nn.LayerNorm(x[0], optional(x, 1), optional(x, 2), 0.03) },
			func(x ...array) array { return plainLayerNorm(x[0], optional(x, 1), optional(x, 2), 0.03) })
		cs.add("RMSNorm", operands[:min(len(operands), 2)], func(x ...node) (node, error) { return nn.RMSNorm(x[0], optional(x, 1), 0.03) },
			func(x ...array) array { return plainRMSNorm(x[0], optional(x, 1), 0.03) })
	}
	cs.two("LayerNorm with a bias alone", shape, width, func(x, bias node) (node, error) { return nn.LayerNorm(x, nil, bias, 0.2) },
		func(x, bias array) array { return plainLayerNorm(x, array{}, bias, 0.2) })
	linear := [][]int{shape, {outputs, width[0]}, {outputs}}
	for _, operands := range [][][]int{linear[:2], linear} {
		cs.add("Linear", operands, func(x ...node) (node, error) { return nn.Linear(x[0], x[1], optional(x, 2)) },
			func(x ...array) array { return plainLinear(x[0], x[1], optional(x, 2)) })
	}
	labels, dt := drawn(rows, -min(len(rows), 1), width[0]), integerTypes[len(shape)%3]
	cs.one("CrossEntropy", shape, func(x node) (node, error) { return nn.CrossEntropy(x, beside(x, labels, dt)) },
		func(x array) array { return plainCrossEntropy(x, labels) })
	cs.linearCrossEntropy(shape, outputs)
}

func (cs *cases) linearCrossEntropy(shape []int, classes int) {
	rows := shape[:len(shape)-1]
	labels, dt := drawn(rows, -min(len(rows), 1), classes), integerTypes[len(shape)%3]
	cs.two("LinearCrossEntropy", shape, []int{classes, shape[len(rows)]},
		func(x, w node) (node, error) { return nn.LinearCrossEntropy(x, w, beside(x, labels, dt)) },
		func(x, w array) array { return plainCrossEntropy(plainLinear(x, w, array{}), labels) })
}

func (cs *cases) batchNorms(shape []int) {
	channels := shape[1:2]
	mean, variance := drawn(channels, -2, 2), drawn(channels, 1, 5)
	for i, mode := range []string{"training", "training", "eval", "frozen"} {
		if mode == "training" && tensor.Shape(shape).TotalSize() == shape[1] {
			continue
		}
		operands := [][]int{shape, channels, channels}[:[]int{1, 3, 3, 2}[i]]
		cs.add("BatchNorm", operands, func(x ...node) (node, error) {
			o, dt := nn.NormOptions{Eps: 0.03, Frozen: mode == "frozen"}, x[0].Dtype()
			return nn.BatchNorm(x[0], optional(x, 1), optional(x, 2), beside(x[0], mean, dt), beside(x[0], variance, dt), o)
		}, func(x ...array) array {
			if mode == "training" {
				return plainBatchNorm(x[0], optional(x, 1), optional(x, 2), array{}, array{}, 0.03)
			}
			return plainBatchNorm(x[0], optional(x, 1), optional(x, 2), mean, variance, 0.03)
		}, mode).eval = mode == "eval"
	}
}

func (cs *cases) conv2d(images, filters []int, o nn.ConvOptions) {
	operands := [][]int{images, filters, filters[:1]}
	if len(*cs)%5 < 2 {
		operands = operands[:2]
	}
	cs.add("Conv2d", operands, func(x ...node) (node, error) { return nn.Conv2d(x[0], x[1], optional(x, 2), o) },
		func(x ...array) array { return plainConv2d(x[0], x[1], optional(x, 2), o) }, o)
}

type attentionSizes struct{ batch, heads, keyHeads, queries, keys, keyWidth, valueWidth int }

func (s attentionSizes) shapes() [][]int {
	return [][]int{{s.batch, s.heads, s.queries, s.keyWidth}, {s.batch, s.keyHeads, s.keys, s.keyWidth}, {s.batch, s.keyHeads, s.keys, s.valueWidth}}
}

// drawnMask hides about a quarter of the keys, and shifts the scores of the others. There is no mask for a nil shape.
func drawnMask(shape []int) array {
	if shape == nil {
		return array{}
	}
	return drawn(shape, 0, 4).apply(func(x float64) float64 { return []float64{0, 0.5, math.Inf(-1), -1}[int(x)] })
}

func (cs *cases) attentions(s attentionSizes, masks ...[]int) {
	for _, shape := range masks {
		mask := drawnMask(shape)
		for _, o := range []nn.AttentionOptions{{Scale: 0.3}, {Causal: true}} {
			cs.add("Attention", s.shapes(), func(x ...node) (node, error) {
				o := o
				o.Mask = beside(x[0], mask, x[0].Dtype())
				return nn.Attention(x[0], x[1], x[2], o)
			}, func(x ...array) array { return plainAttention(x[0], x[1], x[2], mask, o, 0) }, "mask", shape, "causal", o.Causal)
		}
	}
}

// cachedAttentions have a cache that is filled up to at, has room for the new keys and spare more, and holds NaN from at on.
func (cs *cases) cachedAttentions(s attentionSizes, at, spare int) {
	most, dt := at+s.keys+spare, integerTypes[len(*cs)/2%3]
	cacheFor := func(shape []int) array {
		before := drawn(replaced(shape, 2, most), -8, 8)
		return tabulate(before.shape, func(i []int) float64 {
			if i[2] >= at {
				return math.NaN()
			}
			return before.at(i...) / 8
		})
	}
	keys, values := cacheFor(s.shapes()[1]), cacheFor(s.shapes()[2])
	appended := func(cache, x array) array {
		return tabulate(replaced(x.shape, 2, at+s.keys), func(i []int) float64 {
			if i[2] < at {
				return cache.at(i...)
			}
			return x.at(i[0], i[1], i[2]-at, i[3])
		})
	}
	for _, mask := range []array{{}, drawnMask([]int{s.queries, most})} {
		for _, causal := range []bool{false, true} {
			cs.add("Attention with a cache", s.shapes(), func(x ...node) (node, error) {
				q, float := x[0], x[0].Dtype()
				return nn.Attention(q, x[1], x[2], nn.AttentionOptions{
					Causal: causal, Mask: beside(q, mask, float),
					Keys: beside(q, keys, float), Values: beside(q, values, float), At: beside(q, array{data: []float64{float64(at)}}, dt),
				})
			}, func(x ...array) array {
				return plainAttention(x[0], appended(keys, x[1]), appended(values, x[2]), mask, nn.AttentionOptions{Causal: causal}, at)
			}, "at", at, "of", most, "mask", mask.shape, "causal", causal)
		}
	}
}

// An operandForm makes an operand of a shape as a view of an input, of the shape that it returns. That is nil if it cannot.
type operandForm func(shape []int) (input []int, build func(node) node, want func(array) array)

var operandForms = map[string]operandForm{
	"transposed": func(shape []int) ([]int, func(node) node, func(array) array) {
		if len(shape) < 2 {
			return nil, nil, nil
		}
		return permuted(shape, reversedAxes(len(shape)))
	},
	"with its middle axes swapped": func(shape []int) ([]int, func(node) node, func(array) array) {
		if len(shape) != 4 {
			return nil, nil, nil
		}
		return permuted(shape, []int{0, 2, 1, 3})
	},
	"narrowed": func(shape []int) ([]int, func(node) node, func(array) array) {
		if len(shape) == 0 {
			return nil, nil, nil
		}
		last := len(shape) - 1
		return replaced(shape, last, shape[last]+3), func(x node) node { return G.Must(nn.Narrow(x, last, 1, shape[last])) },
			func(x array) array { return plainNarrow(x, last, 1, shape[last]) }
	},
	"sliced with a step": func(shape []int) ([]int, func(node) node, func(array) array) {
		last := len(shape) - 1
		if last < 0 || slices.Contains(shape, 1) || shape[last] > 100 { // Gorgonia drops such axes, and merges long slices
			return nil, nil, nil
		}
		steps := append(make([]tensor.Slice, last), G.S(0, 2*shape[last], 2))
		return replaced(shape, last, 2*shape[last]), func(x node) node { return G.Must(G.Slice(x, steps...)) }, func(x array) array {
			return tabulate(shape, func(i []int) float64 { return x.at(replaced(i, last, 2*i[last])...) })
		}
	},
	"repeated along its first axis": func(shape []int) ([]int, func(node) node, func(array) array) { return repeated(shape, 0) },
	"repeated along its last axis":  func(shape []int) ([]int, func(node) node, func(array) array) { return repeated(shape, len(shape)-1) },
}

func reversedAxes(count int) (axes []int) {
	for i := range count {
		axes = append(axes, count-1-i)
	}
	return axes
}

// permuted takes axes that are their own inverse.
func permuted(shape, axes []int) (input []int, build func(node) node, want func(array) array) {
	for _, axis := range axes {
		input = append(input, shape[axis])
	}
	return input, func(x node) node { return G.Must(G.Transpose(x, axes...)) }, func(x array) array { return plainTranspose(x, axes...) }
}

func repeated(shape []int, axis int) (input []int, build func(node) node, want func(array) array) {
	if len(shape) < 2 || len(shape) > 4 || slices.Contains(shape, 1) {
		return nil, nil, nil
	}
	return replaced(shape, axis, 1), func(x node) node {
		whole, _, err := G.Broadcast(x, beside(x, drawn(shape, 0, 1), x.Dtype()), G.NewBroadcastPattern([]byte{byte(axis)}, nil))
		return must(whole, err)
	}, func(x array) array { return tabulate(shape, func(i []int) float64 { return x.at(i...) }) }
}

// withOperands returns c with every operand that can be in the given form, and whether there is one.
func withOperands(c oracleCase, form string) (_ oracleCase, differs bool) {
	c.name += ", with operands " + form
	c.shapes = slices.Clone(c.shapes)
	for i, shape := range c.shapes {
		input, buildOperand, wantOperand := operandForms[form](shape)
		if input == nil {
			continue
		}
		build, want := c.build, c.want
		c.build = func(x ...node) (node, error) {
			return build(slices.Concat(x[:i], []node{buildOperand(x[i])}, x[i+1:])...)
		}
		c.want = func(x ...array) array { return want(slices.Concat(x[:i], []array{wantOperand(x[i])}, x[i+1:])...) }
		c.shapes[i], differs = input, true
	}
	return c, differs
}

// withResult returns c followed by a view of its result, so that the result's gradient is not dense.
// A result of fewer than two axes stays as it is.
func withResult(c oracleCase, how string, build func(node) (node, error), want func(array) array) oracleCase {
	buildResult, wantResult := c.build, c.want
	c.name += ", " + how
	c.build = func(x ...node) (node, error) {
		y, err := buildResult(x...)
		if err != nil || y.Dims() < 2 {
			return y, err
		}
		return build(y)
	}
	c.want = func(x ...array) array {
		y := wantResult(x...)
		if len(y.shape) < 2 {
			return y
		}
		return want(y)
	}
	return c
}

// withoutInput returns c with no input i. That operand comes from the two functions, which are given the other inputs.
func withoutInput(c oracleCase, i int, how string, buildOperand func([]node) node, wantOperand func([]array) array) oracleCase {
	build, want := c.build, c.want
	c.name += fmt.Sprintf(", with operand %d %s", i, how)
	c.shapes = slices.Concat(c.shapes[:i], c.shapes[i+1:])
	c.build = func(x ...node) (node, error) { return build(slices.Concat(x[:i], []node{buildOperand(x)}, x[i:])...) }
	c.want = func(x ...array) array { return want(slices.Concat(x[:i], []array{wantOperand(x)}, x[i:])...) }
	return c
}

// variantsOf returns c with its operands and its result in other layouts, and with operands that are constant or the same node.
func variantsOf(c oracleCase) (cs cases) {
	for _, form := range sorted(operandForms) {
		if variant, differs := withOperands(c, form); differs {
			cs = append(cs, variant)
		}
	}
	cs = append(cs, withResult(c, "transposed", func(y node) (node, error) { return G.Transpose(y, reversedAxes(y.Dims())...) },
		func(y array) array { return plainTranspose(y, reversedAxes(len(y.shape))...) }))
	cs = append(cs, withResult(c, "summed", func(y node) (node, error) { return G.Sum(y) }, func(y array) array { return array{data: []float64{total(y.data)}} }))
	for i, shape := range c.shapes {
		if len(c.shapes) > 1 {
			fixed := func([]array) array { return drawn(shape, -6, 7).apply(func(x float64) float64 { return x / 4 }) }
			cs = append(cs, withoutInput(c, i, "constant", func(x []node) node {
				return x[0].Graph().AddNode(G.NewConstant(fixed(nil).value(x[0].Dtype())))
			}, fixed))
		}
		if i > 0 && slices.Equal(shape, c.shapes[i-1]) {
			cs = append(cs, withoutInput(c, i, "the one before", func(x []node) node { return x[i-1] }, func(x []array) array { return x[i-1] }))
		}
	}
	return cs
}
