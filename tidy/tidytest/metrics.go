package tidytest

import (
	"testing"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tracker"
)

// ReportMemory adds two metrics to a benchmark, in the form that benchstat reads:
// peak-tensor-B, the most that the tracked bytes rose above their level at the
// call, and buffers/op. Call it after set-up, just before the loop. It counts
// every goroutine, and resets the process's peaks.
func ReportMemory(b *testing.B) {
	b.Helper()
	tracker.Collect() // or garbage from before would hide a part of the rise
	gc.ResetPeaks()
	before := tidy.Memory()
	b.Cleanup(func() {
		after := tidy.Memory()
		b.ReportMetric(float64(after.PeakBytes-before.Bytes), "peak-tensor-B")
		b.ReportMetric(float64(after.Allocated-before.Allocated)/float64(max(b.N, 1)), "buffers/op")
	})
}
