package gc

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tracker"
)

// StopError says that the process is too full to go on safely, even after a
// cleanup. It wraps tidy.ErrOutOfMemory.
type StopError struct {
	Reading      Reading // taken after the cleanup
	StopFraction float64
}

// Error gives the use, the capacity and the stop fraction.
func (e *StopError) Error() string {
	r, where := &e.Reading, ""
	if r.isGroups {
		where = " by the processes of this cgroup"
	}
	s := cmp.Or(r.tightest, share{r.RSS, r.Capacity})
	return fmt.Sprintf("gc: %s of %s (%.0f%%) is in use%s after cleaning, above the stop fraction of %.0f%%: save your work and stop",
		units.Bytes(s.used), units.Bytes(s.limit), 100*s.fraction(), where, 100*e.StopFraction)
}

// Unwrap returns tidy.ErrOutOfMemory.
func (e *StopError) Unwrap() error { return tracker.ErrOutOfMemory }

// Guard is a check for each turn of a training loop. While Reading.Fullness is
// within the stop fraction it only takes a Reading. Above that it runs Emergency,
// and returns a *StopError if it is still above, so that the program can save its
// work before the kernel kills it. Any other error means that the system could not
// be read.
func Guard() error {
	r, err := Read()
	if err != nil {
		return err
	}
	stop := config.Load().StopFraction
	if stop == 0 {
		stop = settingsFor(r.Capacity).StopFraction
	}
	if r.Fullness <= stop {
		return nil
	}
	if _, err := Emergency(); err != nil {
		logs.Get().Error("gc: the guard's cleanup failed in part", "error", err)
	}
	if r, err = Read(); err != nil || r.Fullness <= stop {
		return err
	}
	return &StopError{r, stop}
}

// WithGuard returns a context that is cancelled when Guard fails; context.Cause
// then gives Guard's error. It calls Guard now, and from a timer at each interval
// until the context ends. An interval of zero or less means 100ms.
func WithGuard(parent context.Context, interval time.Duration) (context.Context, context.CancelFunc) {
	if interval <= 0 {
		interval = 100 * time.Millisecond
	}
	ctx, cancel := context.WithCancelCause(parent)
	var check func()
	check = func() {
		if ctx.Err() != nil {
			return
		}
		if err := Guard(); err != nil {
			cancel(err)
			return
		}
		time.AfterFunc(interval, check)
	}
	check()
	return ctx, func() { cancel(nil) }
}
