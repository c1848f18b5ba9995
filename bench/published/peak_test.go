package published_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/published"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// peaks are the PeakBytes of a call of a model, and of a run of its training.
type peaks struct{ Call, Training int64 }

// The figures must hold on every processor, and with the tags purego and noasm. A change to the compiler may move them, on all alike.
func TestPeakBytesAreTheSameOnEveryProcessor(t *testing.T) {
	zeros := func(dt tensor.Dtype, shape ...int) tensor.Tensor {
		return tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
	}
	images := []tensor.Tensor{zeros(tensor.Float32, 2, 3, 64, 64), zeros(tensor.Int, 2)}
	tokens := []tensor.Tensor{zeros(tensor.Int, 8, 16), zeros(tensor.Float32, 8, 16), zeros(tensor.Int, 8, 16)}
	for _, c := range []struct {
		folder string
		read   func(folder string, weights *model.Weights) (model.Build, error)
		inputs []tensor.Tensor // the last is the labels
		want   peaks
	}{
		{"resnet18/bfloat16", readClassifier[published.ResNet], images, peaks{41_016, 129_420}},
		{"mobilenetv2/float32", readClassifier[published.MobileNet], images, peaks{163_896, 1_167_016}},
		{"minilm/float32", readStates, tokens, peaks{41_472, 248_836}},
	} {
		t.Run(c.folder, func(t *testing.T) {
			folder := filepath.Join("testdata", c.folder)
			weights, err := model.Open(folder, G.Float32)
			require.NoError(t, err)
			defer func() { require.NoError(t, weights.Close()) }()
			logits, err := c.read(folder, weights)
			require.NoError(t, err)
			assert.Equal(t, c.want, peaksOf(t, weights, logits, c.inputs))
		})
	}
}

func readClassifier[T published.Classifier](folder string, _ *model.Weights) (model.Build, error) {
	config, err := published.ReadConfig[T](folder)
	return config.Logits, err
}

func readStates(folder string, weights *model.Weights) (model.Build, error) {
	m, err := published.ReadMiniLM(folder, weights)
	return m.States, err
}

func peaksOf(t *testing.T, weights *model.Weights, logits model.Build, inputs []tensor.Tensor) peaks {
	call, err := weights.Func(logits).Plan(inputs[:len(inputs)-1]...)
	require.NoError(t, err)
	cost := func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		out, err := logits(g, in)
		if err != nil {
			return nil, err
		}
		cost, err := nn.CrossEntropy(out[0], in[len(in)-1])
		return G.Nodes{cost}, err
	}
	trainer, err := weights.Trainer(cost, model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver()}}})
	require.NoError(t, err)
	training, err := trainer.Plan(inputs...)
	require.NoError(t, err)
	return peaks{call.PeakBytes, training.PeakBytes}
}

// Without Fast, Gorgonia's own convolutions and products keep stock's order of addition, and so have other kernels than package nn's.
func TestAMachinesPeakBytesAreTheSameOnEveryProcessor(t *testing.T) {
	g := G.NewGraph()
	variable := func(name string, shape ...int) *G.Node {
		return G.NewTensor(g, G.Float32, len(shape), G.WithName(name), G.WithShape(shape...), G.WithInit(G.Ones()))
	}
	h, weights := variable("images", 4, 8, 16, 16), G.Nodes{variable("a", 8, 8, 3, 3), variable("b", 8, 8, 3, 3), variable("c", 8, 8, 3, 3)}
	for _, filters := range weights {
		h = G.Must(G.Rectify(G.Must(G.Conv2d(h, filters, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))))
	}
	_, err := G.Grad(G.Must(G.Mean(G.Must(G.Square(h)))), weights...)
	require.NoError(t, err)
	vm, err := graph.NewMachine(g)
	require.NoError(t, err)
	defer func() { require.NoError(t, vm.Close()) }()
	assert.Equal(t, int64(133_400), vm.Plan().PeakBytes)
}
