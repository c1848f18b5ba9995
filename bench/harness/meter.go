package harness

import (
	"runtime"
	"slices"
	"time"
)

// Sample is what one process measured.
type Sample struct {
	Time      time.Duration // of the mean step, so collections count
	P99       time.Duration // of a step
	HeapBytes float64       // allocated on Go's heap in the mean step
	PeakRSS   int64         // over the life of the process; zero except on Linux and macOS
	GCCycles  int
}

// Meter measures a loop in the calling process. On Windows the clock moves only every
// 1 to 16 ms, so the loop should take far longer than that, and P99 is no finer.
type Meter struct {
	before runtime.MemStats
	last   time.Time
	laps   []time.Duration
}

// NewMeter starts measuring a loop of about the given number of steps.
func NewMeter(steps int) *Meter {
	m := &Meter{laps: make([]time.Duration, 0, max(steps, 0))}
	runtime.ReadMemStats(&m.before)
	m.last = time.Now()
	return m
}

// Lap marks the end of a step.
func (m *Meter) Lap() {
	now := time.Now()
	m.laps, m.last = append(m.laps, now.Sub(m.last)), now
}

// Sample covers the steps so far.
func (m *Meter) Sample() Sample {
	var after runtime.MemStats
	runtime.ReadMemStats(&after)
	s := Sample{PeakRSS: peakRSS(), GCCycles: int(after.NumGC - m.before.NumGC)}
	if n := len(m.laps); n > 0 {
		for _, lap := range m.laps {
			s.Time += lap
		}
		s.Time /= time.Duration(n)
		s.P99 = slices.Sorted(slices.Values(m.laps))[(99*n+99)/100-1]
		s.HeapBytes = float64(after.TotalAlloc-m.before.TotalAlloc) / float64(n)
	}
	return s
}
