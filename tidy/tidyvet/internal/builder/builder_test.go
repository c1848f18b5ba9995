package builder

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/analysis/analysistest"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

func TestReportsWhatIsWantedAndNothingElse(t *testing.T) {
	analysistest.Run(t, analysistest.TestData(), Analyzer, "app", "gorgonia.org/gorgonia")
}

// The other tests hold the reports and their remedies to the real Gorgonia.

// counting returns a variable of a new graph, whose elements are 0, 1, 2 and so on.
func counting(shape ...int) *G.Node {
	data := tensor.Range(G.Float64, 0, tensor.Shape(shape).TotalSize())
	return G.NodeFromAny(G.NewGraph(), tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), G.WithName("x"))
}

func compute(t *testing.T, nodes ...*G.Node) (values [][]float64) {
	vm, err := graph.NewMachine(nodes[0].Graph(), graph.Outputs(nodes...))
	require.NoError(t, err)
	require.NoError(t, vm.RunAll())
	for _, n := range nodes {
		values = append(values, n.Value().Data().([]float64))
	}
	return values
}

func TestSlicesCollideJustWhenGorgoniaMergesThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...int) int { return choices[random.IntN(len(choices))] }
	collisions := 0
	for range 3000 {
		x := G.NewTensor(G.NewGraph(), G.Float32, 3, G.WithShape(2048, 2048, 2), G.WithName("x"))
		slice := func() (n *G.Node, cuts [2]tensor.Slice, spans []span) {
			for axis := range cuts {
				if pick(0, 1, 2) == 0 {
					spans = append(spans, span{})
					continue
				}
				start := pick(0, 0, 128, 256, 768)
				s := G.S(start, start+pick(4, 260), pick(1, 1, 2))
				cuts[axis] = s
				spans = append(spans, span{term{number: int64(s.Start())}, term{number: int64(s.End())}, term{number: int64(s.Step())}})
			}
			return G.Must(G.Slice(x, cuts[:]...)), cuts, spans
		}
		_, _, a := slice()
		nodesBefore := len(x.Graph().AllNodes())
		_, cuts, b := slice()
		distinctAxes := 2 // each of which should have got a node
		for axis := 0; axis < 2 && a[axis] == b[axis]; axis++ {
			distinctAxes--
		}
		_, _, collide := collision(a, b)
		require.Equal(t, len(x.Graph().AllNodes())-nodesBefore < distinctAxes, collide, "%v and %v", a, cuts)
		if collide {
			collisions++
		}
	}
	require.Greater(t, collisions, 100)
}

func TestTheRemediesSplitANode(t *testing.T) {
	const rows, parts, width = 2, 3, 256
	merged, err := G.Unconcat(counting(rows, parts*width), 1, parts)
	require.NoError(t, err)
	require.Same(t, merged[0], merged[1])

	for name, partOf := range map[string]func(x *G.Node, i int) (*G.Node, error){
		"Narrow": func(x *G.Node, i int) (*G.Node, error) { return nn.Narrow(x, 1, i*width, width) },
		"Reshape": func(x *G.Node, i int) (*G.Node, error) {
			return G.Slice(G.Must(G.Reshape(x, tensor.Shape{rows, parts, width})), nil, G.S(i))
		},
		"ByIndices": func(x *G.Node, i int) (*G.Node, error) {
			indices := tensor.New(tensor.WithBacking(tensor.Range(G.Int, i*width, (i+1)*width)))
			return G.ByIndices(x, G.NodeFromAny(x.Graph(), indices, G.WithName("qkv"[i:i+1])), 1)
		},
	} {
		x := counting(rows, parts*width)
		for i, part := range compute(t, G.Must(partOf(x, 0)), G.Must(partOf(x, 1)), G.Must(partOf(x, 2))) {
			require.Len(t, part, rows*width)
			for at, got := range part {
				require.EqualValues(t, at/width*parts*width+i*width+at%width, got, name)
			}
		}
	}
}

func TestTheRemedyKeepsTwoSoftmaxesApart(t *testing.T) {
	x := counting(1, 2)
	chances := G.Must(G.SoftMax(x))
	require.Same(t, chances, G.Must(G.LogSoftMax(x, -1)))
	got := compute(t, chances, G.Must(G.LogSoftMax(G.Must(G.Reshape(x, x.Shape())))), G.Must(G.LogSoftMax(x, 1)))
	require.InDeltaSlice(t, []float64{1 / (1 + math.E), math.E / (1 + math.E)}, got[0], 1e-12)
	require.InDeltaSlice(t, []float64{-math.Log(1 + math.E), 1 - math.Log(1+math.E)}, got[1], 1e-12)
	require.Equal(t, got[1], got[2], "an axis that is given in another way has another hash")
}

func TestTheRemedyAverages(t *testing.T) {
	x := counting(1, 1, 1, 4)
	got := compute(t, G.Must(G.AveragePool1D(x, 2, 0, 2)), G.Must(G.AveragePool2D(x, tensor.Shape{1, 2}, []int{0, 0}, []int{1, 2})))
	require.Equal(t, [][]float64{{1, 3}, {0.5, 2.5}}, got)
}

func TestTheRemedyGivesTheLogarithmOfASumOfExponentials(t *testing.T) {
	x := counting(2, 2)
	greatest := G.Must(G.Max(x, 1))
	shifted := G.Must(G.BroadcastSub(x, greatest, nil, []byte{1}))
	got := compute(t, G.Must(G.Add(greatest, G.Must(G.Log(G.Must(G.Sum(G.Must(G.Exp(shifted)), 1)))))))
	require.InDeltaSlice(t, []float64{math.Log(1 + math.E), math.Log(math.Exp(2) + math.Exp(3))}, got[0], 1e-12)
}
