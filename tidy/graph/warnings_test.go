package graph_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

func kindsOf(vm *graph.Machine) (kinds []string) {
	for _, w := range vm.Plan().Warnings {
		kind, _, _ := strings.Cut(w, ":")
		kinds = append(kinds, kind)
	}
	return kinds
}

func columns(x node, from, to int) node { return G.Must(G.Slice(x, nil, G.S(from, to))) }

// projected is a computed value of two rows.
func (b *builder) projected(width int) node { return G.Must(G.Mul(b.v(2, 3), b.v(3, width))) }

func gates(width int) func(b *builder) node {
	return func(b *builder) node {
		all := b.projected(4 * width)
		gate := func(i int, f func(node) (node, error)) node { return G.Must(f(columns(all, i*width, (i+1)*width))) }
		cell := G.Must(G.Add(G.Must(G.HadamardProd(gate(0, G.Sigmoid), b.v(2, width))), G.Must(G.HadamardProd(gate(1, G.Sigmoid), gate(2, G.Tanh)))))
		return G.Must(G.HadamardProd(gate(3, G.Sigmoid), G.Must(G.Tanh(cell))))
	}
}

func attention(width int) func(b *builder) node {
	return func(b *builder) node {
		all := b.projected(3 * width)
		heads := func(i int) node {
			return G.Must(G.Transpose(G.Must(G.Reshape(columns(all, i*width, (i+1)*width), tensor.Shape{2, 4, width / 4})), 1, 0, 2))
		}
		return G.Must(G.BatchedMatMul(G.Must(G.SoftMax(G.Must(G.BatchedMatMul(heads(0), heads(1), false, true)))), heads(2)))
	}
}

func recurrence(steps int) func(b *builder) node {
	return func(b *builder) node {
		x, h := b.v(steps, 2), b.v(2)
		for step := range steps {
			h = G.Must(G.Tanh(G.Must(G.Add(h, G.Must(G.Slice(x, G.S(step)))))))
		}
		return h
	}
}

func TestAModelThatTheBuilderSpoilsDrawsItsWarningAndARightOneNone(t *testing.T) {
	both := func(x node) node { return G.Must(G.Add(G.Must(G.Sin(x)), G.Must(G.Cos(x)))) }
	for name, c := range map[string]struct {
		kind string
		lay  func(b *builder) node
	}{
		"GPT-2's queries, keys and values": {"merged-slices", attention(768)},
		"four gates of 256":                {"merged-slices", gates(256)},
		"four gates of 128":                {"merged-slices", gates(128)},
		"300 steps of an input":            {"merged-slices", recurrence(300)},
		"two pieces 256 apart": {"merged-slices", func(b *builder) node {
			x := b.projected(400)
			return G.Must(G.Sub(columns(x, 10, 30), columns(x, 266, 286)))
		}},
		"Unconcat": {"merged-slices", func(b *builder) node {
			halves := must(G.Unconcat(b.projected(512), 1, 2))
			return G.Must(G.HadamardProd(G.Must(G.Tanh(halves[0])), G.Must(G.Tanh(halves[1]))))
		}},
		"rows of a table": {"merged-slices", func(b *builder) node {
			table, rows := b.v(1000, 2), G.Nodes{}
			for _, id := range []int{5, 900, 17, 261, 40, 41, 333, 78, 600} {
				rows = append(rows, G.Must(G.Slice(table, G.S(id))))
			}
			return G.Must(G.ReduceAdd(rows))
		}},
		"eight heads of 64": {"merged-slices", func(b *builder) node {
			x, w, heads := b.projected(512), b.v(64, 2), G.Nodes{}
			for head := range 8 {
				heads = append(heads, G.Must(G.Mul(columns(x, 64*head, 64*head+64), w)))
			}
			return G.Must(G.ReduceAdd(heads))
		}},
		"halves that are swapped": {"merged-slices", func(b *builder) node {
			x := b.projected(512)
			return G.Must(G.Concat(1, G.Must(G.Neg(columns(x, 256, 512))), columns(x, 0, 256)))
		}},
		"a last token, two heads": {"", func(b *builder) node { return both(columns(b.projected(512), 511, 512)) }},
		"a fused weight": {"merged-slices", func(b *builder) node {
			x, w := b.v(2, 3), b.v(3, 512)
			return G.Must(G.Mul(G.Must(G.Mul(x, columns(w, 0, 256))), G.Must(G.Transpose(G.Must(G.Mul(x, columns(w, 256, 512)))))))
		}},
		"unnamed variables": {"unnamed-twins", func(b *builder) node {
			b.vars = G.Nodes{G.NodeFromAny(b.g, vector(1, 2))}
			return G.Must(G.Add(b.vars[0], G.NodeFromAny(b.g, vector(3, 4))))
		}},
		"two layers with one name": {"named-twins", func(b *builder) node {
			h := b.v(2, 2)
			for range 2 {
				b.vars = append(b.vars, G.NodeFromAny(b.g, b.value(-1, 2, 2), G.WithName("w")))
				h = G.Must(G.Mul(h, b.vars[1]))
			}
			return h
		}},
		"an entropy": {"merged-nodes", func(b *builder) node {
			x := b.projected(4)
			return G.Must(G.HadamardProd(G.Must(G.SoftMax(x)), G.Must(G.LogSoftMax(x))))
		}},
		"two dropouts": {"merged-nodes", func(b *builder) node {
			x := b.projected(4)
			return G.Must(G.Sub(G.Must(G.Dropout(x, 0.5)), G.Must(G.Dropout(x, 0.5))))
		}},
		"an L1 norm": {"odd-norm", func(b *builder) node { return G.Must(G.Norm(b.v(2, 3), 1, 1)) }},
		"a batch norm with no scale": {"batch-norm-defaults", func(b *builder) node {
			out, _, _, _, err := G.BatchNorm(b.v(4, 3), nil, nil, 0.9, 1e-5)
			return must(out, err)
		}},

		"three parts of 100":                         {"", attention(100)},
		"four gates of 100":                          {"", gates(100)},
		"four gates of 64":                           {"", gates(64)},
		"256 steps of an input":                      {"", recurrence(256)},
		"a first token":                              {"", func(b *builder) node { return columns(b.projected(512), 0, 1) }},
		"a first token, two heads":                   {"", func(b *builder) node { return both(columns(b.projected(512), 0, 1)) }},
		"a prefix":                                   {"", func(b *builder) node { return G.Must(G.Rectify(columns(b.projected(512), 0, 256))) }},
		"the mean of a prefix":                       {"", func(b *builder) node { return both(G.Must(G.Mean(columns(b.projected(1024), 0, 256), 1))) }},
		"a prefix through LeakyRelu":                 {"", func(b *builder) node { return G.Must(G.LeakyRelu(columns(b.projected(512), 0, 256), 0.1)) }},
		"a prefix through Mish":                      {"", func(b *builder) node { return G.Must(G.Mish(columns(b.projected(512), 0, 256))) }},
		"a prefix through Tanh, which is read twice": {"", func(b *builder) node { return both(G.Must(G.Tanh(columns(b.projected(512), 0, 256)))) }},
		"a corner of a mask in four layers": {"", func(b *builder) node {
			mask, h := b.fixed(b.value(-1, 2, 1024)), b.v(2, 256)
			for range 4 {
				h = G.Must(G.Tanh(G.Must(G.Add(h, columns(mask, 0, 256)))))
			}
			return h
		}},
		"the squared error of a prefix": {"", func(b *builder) node {
			e := G.Must(G.Sub(columns(b.projected(512), 0, 256), b.v(2, 256)))
			return G.Must(G.HadamardProd(e, e))
		}},
		"a norm of a Rectify": {"", func(b *builder) node { return G.Must(G.Norm(G.Must(G.Rectify(b.v(2, 3))), 1, 1)) }},
		"a prefix with a bias": {"", func(b *builder) node {
			return G.Must(G.BroadcastAdd(columns(b.projected(1024), 0, 128), b.v(128), nil, []byte{0}))
		}},
		"a prefix of a table of positions": {"", func(b *builder) node { return both(G.Must(G.Slice(b.v(1024, 2), G.S(0, 256)))) }},
		"a prefix of what is read whole too": {"", func(b *builder) node {
			x := b.projected(512)
			return G.Must(G.Add(G.Must(G.Sum(both(columns(x, 0, 256)))), G.Must(G.Sum(x))))
		}},
		"the remedy": {"", func(b *builder) node {
			parts := G.Must(G.Reshape(b.projected(512), tensor.Shape{2, 2, 256}))
			return G.Must(G.HadamardProd(G.Must(G.Slice(parts, nil, G.S(0))), G.Must(G.Slice(parts, nil, G.S(1)))))
		}},
		"a model that is built twice": {"", func(b *builder) node {
			x := b.v(2, 3)
			G.Must(G.SoftMax(G.Must(G.Tanh(x))))
			return G.Must(G.SoftMax(G.Must(G.Tanh(x))))
		}},
		"a norm of sizes": {"", func(b *builder) node { return G.Must(G.Norm(G.Must(G.Abs(b.v(2, 3))), 1, 3)) }},
	} {
		for _, byBackprop := range []bool{true, false} {
			b := newBuilder(G.Float64)
			loss := cost(c.lay(b))
			opt := graph.Backprop(loss, b.vars...)
			if !byBackprop {
				must(G.Grad(loss, b.vars...))
				opt = graph.BindDualValues(b.vars...)
			}
			vm := must(graph.NewMachine(b.g, opt))
			assert.Equal(t, c.kind, strings.Join(kindsOf(vm), " "), "%s, by Backprop: %v: %q", name, byBackprop, vm.Plan().Warnings)
			assert.NoError(t, vm.RunAll(), name)
		}
	}
}

// Until G.Grad is called, a graph remembers how often each node was made.
func TestNodesThatWereMadeTwiceDrawAWarningThoughEachIsReadOnce(t *testing.T) {
	b := newBuilder(G.Float64)
	must(G.Unconcat(b.projected(768), 1, 3))
	logits := b.projected(5)
	G.Must(G.Neg(G.Must(G.LogSoftMax(logits))))
	G.Must(G.SoftMax(logits))
	vm := must(graph.NewMachine(b.g))
	require.Equal(t, []string{"merged-slices", "merged-nodes"}, kindsOf(vm))
	require.Contains(t, vm.Plan().Warnings[0], "it is 0:256 on axis 1 of a node of shape (2, 768), and nothing reads 256:512")
	require.Contains(t, vm.Plan().Warnings[0], "use nn.Narrow or nn.Split")
	require.Contains(t, vm.Plan().Warnings[1], "nn.CrossEntropy")
	require.Contains(t, vm.Plan().String(), "warning: merged-slices: Slice #")
}

func TestTheRemediesInPackageNNDrawNoWarning(t *testing.T) {
	b := newBuilder(G.Float64)
	parts := must(nn.Split(b.projected(768), 1, 3))
	rows := G.Must(nn.Embedding(b.v(300, 256), b.ints(0, 256)))
	logits := G.Must(nn.BatchNorm(G.Must(G.ReduceAdd(append(parts, rows))), b.v(256), b.v(256), b.v(256), b.p(256), nn.NormOptions{}))
	G.Must(G.SoftMax(logits))
	G.Must(nn.CrossEntropy(logits, b.ints(1, 255)))
	vm := must(graph.NewMachine(b.g))
	require.Empty(t, vm.Plan().Warnings)
	require.NoError(t, vm.RunAll())
}

func warnTwice(t *testing.T) {
	for range 2 {
		b := newBuilder(G.Float64)
		gates(256)(b)
		require.Len(t, must(graph.NewMachine(b.g)).Plan().Warnings, 1)
	}
}

func TestAWarningGoesToStandardErrorOnce(t *testing.T) {
	out := testkit.PassesInChild(t, func() { warnTwice(t) }, "TIDY_WARNINGS=")
	require.Equal(t, 1, strings.Count(out, "warning=merged-slices"), out)
}

func TestAWarningGoesToTheLoggerIfThereIsOne(t *testing.T) {
	out := testkit.PassesInChild(t, func() {
		var log bytes.Buffer
		gc.SetLogger(slog.New(slog.NewTextHandler(&log, nil)))
		warnTwice(t)
		require.Equal(t, 1, strings.Count(log.String(), "level=WARN"), log.String())
	}, "TIDY_WARNINGS=")
	require.NotContains(t, out, "merged-slices")
}

func TestWarningsCanBeSilenced(t *testing.T) {
	require.NotContains(t, testkit.PassesInChild(t, func() { warnTwice(t) }, "TIDY_WARNINGS=0"), "merged-slices")
}
