// Command tutorial is the program of docs/tutorial.md. It trains a small classifier with package model, and answers requests with it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

const features, hidden, classes = 2, 32, 3

func logits(g *model.Graph, x *G.Node) *G.Node {
	random := seeded.New(1)
	layer := func(name string, x *G.Node, out int) *G.Node {
		w := g.Weight(name+".weight", random.GlorotNormal(1), out, x.Shape()[1])
		b := g.Weight(name+".bias", G.Zeroes(), out)
		return G.Must(nn.Linear(x, w, b))
	}
	x = G.Must(G.Tanh(layer("first", x, hidden)))
	x = G.Must(G.Tanh(layer("second", x, hidden)))
	return layer("head", x, classes)
}

func loss(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	cost, err := nn.CrossEntropy(logits(g, in[0]), in[1])
	return G.Nodes{cost}, err
}

func trainEpoch(ctx context.Context, trainer *model.Trainer, data points) error {
	return tidy.Do(func(s *tidy.Scope) error {
		for x, labels := range data.batches(64) {
			if _, err := trainer.Run(ctx, x, labels); err != nil {
				return err
			}
			if err := trainer.Step(); err != nil {
				return err
			}
			s.Sweep() // frees the run's outputs
		}
		return nil
	})
}

func meanLoss(ctx context.Context, f *model.Func, data points) (float32, error) {
	return tidy.Tidy(func(*tidy.Scope) (mean float32, err error) {
		for x, labels := range data.batches(256) {
			out, err := f.Call(ctx, x, labels)
			if err != nil {
				return 0, err
			}
			mean += out[0].Data().(float32) * float32(x.Shape()[0]) / float32(len(data.labels))
		}
		return mean, nil
	})
}

func updateAverage(average, weights *model.Weights, share float32) error {
	return tidy.Do(func(*tidy.Scope) error {
		for _, name := range weights.Names() {
			w, err := weights.Get(name)
			if err != nil {
				return err
			}
			if slices.Contains(average.Names(), name) {
				old, err := average.Get(name)
				if err != nil {
					return err
				}
				for i, x := range old.Float32s() {
					w.Float32s()[i] = x + share*(w.Float32s()[i]-x)
				}
			}
			if err := average.Set(name, w); err != nil {
				return err
			}
		}
		return nil
	})
}

func predictions(weights *model.Weights) http.HandlerFunc {
	predict := weights.Func(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		probabilities, err := G.SoftMax(logits(g, in[0]))
		return G.Nodes{probabilities}, err
	})
	return func(w http.ResponseWriter, r *http.Request) {
		point := make([]float32, features)
		if _, err := fmt.Sscanf(r.FormValue("point"), "%g,%g", &point[0], &point[1]); err != nil {
			http.Error(w, "want ?point=X,Y", http.StatusBadRequest)
			return
		}
		err := tidy.Do(func(*tidy.Scope) error {
			out, err := predict.Call(r.Context(), tensor.New(tensor.WithShape(1, features), tensor.WithBacking(point)))
			if err == nil {
				_, err = fmt.Fprintf(w, "%.2f", out[0].Data())
			}
			return err
		}, tidy.Limit(1<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}

const epochs, batchesPerEpoch = 20, 16

var trainingSet, validationSet = spiral(1, 1000), spiral(2, 300)

// train trains the weights up to the end of lastEpoch, going on from the file if there is one. It keeps their average up to date.
func train(ctx context.Context, weights, average *model.Weights, file string, lastEpoch int, out *log.Logger) (err error) {
	decayed := G.NewAdamW(G.WithRho(0.05)) // WithRho sets its weight decay
	plain := G.NewAdamSolver()
	trainer, err := weights.Trainer(loss, model.Training{
		Groups: []model.Group{
			{Solver: decayed, Match: func(name string) bool { return strings.HasSuffix(name, ".weight") }},
			{Solver: plain},
		},
		ClipNorm: 1,
		Memory:   512 << 20,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, trainer.Close()) }()

	x, labels := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(64, features)), tensor.New(tensor.Of(tensor.Int), tensor.WithShape(64))
	footprint, err := trainer.Footprint(x, labels)
	if err != nil {
		return err
	}
	out.Printf("weights %d bytes, whole process %d MiB", footprint.Weights, footprint.Total>>20)

	if err := trainer.Load(file); err != nil && !errors.Is(err, fs.ErrNotExist) { // the first run has no file
		return err
	}
	validate := weights.Func(loss)
	for epoch := trainer.Steps() / batchesPerEpoch; epoch < lastEpoch; epoch++ {
		rate := G.WithLearnRate(0.01 * (1 + math.Cos(math.Pi*float64(epoch)/epochs)))
		rate(decayed)
		rate(plain)
		if err := trainEpoch(ctx, trainer, trainingSet); err != nil {
			return err
		}
		validation, err := meanLoss(ctx, validate, validationSet)
		if err != nil {
			return err
		}
		out.Printf("epoch %d: validation loss %.3f, gradient norm %.2f", epoch+1, validation, trainer.GradNorm())
		if err := updateAverage(average, weights, 0.3); err != nil {
			return err
		}
		if err := trainer.Save(file); err != nil {
			return err
		}
	}
	return nil
}

func tuneHead(ctx context.Context, weights *model.Weights, data points) error {
	isHead := func(name string) bool { return strings.HasPrefix(name, "head.") }
	trainer, err := weights.Trainer(loss, model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver(), Match: isHead}}})
	if err != nil {
		return err
	}
	return errors.Join(trainEpoch(ctx, trainer, data), trainer.Close())
}

// run goes through the tutorial, with its checkpoint in dir.
func run(ctx context.Context, dir string, w io.Writer) (err error) {
	out := log.New(w, "", 0)
	weights, average := model.New(G.Float32), model.New(G.Float32)
	defer func() { err = errors.Join(err, weights.Close(), average.Close()) }()
	if err := train(ctx, weights, average, filepath.Join(dir, "run.safetensors"), epochs, out); err != nil {
		return err
	}
	if err := tuneHead(ctx, average, spiral(3, 200)); err != nil {
		return err
	}
	validation, err := meanLoss(ctx, average.Func(loss), validationSet)
	if err != nil {
		return err
	}
	out.Printf("the average, with its head tuned: validation loss %.3f", validation)

	answer := httptest.NewRecorder() // in place of http.ListenAndServe, so that the program ends
	predictions(average)(answer, httptest.NewRequest(http.MethodGet, "/?point=-0.4,0.9", nil))
	out.Printf("the point (-0.4, 0.9): %s", answer.Body)
	return nil
}

func main() {
	dir, err := os.MkdirTemp("", "tutorial")
	if err == nil {
		err = errors.Join(run(context.Background(), dir, os.Stdout), os.RemoveAll(dir))
	}
	if err != nil {
		log.Fatal("tutorial: ", err)
	}
}
