package main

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

// This file is a training loop that can stop, and later go on from a checkpoint with the same bits.

// newStepCounter adds a variable that each run adds 1 to. As a target of G.Set, it is saved in a checkpoint.
func newStepCounter(g *G.ExprGraph) *G.Node {
	count := G.NodeFromAny(g, 0.0, G.WithName("steps"))
	one := G.NodeFromAny(g, 1.0, G.WithName("one step")) // Gorgonia would take a constant for its own float32 1
	G.Set(count, G.Must(G.Add(count, one)))
	return count
}

// trainingLoop is a model with all that it takes to train it.
type trainingLoop struct {
	machine *graph.Machine
	solver  G.Solver
	weights G.Nodes
	counter *G.Node // from newStepCounter, called before the machine was made
	file    string  // the checkpoint; empty for none
	log     *log.Logger

	afterLoad func() error   // may refuse what the file held
	feed      func(step int) // fills the inputs, from the step's number alone
	afterStep func(step int)
}

// runUntil loads the checkpoint, if there is one, and trains until so many steps are done in all. It saves
// then. If the memory guard or an interrupt stops it first, it saves too, and returns that as an error.
func (t *trainingLoop) runUntil(steps int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := t.load(); err != nil {
		return fmt.Errorf("-checkpoint: %w", err)
	}
	var err error
	for step := t.stepsDone() + 1; step <= steps && err == nil; step++ {
		if err = t.step(ctx, step); err != nil {
			err = fmt.Errorf("step %d: %w", step, err)
		}
	}
	// The guard and an interrupt stop it between two steps. Any other error could come between a run and its step, so nothing is saved.
	if _, isGuard := errors.AsType[*gc.StopError](err); t.file == "" || err != nil && !isGuard && !errors.Is(err, context.Canceled) {
		return err
	}
	if saveErr := t.machine.Save(t.file, t.solver, t.weights); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	t.log.Printf("Saved %q after step %d.", t.file, t.stepsDone())
	return err
}

func (t *trainingLoop) stepsDone() int { return int(t.counter.Value().Data().(float64)) }

func (t *trainingLoop) load() error {
	if t.file == "" {
		return nil
	}
	err := t.machine.Load(t.file, t.solver, t.weights)
	switch count := t.counter.Value().Data().(float64); {
	case errors.Is(err, fs.ErrNotExist): // find out now whether it can be written
		return t.machine.Save(t.file, t.solver, t.weights)
	case err != nil:
		return err
	case !(count >= 0 && count <= min(1<<53, math.MaxInt)):
		return fmt.Errorf("%q is damaged: it counts %v steps", t.file, count)
	}
	if err := t.afterLoad(); err != nil {
		return err
	}
	t.log.Printf("Going on from %q, after step %d.", t.file, t.stepsDone())
	return nil
}

func (t *trainingLoop) step(ctx context.Context, step int) error {
	if stop, ok := errors.AsType[*gc.StopError](gc.Guard()); ok { // while there is still memory to save in
		return stop
	}
	t.feed(step)
	if err := t.machine.Run(ctx); err != nil {
		return err
	}
	if err := graph.Step(t.solver, G.NodesToValueGrads(t.weights)); err != nil {
		return err
	}
	t.afterStep(step)
	return nil
}
