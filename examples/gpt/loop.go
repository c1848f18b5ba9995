package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// trainingLoop can stop, and later go on from a checkpoint with the same bits.
type trainingLoop struct {
	settings
	corpus
	weights *model.Weights
	trainer *model.Trainer
	log     *log.Logger
}

// run loads the checkpoint, if there is one, and trains until so many steps are done in all. It then saves.
// It also saves if an interrupt, the memory guard or an error stops it first, since a failed step changes no weight.
func (t trainingLoop) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if t.checkpoint != "" {
		if err := tidy.Do(func(*tidy.Scope) error { return t.load() }); err != nil {
			return fmt.Errorf("-checkpoint: %w", err)
		}
	}
	start := time.Now()
	for step := t.trainer.Steps() + 1; step <= t.steps && err == nil; step++ {
		var loss float32
		if loss, err = tidy.Tidy(func(*tidy.Scope) (float32, error) { return t.step(ctx, step) }); err != nil {
			err = fmt.Errorf("step %d: %w", step, err)
		} else if step == 1 || step%20 == 0 || step == t.steps {
			t.log.Printf("step %4d of %d, loss %.6f, %.0f s", step, t.steps, loss, time.Since(start).Seconds())
		}
	}
	if t.checkpoint == "" {
		return err
	}
	t.trainer.Discard() // a run whose step failed will be repeated
	if saveErr := t.trainer.Save(t.checkpoint); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	t.log.Printf("Saved %q after step %d.", t.checkpoint, t.trainer.Steps())
	return err
}

func (t trainingLoop) load() error {
	err := t.trainer.Load(t.checkpoint)
	if errors.Is(err, fs.ErrNotExist) { // start one, and so find out now whether it can be written
		return errors.Join(t.weights.Set("alphabet", tensor.New(tensor.WithBacking(t.alphabet))), t.trainer.Save(t.checkpoint))
	} else if err != nil {
		return err
	}
	saved, err := t.weights.Get("alphabet")
	if err != nil {
		return fmt.Errorf("%q is not this program's: %w", t.checkpoint, err)
	}
	if !reflect.DeepEqual(saved.Data(), t.alphabet) {
		return fmt.Errorf("%q is of a text with other letters, or with other frequencies of them: give that -text, or a new file", t.checkpoint)
	}
	t.log.Printf("Going on from %q, after step %d.", t.checkpoint, t.trainer.Steps())
	return nil
}

func (t trainingLoop) step(ctx context.Context, step int) (loss float32, err error) {
	if stop, ok := errors.AsType[*gc.StopError](gc.Guard()); ok { // while there is still memory to save in
		return 0, stop
	}
	out, err := t.trainer.Run(ctx, t.inputs(step)...)
	if err != nil {
		return 0, err
	}
	return out[0].Data().(float32), t.trainer.Step()
}

// inputs returns those of the cost, for windows that depend only on the step.
func (t trainingLoop) inputs(step int) []tensor.Tensor {
	r := rand.New(rand.NewPCG(1, uint64(step)))
	var letters, next []int
	for range t.batch {
		from := t.ids[r.IntN(len(t.ids)-window):]
		for i := range window {
			letters, next = append(letters, int(from[i])), append(next, int(from[i+1]))
		}
	}
	return []tensor.Tensor{integers(letters, t.batch, window), positions(0, window), integers(next, t.batch, window)}
}
