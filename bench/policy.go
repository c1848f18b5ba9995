package main

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime"
	"time"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
)

func policyFigures() []figure {
	return []figure{
		{Name: "share of time in forced collections, live data above the upper bound", AtMost: 0.02, measure: collectionShare},
		{Name: "peak bytes over the upper bound, making 20 times that much garbage", AtMost: 1.1, measure: garbagePeak},
	}
}

const upperBound = 64 << 20

// bounded runs fn with low bounds and the collector's own pacing as it is.
func bounded(fn func() error) error {
	was, err := gc.Configure()
	if err == nil {
		_, err = gc.Configure(gc.LowerBound(upperBound/2), gc.UpperBound(upperBound), gc.Delay(0))
	}
	if err != nil {
		return err
	}
	err = fn()
	_, restoreErr := gc.Configure(gc.LowerBound(was.LowerBound), gc.UpperBound(was.UpperBound), gc.Delay(was.Delay))
	_, cleanErr := gc.Clean()
	return errors.Join(err, restoreErr, cleanErr)
}

// stopwatch adds up the time of the collections that gc logs.
type stopwatch struct {
	slog.Handler
	total time.Duration
}

func (*stopwatch) Enabled(context.Context, slog.Level) bool { return true }

func (s *stopwatch) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		if a.Key == "took" {
			s.total += a.Value.Duration()
		}
	}
	return nil
}

func bytesTensor(n int) *tensor.Dense { return tidy.New(tensor.Of(tensor.Uint8), tensor.WithShape(n)) }

// collectionShare closes scopes as fast as it can, with no Delay to help.
func collectionShare() (share float64, err error) {
	watch := &stopwatch{Handler: slog.DiscardHandler}
	gc.SetLogger(slog.New(watch))
	defer gc.SetLogger(nil)
	err = bounded(func() (err error) {
		weights := bytesTensor(2 * upperBound)
		defer tidy.Dispose(weights)
		run, start := chain{size: 16 << 10}.plainOrTidy(true), time.Now()
		for watch.total = 0; err == nil && time.Since(start) < 3*time.Second; {
			err = run(func([]float32) {})
		}
		if share = float64(watch.total) / float64(time.Since(start)); share == 0 {
			err = errors.Join(err, errors.New("no collection was logged"))
		}
		return err
	})
	return share, err
}

func garbagePeak() (ratio float64, err error) {
	// With a large heap, Go's own collector would not run for a long time.
	ballast := make([]byte, min(32*upperBound, math.MaxInt/2)) // less with 32 bits
	defer runtime.KeepAlive(ballast)
	err = bounded(func() error {
		if _, err := gc.Configure(gc.Delay(time.Hour)); err != nil {
			return err
		}
		gc.ResetPeaks()
		for range 20 * upperBound >> 20 {
			bytesTensor(1 << 20)
		}
		ratio = float64(tidy.Memory().PeakBytes) / upperBound
		return nil
	})
	return ratio, err
}
