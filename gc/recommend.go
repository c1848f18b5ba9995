package gc

import (
	"errors"
	"fmt"

	"github.com/tensortidy/tensortidy/tracker"
)

// Settings are cautious starting values for training a sequence model.
type Settings struct {
	SequenceLength       int
	Batch                int
	GradientAccumulation int // batches for each step of the solver
	StopFraction         float64
}

// Recommend returns the Settings for a capacity in bytes, or with zero for the
// capacity that Read gives.
func Recommend(capacity int64) (s Settings, err error) {
	if capacity < 0 {
		return s, fmt.Errorf("gc: capacity %d is negative", capacity)
	}
	if capacity == 0 {
		if capacity, err = readCapacity(); err != nil {
			return s, err
		}
	}
	return settingsFor(capacity), nil
}

func settingsFor(capacity int64) Settings {
	switch {
	case capacity <= 18<<30:
		return Settings{256, 1, 16, 0.72}
	case capacity <= 36<<30:
		return Settings{512, 2, 8, 0.78}
	}
	return Settings{512, 4, 8, 0.82}
}

// LargestBatch returns the largest batch, from 1 to most, for which step fits in
// budget bytes of tracked memory. It really runs step, each time in a scope with
// that limit, doubling the batch and then bisecting, so step should work on a
// model that it may spoil. A step that fails for any reason but
// tidy.ErrOutOfMemory ends the search with its error, as does a batch of 1 that
// does not fit.
func LargestBatch(budget int64, most int, step func(batch int) error) (int, error) {
	switch {
	case step == nil:
		return 0, errors.New("gc: LargestBatch of a nil function")
	case budget < 0 || most < 1:
		return 0, fmt.Errorf("gc: LargestBatch wants a budget of 0 or more and a most of 1 or more, got %d and %d", budget, most)
	}
	fits, bounded := 0, false
	for fits < most {
		batch := fits + min(max(fits, 1), most-fits)
		if bounded {
			batch = fits + (most-fits+1)/2
		}
		switch peak, err := tryBatch(budget, batch, step); {
		case err == nil && peak == 0:
			return 0, fmt.Errorf("gc: batch %d allocated no tracked memory, so no budget can limit it: use tidy.Track or graph.NewMachine", batch)
		case err == nil:
			fits = batch
		case batch > 1 && errors.Is(err, tracker.ErrOutOfMemory):
			most, bounded = batch-1, true
		default:
			return 0, fmt.Errorf("gc: batch %d: %w", batch, err)
		}
	}
	return fits, nil
}

func tryBatch(budget int64, batch int, step func(int) error) (peak int64, err error) {
	s := new(tracker.Scope)
	s.Enter(&tracker.Config{Name: "largest batch", Limit: budget, Limited: true})
	defer s.Unwind(&err)
	err = step(batch)
	return s.Stats().PeakBytes, errors.Join(err, s.Exit(err))
}
