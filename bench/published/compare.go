package published

import (
	"context"
	"path/filepath"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// Model is a model that can be compared with PyTorch.
type Model struct {
	Name    string   // that of its folder
	Layouts []string // the ways in which its weights are stored

	// run returns the outputs for the inputs in answers. folder is that of the weights.
	run func(ctx context.Context, folder string, weights *model.Weights, answers Answers) ([]float32, error)
}

// Models lists the four models. GPT-2 also has the layout of its published file, in which no float is aligned.
func Models() []Model {
	layouts := func(more ...string) []string {
		return append([]string{"float32", "float16", "bfloat16", "sharded"}, more...)
	}
	return []Model{
		{"minilm", layouts(), runMiniLM},
		{"gpt2", layouts("unaligned"), runGPT2},
		{"resnet18", layouts(), runClassifier[ResNet]},
		{"mobilenetv2", layouts(), runClassifier[MobileNet]},
	}
}

// Compare runs m from one layout of its weights under root, and returns the [Difference] from what PyTorch computed in float32
// from the same files.
func (m Model) Compare(ctx context.Context, root, layout string) (float64, error) {
	answers, err := ReadAnswers(filepath.Join(root, m.Name))
	if err != nil {
		return 0, err
	}
	return tidy.Tidy(func(s *tidy.Scope) (float64, error) {
		folder := filepath.Join(root, m.Name, layout)
		weights, err := model.Open(folder, G.Float32)
		if err != nil {
			return 0, err
		}
		s.Defer(weights.Close)
		got, err := m.run(ctx, folder, weights, answers)
		return Difference(got, answers.Floats(layout)), err
	})
}

func runMiniLM(ctx context.Context, folder string, weights *model.Weights, answers Answers) ([]float32, error) {
	m, err := ReadMiniLM(folder, weights)
	if err != nil {
		return nil, err
	}
	return call(ctx, weights.Func(m.States), answers["ids"], answers["mask"])
}

// runGPT2 reads a prompt in one call and then seven tokens one by one, and returns the logits of all eight calls.
func runGPT2(ctx context.Context, folder string, weights *model.Weights, answers Answers) ([]float32, error) {
	config, err := ReadConfig[GPT2](folder)
	if err != nil {
		return nil, err
	}
	logits := weights.Func(config.Logits)
	sequence := config.NewSequence()
	ids := answers["ids"].Int64s()
	var all []float32
	for end := len(ids) - 7; end <= len(ids); end++ {
		next, err := sequence.Append(ctx, logits, ids[sequence.Length:end])
		if err != nil {
			return nil, err
		}
		all = append(all, next.Data().([]float32)...)
	}
	return all, nil
}

// Classifier is the sizes of a network that classifies images.
type Classifier interface {
	ResNet | MobileNet
	Logits(g *model.Graph, in G.Nodes) (G.Nodes, error)
}

func runClassifier[T Classifier](ctx context.Context, folder string, weights *model.Weights, answers Answers) ([]float32, error) {
	config, err := ReadConfig[T](folder)
	if err != nil {
		return nil, err
	}
	return call(ctx, weights.Func(config.Logits), answers["images"])
}

// call returns the elements of f's first output, which belong to the caller's scope.
func call(ctx context.Context, f *model.Func, inputs ...tensor.Tensor) ([]float32, error) {
	out, err := f.Call(ctx, inputs...)
	if err != nil {
		return nil, err
	}
	return out[0].Data().([]float32), nil
}
