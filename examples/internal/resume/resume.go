// Package resume is the training loop that the examples share, which can stop and go on with the same bits.
package resume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"os/signal"
	"syscall"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// Counter adds a variable that each run adds 1 to. As a target of G.Set it is saved with the rest.
func Counter(g *G.ExprGraph) *G.Node {
	count := G.NodeFromAny(g, 0.0, G.WithName("steps"))
	one := G.NodeFromAny(g, 1.0, G.WithName("one step")) // Gorgonia would take a constant for its own float32 1
	G.Set(count, G.Must(G.Add(count, one)))
	return count
}

// Training is a model with all that it takes to train it.
type Training struct {
	Machine *graph.Machine
	Solver  G.Solver
	Weights G.Nodes
	Counter *G.Node // from before the machine was made
	File    string  // empty for no checkpoint
	Log     *log.Logger

	Loaded func() error   // if set, it may refuse what the file held
	Feed   func(step int) // fills the inputs, from the step's number alone
	Done   func(step int)
}

// Until goes on from the file, if there is one, until so many steps are done in all. It
// saves then, or when the guard or an interrupt stops it first, which is an error.
func (t *Training) Until(steps int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := t.load(); err != nil {
		return fmt.Errorf("-checkpoint: %w", err)
	}
	var err error
	for step := t.done() + 1; step <= steps && err == nil; step++ {
		if err = t.step(ctx, step); err != nil {
			err = fmt.Errorf("step %d: %w", step, err)
		}
	}
	// Both kinds of stop come between two steps. Another error could come between a run and its step.
	if _, isGuard := errors.AsType[*gc.StopError](err); t.File == "" || err != nil && !isGuard && !errors.Is(err, context.Canceled) {
		return err
	}
	if saveErr := t.Machine.Save(t.File, t.Solver, t.Weights); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	t.Log.Printf("Saved %q after step %d.", t.File, t.done())
	return err
}

func (t *Training) done() int { return int(t.Counter.Value().Data().(float64)) }

func (t *Training) load() error {
	if t.File == "" {
		return nil
	}
	err := t.Machine.Load(t.File, t.Solver, t.Weights)
	switch count := t.Counter.Value().Data().(float64); {
	case errors.Is(err, fs.ErrNotExist): // find out now whether it can be written
		return t.Machine.Save(t.File, t.Solver, t.Weights)
	case err != nil:
		return err
	case !(count >= 0 && count <= min(1<<53, math.MaxInt)):
		return fmt.Errorf("%q is damaged: it counts %v steps", t.File, count)
	}
	if t.Loaded != nil {
		if err := t.Loaded(); err != nil {
			return err
		}
	}
	t.Log.Printf("Going on from %q, after step %d.", t.File, t.done())
	return nil
}

func (t *Training) step(ctx context.Context, step int) error {
	if stop, ok := errors.AsType[*gc.StopError](gc.Guard()); ok { // while there is still memory to save in
		return stop
	}
	t.Feed(step)
	if err := t.Machine.Run(ctx); err != nil {
		return err
	}
	if err := graph.Step(t.Solver, G.NodesToValueGrads(t.Weights)); err != nil {
		return err
	}
	t.Done(step)
	return nil
}
