package published

import (
	"context"
	"errors"
	"fmt"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/examples/embed/bert"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// MiniLM is the BERT of examples/embed. The first two inputs of its builds are ids and a mask, of the shape (batch, time).
type MiniLM struct {
	bert.Config
	encode func(g *model.Graph, ids, mask *G.Node) (*G.Node, error)
}

// ReadMiniLM reads the model's sizes from the folder that the weights were opened from.
func ReadMiniLM(folder string, weights *model.Weights) (MiniLM, error) {
	config, err := bert.ReadConfig(folder)
	if err != nil {
		return MiniLM{}, err
	}
	encode, err := config.Encoder(weights.Names())
	return MiniLM{config, encode}, err
}

// States is a model.Build of each token's last hidden state.
func (m MiniLM) States(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	states, err := m.encode(g, in[0], in[1])
	return G.Nodes{states}, err
}

// Vectors is a model.Build of the mean state of each sentence.
func (m MiniLM) Vectors(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	vectors, err := bert.MeanPooled(G.Must(m.encode(g, in[0], in[1])), in[1])
	return G.Nodes{vectors}, err
}

// cost is a model.Build of a loss that needs no new weight: it takes each token's state as the logits of a label.
func (m MiniLM) cost(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	cost, err := nn.CrossEntropy(G.Must(m.encode(g, in[0], in[1])), in[2])
	return G.Nodes{cost}, err
}

// IsTuned reports whether a tensor is in the last two layers, which FineTune trains.
func (m MiniLM) IsTuned(name string) bool {
	isIn := func(layer int) bool { return strings.HasPrefix(name, fmt.Sprintf("encoder.layer.%d.", layer)) }
	return isIn(m.Layers-2) || isIn(m.Layers-1)
}

// FineTune trains the last two layers with Adam, on the batch that PyTorch trained them on. It returns the [Difference] of its
// losses from those that PyTorch had from the same layout.
func (m MiniLM) FineTune(ctx context.Context, weights *model.Weights, answers Answers, layout string) (_ float64, err error) {
	solver := G.NewAdamSolver(G.WithLearnRate(float64(answers.Floats("rate")[0])))
	trainer, err := weights.Trainer(m.cost, model.Training{Groups: []model.Group{{Solver: solver, Match: m.IsTuned}}})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, trainer.Close()) }()
	batch := []tensor.Tensor{answers["ids"], answers["mask"], answers["labels"]}
	want := answers.Floats(layout + ".losses")
	losses := make([]float32, len(want))
	for i := range losses {
		err := tidy.Do(func(*tidy.Scope) error {
			out, err := trainer.Run(ctx, batch...)
			if err != nil {
				return err
			}
			losses[i] = out[0].Data().(float32)
			return trainer.Step()
		})
		if err != nil {
			return 0, err
		}
	}
	return Difference(losses, want), nil
}
