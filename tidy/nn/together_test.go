package nn_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// These tests use the functions together with Gorgonia's operations and with a machine's options.

// An operand of a sum has the same gradient node as the sum.
func TestInPlaceKeepsAnOutputsGradientThatIsAlsoAWeights(t *testing.T) {
	everywhere(t, func(f *fixture) {
		w := f.floats([]float64{1, 2, 3}, 3)
		sum := G.Must(G.Add(w, f.filled(10, 3)))
		require.NoError(f, graph.Move(f.device, w))
		vm := f.machine(withGrad(G.Must(G.Sum(G.Must(G.Square(sum)))), w), graph.Outputs(sum), graph.InPlace())
		for range 2 {
			require.NoError(f, vm.RunAll())
		}
		require.NotNil(f, must(sum.Grad()))
		f.near([]float64{22, 24, 26}, gradient(sum))
		f.near([]float64{44, 48, 52}, gradient(w))
	})
}

func TestTheErrorOfASecondGradSaysWhereBackpropFailsToo(t *testing.T) {
	for name, apply := range map[string]func(f *fixture, x *G.Node) (*G.Node, error){
		"Attention": func(_ *fixture, x *G.Node) (*G.Node, error) { return nn.Attention(x, x, x, nn.AttentionOptions{}) },
		"Conv2d": func(f *fixture, x *G.Node) (*G.Node, error) {
			return nn.Conv2d(x, f.drawn(8, 8, 3, 3), nil, nn.ConvOptions{Groups: 2})
		},
		"LinearCrossEntropy": func(f *fixture, x *G.Node) (*G.Node, error) {
			return nn.LinearCrossEntropy(x, f.drawn(3, 28), f.bound(valueOf(G.Int, []float64{1}, 2, 16, 28)))
		},
	} {
		f := fixture{T: t, device: host, dt: G.Float32}.afresh()
		x := f.drawn(2, 16, 28, 28)
		y := G.Must(apply(f, G.Must(nn.SiLU(x))))
		slope := f.weighted(must(G.Grad(f.weighted(G.Must(nn.Mul(y, y)), f.draw(5)), x))[0], f.draw(5))
		if err := f.machine(graph.Backprop(slope, x)).RunAll(); err != nil { // a Conv2d may pass where it stores its columns
			require.ErrorContains(t, err, "Backprop cannot differentiate")
			_, err = G.Grad(slope, x)
			require.Regexp(t, "unless it passes through .*"+name, err.Error())
		}
	}
}

// A broadcast and the gradient of a sum are views that repeat their elements. A product with ones stores each element.
func TestAnOperandOrAGradientMayRepeatAlongAnAxis(t *testing.T) {
	cases := torchCases(t)
	bothWays(t, func(f *fixture, gradients differentiator) {
		for i, c := range cases {
			c.Options.Dropout = 0 // each graph would draw its own mask
			for axis := range 4 {
				results := func(isStored bool) []float64 {
					f := f.afresh()
					storedIfAsked := func(n *G.Node) *G.Node {
						if isStored {
							return G.Must(nn.Mul(n, f.filled(1, n.Shape()...)))
						}
						return n
					}
					x := c.bind(f)
					wrt := c.differentiated(x)
					for _, name := range sortedKeys(c.Gradients) {
						if whole := x[name]; axis < whole.Dims() && whole.Dims() > 1 && whole.Shape()[axis] > 1 {
							repeated, _, err := G.Broadcast(G.Must(nn.Narrow(whole, axis, 1, 1)), whole, G.NewBroadcastPattern([]byte{byte(axis)}, nil))
							require.NoError(f, err)
							x[name] = storedIfAsked(repeated)
						}
					}
					y := G.Must(c.build(x))
					sum := y
					if axis < y.Dims() && y.Dims() > 1 && !slices.Contains(y.Shape(), 1) {
						sum = G.Must(G.Sum(storedIfAsked(y), axis))
					}
					f.run(graph.Outputs(y), gradients(f.weighted(sum, c.Weights.numbers()), wrt...), graph.InPlace())
					all := elements(y)
					for _, n := range wrt {
						all = append(all, gradient(n)...)
					}
					return all
				}
				f.near(results(true), results(false), fmt.Sprint(c.Function, " on line ", i+2, ", axis ", axis))
			}
		}
	})
}
