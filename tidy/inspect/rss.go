package inspect

import (
	"time"

	"github.com/tensortidy/tensortidy/gc"
)

// sampleUntilStopped samples less often as the recording grows, since the plot's width is fixed.
func (r *Recorder) sampleUntilStopped() {
	const samples, shortest, longest = 500, 2 * time.Millisecond, 100 * time.Millisecond
	timer := time.NewTimer(shortest)
	defer timer.Stop()
	for {
		select {
		case <-r.stopped:
			return
		case <-timer.C:
			r.sample()
			timer.Reset(min(max(time.Since(r.start)/samples, shortest), longest))
		}
	}
}

// sample notes what no event reports: the process's RSS, and which of the earlier buffers have gone.
func (r *Recorder) sample() {
	reading, _ := gc.Read() // where the system gives no RSS it is zero, and the timeline has none
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end != 0 {
		return
	}
	r.dropEarlier()
	if reading.RSS > 0 {
		r.rss.add(moment{at: time.Since(r.start), total: reading.RSS})
	}
}
