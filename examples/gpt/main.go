// Command gpt trains a small transformer to predict the next character of a text, and prints a
// sample of what it then writes. With -budget it trains in less memory, to the same numbers.
// With -checkpoint it goes on from a file, and saves at the end, on an interrupt and when memory runs short.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

type settings struct {
	text, budget, checkpoint string
	steps, batch, sample     int
	gpu                      bool
}

func main() {
	log.SetFlags(0)
	var s settings
	flag.StringVar(&s.text, "text", "", "train on this `file`, instead of a text that is made up")
	flag.StringVar(&s.budget, "budget", "", "fit a step's activations into this `size`, such as 64MiB")
	flag.StringVar(&s.checkpoint, "checkpoint", "", "go on from this `file` if there is one, and save to it")
	flag.IntVar(&s.steps, "steps", 200, "training steps, with those of the checkpoint")
	flag.IntVar(&s.batch, "batch", 32, "sequences in a step, of 64 characters each")
	flag.IntVar(&s.sample, "sample", 240, "characters to write at the end")
	flag.BoolVar(&s.gpu, "gpu", false, "train on the GPU; needs -tags tidycuda")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("gpt: unexpected argument %q: a file goes after -text", flag.Arg(0))
	}
	if err := run(s, os.Stdout); err != nil {
		log.Fatal("gpt: ", err)
	}
}

func run(s settings, out io.Writer) (err error) {
	if s.steps < 1 || s.batch < 1 || s.batch > 1<<16 {
		return fmt.Errorf("-steps is %d and -batch %d: want at least 1 of each, and a batch of at most 65536", s.steps, s.batch)
	}
	text := story()
	if s.text != "" {
		if text, err = readText(s.text); err != nil {
			return fmt.Errorf("-text: %w", err)
		}
	}
	choice := cuda.ForceHost()
	if s.gpu {
		choice = cuda.RequireGPU()
	}
	dev, err := cuda.Open(choice)
	if err != nil {
		return fmt.Errorf("-gpu: %w", err)
	}
	defer func() { err = errors.Join(err, dev.Close()) }()

	t := trainer{corpus: newCorpus(text), dev: dev, log: log.New(out, "", 0)}
	if err := t.start(s); err != nil {
		return err
	}
	if err := t.train(s); err != nil {
		return err
	}
	sample, err := t.sample(s.sample)
	if err == nil {
		t.log.Printf("\nA sample:\n%s", sample)
	}
	return err
}

// trainer holds the text, the model and the machine that trains it.
type trainer struct {
	corpus
	*model
	dev *cuda.Device
	log *log.Logger

	cost, targets, counter *G.Node
	savedAlphabet          *G.Node
	vm                     *graph.Machine
}

// start builds the model and its machine, and prints what a step will take.
func (t *trainer) start(s settings) (err error) {
	var budget graph.Option
	if s.budget != "" {
		bytes, err := parseSize(s.budget)
		if err != nil {
			return fmt.Errorf("-budget %q: %w", s.budget, err)
		}
		budget = graph.Budget(bytes)
	}
	t.model = newModel(len(t.alphabet), s.batch, nil)
	t.counter = newStepCounter(t.g)
	t.savedAlphabet = G.NodeFromAny(t.g, tensor.New(tensor.WithBacking(slices.Clone(t.alphabet))), G.WithName("alphabet"))
	G.Set(t.savedAlphabet, t.savedAlphabet) // so that a checkpoint has it
	if t.cost, t.targets, err = t.crossEntropy(); err != nil {
		return err
	}
	if err := graph.Move(t.dev, t.weights...); err != nil {
		return err
	}
	if t.vm, err = graph.NewMachine(t.g, graph.On(t.dev), graph.BindDualValues(t.weights...), budget); err != nil {
		return err
	}
	t.log.Printf("%d characters, from an alphabet of %d", len(t.ids), len(t.alphabet))
	if t.rare > 0 {
		t.log.Printf("The %d rarest count as one.", t.rare)
	}
	plan := t.vm.Plan()
	t.log.Printf("A step on %s holds %s at its peak, and computes %s again.", t.dev.Name(), formatSize(plan.PeakBytes), formatSize(plan.RecomputedBytes))
	return nil
}

// feed fills the inputs with windows that depend only on the step.
func (t *trainer) feed(step int) {
	r := rand.New(rand.NewPCG(1, uint64(step)))
	letters, targets := t.letters.Value().Data().([]int), t.targets.Value().Data().([]float32)
	clear(targets)
	for row := range t.batch {
		from := t.ids[r.IntN(len(t.ids)-window):]
		for i := range window {
			letters[row*window+i] = int(from[i])
			targets[(row*window+i)*len(t.alphabet)+int(from[i+1])] = 1
		}
	}
}

func (t *trainer) train(s settings) error {
	start := time.Now()
	loop := trainingLoop{
		machine: t.vm, solver: G.NewAdamSolver(G.WithLearnRate(0.002)), weights: t.weights, counter: t.counter,
		file: s.checkpoint, log: t.log, feed: t.feed,
		afterLoad: func() error {
			if !slices.Equal(t.savedAlphabet.Value().Data().([]rune), t.alphabet) {
				return fmt.Errorf("%q is of a text with other letters, or with other frequencies of them: give that -text, or a new file", s.checkpoint)
			}
			return nil
		},
		afterStep: func(step int) {
			if step == 1 || step%20 == 0 || step == s.steps {
				t.log.Printf("step %4d of %d, loss %.6f, %.0f s", step, s.steps, t.cost.Value().Data(), time.Since(start).Seconds())
			}
		},
	}
	return loop.runUntil(s.steps)
}

// sample generates text, starting with the training text's first letter. It uses a graph of one sequence that shares the weights.
func (t *trainer) sample(length int) (string, error) {
	m := newModel(len(t.alphabet), 1, t.weights)
	vm, err := graph.NewMachine(m.g, graph.On(t.dev))
	r, ids := rand.New(rand.NewPCG(2, 2)), []int{int(t.ids[0])}
	for err == nil && len(ids) < length {
		last := copy(m.letters.Value().Data().([]int), ids[max(len(ids)-window, 0):]) - 1
		err = tidy.Do(func(*tidy.Scope) error {
			if err := vm.RunAll(); err != nil {
				return err
			}
			ids = append(ids, draw(r, m.logs.Value().Data().([]float32)[last*len(t.alphabet):][:len(t.alphabet)]))
			return nil
		})
	}
	return t.spell(ids), err
}

// draw picks a position, given the logarithm of each one's chance.
func draw(r *rand.Rand, logs []float32) int {
	left := r.Float64()
	for i, x := range logs {
		if left -= math.Exp(float64(x)); left < 0 {
			return i
		}
	}
	return 0 // the chances, rounded, came to less than 1; take the commonest letter
}
