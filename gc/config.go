package gc

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/policy"
	"github.com/tensortidy/tensortidy/tracker"
)

// Config is the policy in force. Each field has an Option of the same name.
type Config struct {
	LowerBound, UpperBound int64         // of AsNeeded; 100e6 and 5e9 bytes
	Delay                  time.Duration // of AsNeeded; 1s

	HighPressure, CriticalPressure float64 // fractions of capacity; 0.75 and 0.85
	StopFraction                   float64 // of Guard; 0, which means the recommended one

	Capacity   int64 // in bytes; 0, which means detected
	CacheLimit int64 // on idle bytes in the host pool; 4 GiB
	HintRank   int   // the worker that logs hints, or AllRanks; 0
}

var defaults = Config{
	LowerBound: 100e6, UpperBound: 5e9, Delay: time.Second,
	HighPressure: 0.75, CriticalPressure: 0.85,
	CacheLimit: policy.DefaultCacheLimit,
}

// Option changes one field of the Config.
type Option struct{ apply func(*Config) }

// LowerBound sets the tracked bytes from which AsNeeded collects once in each Delay.
// Above its default, it also holds back the collections for small garbage.
func LowerBound(bytes int64) Option { return Option{func(c *Config) { c.LowerBound = bytes }} }

// UpperBound sets the tracked bytes from which AsNeeded collects without waiting.
func UpperBound(bytes int64) Option { return Option{func(c *Config) { c.UpperBound = bytes }} }

// Delay sets the least time between collections below the upper bound.
func Delay(d time.Duration) Option { return Option{func(c *Config) { c.Delay = d }} }

// HighPressure sets the fraction of capacity from which pressure is High.
func HighPressure(fraction float64) Option {
	return Option{func(c *Config) { c.HighPressure = fraction }}
}

// CriticalPressure sets the fraction of capacity from which pressure is Critical.
func CriticalPressure(fraction float64) Option {
	return Option{func(c *Config) { c.CriticalPressure = fraction }}
}

// StopFraction sets the fraction of capacity above which Guard fails. Zero
// selects what Recommend gives for the capacity.
func StopFraction(fraction float64) Option {
	return Option{func(c *Config) { c.StopFraction = fraction }}
}

// Capacity sets the host memory that the process may use. Zero detects it.
func Capacity(bytes int64) Option { return Option{func(c *Config) { c.Capacity = bytes }} }

// CacheLimit caps the idle bytes in the host pool. Zero turns recycling off.
func CacheLimit(bytes int64) Option { return Option{func(c *Config) { c.CacheLimit = bytes }} }

// HintRank chooses the worker of a multi-process job that logs hints, or AllRanks.
func HintRank(rank int) Option { return Option{func(c *Config) { c.HintRank = rank }} }

var (
	config      atomic.Pointer[Config]
	configuring sync.Mutex
)

// Configure changes what the options name and returns the Config in force. If
// the result would be invalid it changes nothing and says why.
func Configure(opts ...Option) (Config, error) {
	configuring.Lock()
	defer configuring.Unlock()
	old := *config.Load()
	next := old
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&next)
		}
	}
	if err := next.check(); err != nil || len(opts) == 0 {
		return old, err
	}
	config.Store(&next)
	tracker.TrimHost(next.CacheLimit)
	pace.restart()
	overflow.reset()
	return next, nil
}

func (c *Config) check() (err error) {
	need := func(ok bool, format string, args ...any) {
		if !ok {
			err = errors.Join(err, fmt.Errorf("gc: "+format, args...))
		}
	}
	need(c.LowerBound >= 0, "LowerBound %d is negative", c.LowerBound)
	need(c.UpperBound >= 0, "UpperBound %d is negative", c.UpperBound)
	need(c.UpperBound < 0 || c.LowerBound <= c.UpperBound, "LowerBound %d is above UpperBound %d: set both", c.LowerBound, c.UpperBound)
	need(c.Delay >= 0, "Delay %v is negative", c.Delay)
	need(c.HighPressure > 0 && c.HighPressure <= c.CriticalPressure && c.CriticalPressure <= 1,
		"want 0 < HighPressure <= CriticalPressure <= 1, got %v and %v", c.HighPressure, c.CriticalPressure)
	need(c.StopFraction >= 0 && c.StopFraction <= 1, "StopFraction %v is not between 0 and 1", c.StopFraction)
	need(c.Capacity >= 0, "Capacity %d is negative", c.Capacity)
	need(c.CacheLimit >= 0, "CacheLimit %d is negative", c.CacheLimit)
	need(c.HintRank >= AllRanks, "HintRank %d is neither a rank nor AllRanks", c.HintRank)
	return err
}
