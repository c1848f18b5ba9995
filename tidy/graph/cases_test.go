package graph_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// shapes have 0 to 4 axes, no two of one length, and a length of 1 in every position.
var shapes = [][]int{
	{}, {1}, {5}, {2, 3}, {1, 4}, {4, 1}, {1, 1}, {3, 2, 4}, {1, 3, 2}, {2, 1, 3}, {3, 2, 1},
	{2, 3, 4, 5}, {1, 2, 3, 2}, {2, 1, 3, 2}, {2, 3, 1, 4}, {3, 2, 4, 1},
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

var (
	plainFunctions = map[string]func(float64) float64{
		"Abs": math.Abs, "Ceil": math.Ceil, "Floor": math.Floor, "Sin": math.Sin, "Cos": math.Cos, "Exp": math.Exp, "Log": math.Log,
		"Log2": math.Log2, "Sqrt": math.Sqrt, "Tanh": math.Tanh, "Log1p": math.Log1p, "Expm1": math.Expm1, "Softplus": softplus,
		"Sign":        func(x float64) float64 { return max(-1, min(x*1e300, 1)) },
		"Neg":         func(x float64) float64 { return -x },
		"Square":      func(x float64) float64 { return x * x },
		"Cube":        func(x float64) float64 { return x * x * x },
		"Inverse":     func(x float64) float64 { return 1 / x },
		"InverseSqrt": func(x float64) float64 { return 1 / math.Sqrt(x) },
		"Sigmoid":     func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
		"Rectify":     func(x float64) float64 { return max(x, 0) },
		"Mish":        func(x float64) float64 { return x * math.Tanh(softplus(x)) },
	}
	plainPairs = map[string]func(x, y float64) float64{
		"Add":          func(x, y float64) float64 { return x + y },
		"Sub":          func(x, y float64) float64 { return x - y },
		"HadamardProd": func(x, y float64) float64 { return x * y },
		"HadamardDiv":  func(x, y float64) float64 { return x / y },
		"Lt":           func(x, y float64) float64 { return truth(x < y) },
		"Lte":          func(x, y float64) float64 { return truth(x <= y) },
		"Gt":           func(x, y float64) float64 { return truth(x > y) },
		"Gte":          func(x, y float64) float64 { return truth(x >= y) },
		"Eq":           func(x, y float64) float64 { return truth(x == y) },
		"Ne":           func(x, y float64) float64 { return truth(x != y) },
		"Pow":          math.Pow, "MinBetween": math.Min, "MaxBetween": math.Max,
	}
	pairOps = func() map[string]func(a, b node) (node, error) {
		ops := map[string]func(a, b node) (node, error){"MinBetween": G.MinBetween, "MaxBetween": G.MaxBetween}
		maps.Copy(ops, binaryOps)
		for name, op := range comparisons {
			ops[name] = func(a, b node) (node, error) { return op(a, b, true) }
		}
		return ops
	}()
)

type cases []oracleCase

// add names a case by its operation, its shapes and its parameters.
func (cs *cases) add(name string, shapes [][]int, build func(...node) (node, error), want func(...array) array, parameters ...any) *oracleCase {
	for _, part := range append([]any{shapes}, parameters...) {
		name += fmt.Sprint(" ", part)
	}
	*cs = append(*cs, oracleCase{name: name, shapes: shapes, build: build, want: want})
	return &(*cs)[len(*cs)-1]
}

// one is add for an operation of one operand.
func (cs *cases) one(name string, shape []int, build func(node) (node, error), want func(array) array, parameters ...any) *oracleCase {
	return cs.add(name, [][]int{shape}, func(x ...node) (node, error) { return build(x[0]) }, func(x ...array) array { return want(x[0]) }, parameters...)
}

func oracleCases() (cs cases) {
	for _, shape := range shapes {
		cs.elementwise(shape)
		cs.rearrangements(shape)
		for axis := range shape {
			cs.broadcasts(shape, axis)
			cs.slices(shape, axis)
			cs.lines(shape, axis)
		}
		cs.reductions(shape)
	}
	cs.products()
	cs.windows([][]int{{2, 3, 4, 6}, {1, 1, 5, 4}, {2, 1, 1, 7}}...)
	cs.norms([][]int{{5, 4}, {3, 4, 2}, {2, 4, 3, 5}, {3, 2, 1, 1}, {1, 2, 3, 1}, {1, 2, 19, 8}}...)
	cs.losses()
	return cs
}

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func pairwise(f func(x, y float64) float64, shape []int) func(...array) array {
	return func(x ...array) array {
		return tabulate(shape, func(i []int) float64 { return f(x[0].at(i...), x[1].at(i...)) })
	}
}

func (cs *cases) elementwise(shape []int) {
	if tensor.Shape(shape).TotalSize() > 12 {
		return // the axes make no difference
	}
	for _, name := range sorted(plainFunctions) {
		build, want := unaryOps[name], plainFunctions[name]
		if name == "Sign" || name == "Ceil" || name == "Floor" { // they have no gradient, and must not stop that of a product
			build = func(x node) (node, error) { return G.HadamardProd(x, G.Must(unaryOps[name](x))) }
			want = func(x float64) float64 { return x * plainFunctions[name](x) }
		}
		c := cs.one(name, shape, build, func(x array) array { return x.apply(want) })
		c.positive = slices.Contains([]string{"Log", "Log2", "Log1p", "Sqrt", "InverseSqrt"}, name)
	}
	cs.one("LeakyRelu", shape, func(x node) (node, error) { return G.LeakyRelu(x, 0.25) }, func(x array) array {
		return x.apply(func(x float64) float64 { return max(x, x/4) })
	})
	cs.one("ConvType and back", shape, func(x node) (node, error) {
		other := map[tensor.Dtype]tensor.Dtype{G.Float32: G.Float64, G.Float64: G.Float32}[x.Dtype()]
		return G.ConvType(G.Must(G.Square(G.Must(G.ConvType(G.Must(G.Square(x)), x.Dtype(), other)))), other, x.Dtype())
	}, func(x array) array { return x.apply(func(x float64) float64 { return x * x * x * x }) })
	cs.one("Dropout in eval mode", shape, func(x node) (node, error) { return G.Dropout(x, 0.3) }, func(x array) array { return x }).eval = true

	for _, name := range sorted(plainPairs) {
		build, want := pairOps[name], plainPairs[name]
		if comparisons[name] != nil {
			build = func(x, y node) (node, error) { return G.Add(G.Must(G.HadamardProd(x, G.Must(pairOps[name](x, y)))), y) }
			want = func(x, y float64) float64 { return x*plainPairs[name](x, y) + y }
		}
		operands := [][][]int{{shape, shape}}
		if len(shape) > 0 && name != "MinBetween" && name != "MaxBetween" {
			operands = append(operands, [][]int{shape, {}}, [][]int{{}, shape})
		}
		for _, pair := range operands {
			cs.add(name, pair, func(x ...node) (node, error) { return build(x[0], x[1]) }, pairwise(want, shape)).positive = name == "Pow"
		}
	}
}

func (cs *cases) broadcasts(shape []int, axis int) {
	thin, pattern := replaced(shape, axis, 1), []byte{byte(axis)}
	for _, name := range sorted(broadcasts) {
		cs.add("Broadcast"+name, [][]int{shape, thin}, func(x ...node) (node, error) { return broadcasts[name](x[0], x[1], nil, pattern) },
			pairwise(plainPairs[name], shape), axis).positive = name == "Pow"
	}
	if other := (axis + 1) % len(shape); other != axis {
		cs.add("BroadcastSub of both", [][]int{thin, replaced(shape, other, 1)}, func(x ...node) (node, error) {
			return G.BroadcastSub(x[0], x[1], pattern, []byte{byte(other)})
		}, pairwise(plainPairs["Sub"], shape), axis)
		cs.add("BroadcastHadamardProd twice", [][]int{replaced(thin, other, 1), shape}, func(x ...node) (node, error) {
			return G.BroadcastHadamardProd(x[0], x[1], []byte{byte(axis), byte(other)}, nil)
		}, pairwise(plainPairs["HadamardProd"], shape), axis)
	}
}

func (cs *cases) rearrangements(shape []int) {
	size := tensor.Shape(shape).TotalSize()
	cs.one("Ravel", shape, G.Ravel, func(x array) array { return array{[]int{size}, slices.Clone(x.data)} })
	cs.one("DiagFlat", shape, G.DiagFlat, func(x array) array {
		return tabulate([]int{size, size}, func(i []int) float64 { return truth(i[0] == i[1]) * x.data[i[0]] })
	})
	if len(shape) == 0 {
		return
	}
	last := make([]int, len(shape))
	for axis, length := range shape {
		last[axis] = length - 1
	}
	cs.one("At", shape, func(x node) (node, error) { return G.At(x, last...) }, func(x array) array { return array{nil, []float64{x.at(last...)}} })
	for axes := range indices(slices.Repeat([]int{len(shape)}, len(shape))) {
		if len(slices.Compact(slices.Sorted(slices.Values(axes)))) < len(axes) || len(shape) == 4 && axes[0] == 3 {
			continue
		}
		moved := make([]int, len(shape))
		for i, axis := range axes {
			moved[i] = shape[axis]
		}
		cs.one("Transpose and Ravel", shape, func(x node) (node, error) { return G.Ravel(G.Must(G.Tanh(G.Must(G.Transpose(x, axes...))))) }, func(x array) array {
			return array{[]int{size}, tabulate(moved, func(i []int) float64 {
				from := make([]int, len(i))
				for k, axis := range axes {
					from[axis] = i[k]
				}
				return math.Tanh(x.at(from...))
			}).data}
		}, axes)
	}
}

func picked(x array, axis int, positions []int) array {
	return tabulate(replaced(x.shape, axis, len(positions)), func(i []int) float64 { return x.at(replaced(i, axis, positions[i[axis]])...) })
}

func (cs *cases) slices(shape []int, axis int) {
	length := shape[axis]
	for _, cut := range [][3]int{{length - 1, length, 1}, {1, 3, 1}, {0, 4, 2}} {
		var positions []int
		for i := cut[0]; i < cut[1]; i += cut[2] {
			positions = append(positions, i)
		}
		if cut[1] <= length {
			cs.one("Slice", shape, func(x node) (node, error) {
				return G.Slice(x, append(make([]tensor.Slice, axis), G.S(cut[0], cut[1], cut[2]))...)
			}, func(x array) array { return picked(x, axis, positions) }, axis, cut)
		}
	}
	for _, positions := range [][]int{{length - 1, 0, length - 1}, {length / 2}} {
		cs.one("ByIndices", shape, func(x node) (node, error) {
			return G.ByIndices(x, G.NodeFromAny(x.Graph(), tensor.New(tensor.WithShape(len(positions)), tensor.WithBacking(positions)), G.WithName("indices")), axis)
		}, func(x array) array { return picked(x, axis, positions) }, axis, positions)
	}
	cs.add("Concat", [][]int{shape, replaced(shape, axis, 2)}, func(x ...node) (node, error) { return G.Concat(axis, x[0], x[1], x[0]) }, func(x ...array) array {
		return tabulate(replaced(shape, axis, 2*length+2), func(i []int) float64 {
			return slices.Concat(x[0].along(axis, i), x[1].along(axis, i), x[0].along(axis, i))[i[axis]]
		})
	}, axis)
}

func logSoftMax(line []float64, k int) float64 {
	var sum float64
	for _, x := range line {
		sum += math.Exp(x - slices.Max(line))
	}
	return line[k] - slices.Max(line) - math.Log(sum)
}

// sparsemax finds by bisection the level above which the line adds up to 1.
func sparsemax(line []float64, k int) float64 {
	low, high := slices.Max(line)-1, slices.Max(line)
	for range 60 {
		level, sum := (low+high)/2, 0.0
		for _, x := range line {
			sum += max(x-level, 0)
		}
		if sum > 1 {
			low = level
		} else {
			high = level
		}
	}
	return max(line[k]-low, 0)
}

// lines adds the operations that work on each line along an axis.
func (cs *cases) lines(shape []int, axis int) {
	add := func(name string, op func(node, ...int) (node, error), f func([]float64, int) float64) {
		axes := [][]int{{axis}}
		if isColumn := len(shape) == 2 && shape[1] == 1 && name != "Sparsemax"; isColumn && axis == 0 || !isColumn && axis == len(shape)-1 {
			axes = append(axes, nil) // the default
		}
		for _, along := range axes {
			cs.one(name, shape, func(x node) (node, error) { return op(x, along...) }, func(x array) array {
				return tabulate(shape, func(i []int) float64 { return f(x.along(axis, i), i[axis]) })
			}, along).throughDo = name == "Sparsemax" && shape[axis] > 1
		}
	}
	add("SoftMax", G.SoftMax, func(line []float64, k int) float64 { return math.Exp(logSoftMax(line, k)) })
	add("LogSoftMax", G.LogSoftMax, logSoftMax)
	if tensor.Shape(shape).TotalSize() <= 24 {
		add("Sparsemax", G.Sparsemax, sparsemax)
	}
	cs.one("Norm", shape, func(x node) (node, error) { return G.Norm(x, axis, 2) }, func(x array) array {
		return tabulate(replaced(shape, axis, 1), func(i []int) float64 { return math.Sqrt(total(x.apply(plainFunctions["Square"]).along(axis, i))) })
	}, axis)
}

func (cs *cases) reductions(shape []int) {
	type reduction struct {
		op   func(node, ...int) (node, error)
		fold func([]float64) float64
	}
	all := map[string]reduction{"Sum": {G.Sum, total}, "Mean": {G.Mean, average}, "Max": {G.Max, slices.Max[[]float64]}}
	for chosen := range indices(slices.Repeat([]int{2}, len(shape))) {
		var along []int
		for axis, isChosen := range chosen {
			if isChosen == 1 {
				along = append(along, axis)
			}
		}
		for _, name := range sorted(all) {
			cs.one(name, shape, func(x node) (node, error) { return all[name].op(x, slices.Clone(along)...) }, func(x array) array {
				for axis := range shape {
					if from := x; along == nil || chosen[axis] == 1 {
						x = tabulate(replaced(x.shape, axis, 1), func(i []int) float64 { return all[name].fold(from.along(axis, i)) })
					}
				}
				return x
			}, along)
		}
	}
}

// contraction adds up products along pairs of axes, and keeps the others of x and then those of y.
func contraction(axesX, axesY []int) func(...array) array {
	return func(x ...array) array {
		var kept, summed []int
		for k, axes := range [][]int{axesX, axesY} {
			for axis, length := range x[k].shape {
				if !slices.Contains(axes, axis) {
					kept = append(kept, length)
				}
			}
		}
		for _, axis := range axesX {
			summed = append(summed, x[0].shape[axis])
		}
		return tabulate(kept, func(free []int) (sum float64) {
			for bound := range indices(summed) {
				product, rest := 1.0, free
				for k, axes := range [][]int{axesX, axesY} {
					var index []int
					for axis := range x[k].shape {
						if at := slices.Index(axes, axis); at >= 0 {
							index = append(index, bound[at])
						} else {
							index, rest = append(index, rest[0]), rest[1:]
						}
					}
					product *= x[k].at(index...)
				}
				sum += product
			}
			return sum
		})
	}
}

func (cs *cases) products() {
	mul := func(x ...node) (node, error) { return G.Mul(x[0], x[1]) }
	for size := range indices([]int{2, 2, 2}) {
		m, k, n := 1+2*size[0], 1+6*size[1], 1+3*size[2]
		cs.add("Mul", [][]int{{m, k}, {k, n}}, mul, contraction([]int{1}, []int{0}))
		cs.add("Mul of transposes", [][]int{{k, m}, {n, k}}, func(x ...node) (node, error) {
			return G.Mul(G.Must(G.Transpose(x[0])), G.Must(G.Transpose(x[1])))
		}, contraction([]int{0}, []int{1}))
		cs.add("Tensordot", [][]int{{m, k}, {n, k}}, func(x ...node) (node, error) { return G.Tensordot([]int{1}, []int{1}, x[0], x[1]) }, contraction([]int{1}, []int{1}))
		if size[2] == 0 {
			cs.add("Mul", [][]int{{m, k}, {k}}, mul, contraction([]int{1}, []int{0}))
			cs.add("Mul", [][]int{{k}, {k, m}}, mul, contraction([]int{0}, []int{0}))
		}
		for flags := range indices([]int{2, 2}) {
			for _, batch := range [][]int{{2}, {1, 2}} {
				cs.batched(batch, m, k, n, flags[0] == 1, flags[1] == 1)
			}
		}
	}
	for _, pair := range [][2]int{{5, 5}, {3, 4}, {1, 4}, {1, 1}} {
		cs.add("OuterProd", [][]int{{pair[0]}, {pair[1]}}, func(x ...node) (node, error) { return G.OuterProd(x[0], x[1]) }, contraction(nil, nil))
		cs.add("Mul", [][]int{{pair[0]}, {pair[0]}}, mul, contraction([]int{0}, []int{0}), pair[1])
	}
	cs.one("OuterProd with itself", []int{4}, func(x node) (node, error) { return G.OuterProd(x, x) }, func(x array) array { return contraction(nil, nil)(x, x) })
	for _, c := range [][4][]int{
		{{2, 3, 4}, {4, 3, 5}, {1, 2}, {1, 0}}, {{2, 3, 4}, {5, 2}, {0}, {1}}, {{3, 4}, {3, 4}, {0, 1}, {0, 1}},
		{{4}, {2, 4, 5}, {0}, {1}}, {{2, 3}, {4}, {}, {}}, {{2, 3, 4, 5}, {5, 3}, {3, 1}, {0, 1}},
	} {
		cs.add("Tensordot", c[:2], func(x ...node) (node, error) { return G.Tensordot(slices.Clone(c[2]), slices.Clone(c[3]), x[0], x[1]) }, contraction(c[2], c[3]), c[2:])
	}
	// These reach BLAS as views, with rows that start off a multiple of 16 bytes.
	cs.add("BatchedMatMul of slices", [][]int{{2, 3, 23}, {2, 4, 22}}, func(x ...node) (node, error) {
		return G.BatchedMatMul(G.Must(G.Slice(x[0], nil, nil, G.S(2, 21))), G.Must(G.Slice(G.Must(G.Neg(x[1])), nil, nil, G.S(1, 20))), false, true)
	}, func(x ...array) array {
		return tabulate([]int{2, 3, 4}, func(i []int) (sum float64) {
			for k := range 19 {
				sum -= x[0].at(i[0], i[1], k+2) * x[1].at(i[0], i[2], k+1)
			}
			return sum
		})
	})
}

func (cs *cases) batched(batch []int, m, k, n int, transA, transB bool) {
	order := func(transposed bool, outer []int, i, j int) []int {
		if transposed {
			i, j = j, i
		}
		return append(slices.Clone(outer), i, j)
	}
	cs.add("BatchedMatMul", [][]int{order(transA, batch, m, k), order(transB, batch, k, n)}, func(x ...node) (node, error) {
		return G.BatchedMatMul(x[0], x[1], transA, transB)
	}, func(x ...array) array {
		return tabulate(order(false, batch, m, n), func(i []int) (sum float64) {
			outer, row, column := i[:len(batch)], i[len(batch)], i[len(batch)+1]
			for l := range k {
				sum += x[0].at(order(transA, outer, row, l)...) * x[1].at(order(transB, outer, l, column)...)
			}
			return sum
		})
	}, transA, transB)
}

type window struct{ size, pad, stride, dilation []int }

func (w window) places(images []int, axis int) int {
	return (images[2+axis]+2*w.pad[axis]-w.dilation[axis]*(w.size[axis]-1)-1)/w.stride[axis] + 1
}

// under returns what the window covers at the index i of its result, with padding as fill.
func (w window) under(x array, i []int, channel int, fill float64) []float64 {
	return tabulate(w.size, func(tap []int) float64 {
		row, column := i[2]*w.stride[0]-w.pad[0]+tap[0]*w.dilation[0], i[3]*w.stride[1]-w.pad[1]+tap[1]*w.dilation[1]
		if row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3] {
			return fill
		}
		return x.at(i[0], channel, row, column)
	}).data
}

func (cs *cases) windows(shapes ...[]int) {
	one := []int{1, 1}
	for _, images := range shapes {
		for _, w := range []window{
			{[]int{2, 2}, []int{0, 0}, []int{2, 2}, one}, {[]int{3, 2}, []int{1, 0}, []int{1, 2}, one},
			{[]int{1, 3}, []int{0, 1}, []int{1, 1}, one}, {[]int{2, 3}, []int{1, 2}, []int{2, 1}, []int{2, 2}},
		} {
			if w.size[0] > images[2]+2*w.pad[0] {
				continue
			}
			result := []int{images[0], images[1], w.places(images, 0), w.places(images, 1)}
			cs.add("Conv2d", [][]int{images, append([]int{2, images[1]}, w.size...)}, func(x ...node) (node, error) {
				return G.Conv2d(x[0], x[1], w.size, w.pad, w.stride, w.dilation)
			}, func(x ...array) array {
				return tabulate(replaced(result, 1, 2), func(i []int) (sum float64) {
					for channel := range images[1] {
						for tap, pixel := range w.under(x[0], i, channel, 0) {
							sum += pixel * x[1].at(i[1], channel, tap/w.size[1], tap%w.size[1])
						}
					}
					return sum
				})
			}, w)
			if w.dilation[0] > 1 {
				continue
			}
			pool := func(name string, op func(node, tensor.Shape, []int, []int) (node, error), fold func([]float64) float64, fill float64) {
				cs.one(name, images, func(x node) (node, error) { return op(x, w.size, w.pad, w.stride) }, func(x array) array {
					return tabulate(result, func(i []int) float64 { return fold(w.under(x, i, i[1], fill)) })
				}, w)
			}
			pool("MaxPool2D", G.MaxPool2D, slices.Max, math.Inf(-1))
			pool("AveragePool2D", G.AveragePool2D, average, 0)
		}
		cs.one("GlobalAveragePool2D", images, G.GlobalAveragePool2D, func(x array) array {
			whole := window{images[2:], []int{0, 0}, one, one}
			return tabulate([]int{images[0], images[1], 1, 1}, func(i []int) float64 { return average(whole.under(x, i, i[1], 0)) })
		})
		cs.one("Upsample2D", images, func(x node) (node, error) { return G.Upsample2D(x, 3) }, func(x array) array {
			return tabulate([]int{images[0], images[1], 3 * images[2], 3 * images[3]}, func(i []int) float64 { return x.at(i[0], i[1], i[2]/3, i[3]/3) })
		})
	}
}

// normalised standardises x within the groups that key tells apart, and applies a scale and a bias.
func normalised(key func(i []int) [2]int, moments func(key [2]int, xs []float64) (mean, variance float64)) func(...array) array {
	return func(x ...array) array {
		groups := map[[2]int][]float64{}
		for i := range indices(x[0].shape) {
			groups[key(i)] = append(groups[key(i)], x[0].at(i...))
		}
		stats := map[[2]int][2]float64{}
		for k, xs := range groups {
			mean, variance := moments(k, xs)
			stats[k] = [2]float64{mean, math.Sqrt(variance + 0.01)}
		}
		return tabulate(x[0].shape, func(i []int) float64 {
			return (x[0].at(i...)-stats[key(i)][0])/stats[key(i)][1]*x[1].at(i...) + x[2].at(i...)
		})
	}
}

func (cs *cases) norms(shapes ...[]int) {
	measured := func(_ [2]int, xs []float64) (float64, float64) { return average(xs), spread(xs) }
	for _, shape := range shapes {
		perChannel := replaced(slices.Repeat([]int{1}, len(shape)), 1, shape[1])
		operands, channel := [][]int{shape, perChannel, perChannel}, func(i []int) [2]int { return [2]int{i[1]} }
		running := tabulate(shape[1:2], func(i []int) float64 { return 0.5 + float64(i[0]) })
		batchNorm := func(x ...node) (node, error) {
			out, _, _, op, err := G.BatchNorm(x[0], x[1], x[2], 0.3, 0.01)
			stats := running.value(x[0].Dtype()).(tensor.Tensor)
			return out, cmp.Or(err, op.SetStats(must(tensor.Neg(stats)), stats))
		}
		cs.add("BatchNorm", operands, batchNorm, normalised(channel, measured))
		cs.add("BatchNorm in eval mode", operands, batchNorm, normalised(channel, func(key [2]int, _ []float64) (float64, float64) {
			return -running.data[key[0]], running.data[key[0]]
		})).eval = true
		for _, groups := range []int{1, 2} {
			cs.add("GroupNorm", operands, func(x ...node) (node, error) { return G.GroupNorm(x[0], x[1], x[2], groups, shape[1], 0.01) },
				normalised(func(i []int) [2]int { return [2]int{i[0], i[1] * groups / shape[1]} }, measured), groups)
		}
	}
}

// ctc adds up the chance of every path that collapses to each sequence's labels.
func ctc(logs array, labels [][]int, frames []int, isMean bool) array {
	var loss float64
	for b, want := range labels {
		var chance float64
		for path := range indices(slices.Repeat(logs.shape[2:], frames[b])) {
			var sum float64
			for t, label := range path {
				sum += logs.at(t, b, label)
			}
			if slices.Equal(slices.DeleteFunc(slices.Compact(path), func(label int) bool { return label == 0 }), want) {
				chance += math.Exp(sum)
			}
		}
		if isMean {
			loss -= math.Log(chance) / float64(len(want)*len(labels))
		} else {
			loss -= math.Log(chance)
		}
	}
	return array{nil, []float64{loss}}
}

func (cs *cases) losses() {
	cs.add("BinaryXent", [][]int{{2, 3}, {2, 3}}, func(x ...node) (node, error) {
		return G.BinaryXent(G.Must(G.Sigmoid(x[0])), x[1])
	}, pairwise(func(x, t float64) float64 { return t*softplus(-x) + (1-t)*softplus(x) }, []int{2, 3}))

	labels, frames := [][]int{{1, 1}, {2}}, []int{4, 3}
	for _, reduction := range []G.Reduction{G.ReductionMean, G.ReductionSum} {
		for _, ofLogits := range []bool{true, false} {
			c := cs.one("CTCLoss", []int{4, 2, 3}, func(x node) (node, error) {
				ints := func(name string, values []int, shape ...int) node {
					return G.NodeFromAny(x.Graph(), tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values)), G.WithName(name))
				}
				if ofLogits {
					x = G.Must(G.LogSoftMax(x, 2))
				}
				return G.CTCLoss(x, ints("targets", []int{1, 1, 2, 0}, 2, 2), ints("frames", frames, 2), ints("labels", []int{2, 1}, 2), reduction)
			}, func(x array) array {
				if logits := x; ofLogits {
					x = tabulate(x.shape, func(i []int) float64 { return logSoftMax(logits.along(2, i), i[2]) })
				}
				return ctc(x, labels, frames, reduction == G.ReductionMean)
			}, reduction, ofLogits)
			c.throughDo = true
		}
	}
}
