package inspect

import (
	"hash/maphash"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tensortidy/tensortidy/internal/unscoped"
	"github.com/tensortidy/tensortidy/tracker"
)

// The bounds of a Recorder. Beyond them it counts under "(other)", or forgets the oldest.
const (
	mostSites       = 4096
	mostScopes      = 32
	mostCollections = 256
)

// otherSite is the key of the site for "(other)". The next few keys are those of the earlier buffers, and the rest are hashes.
const otherSite = 0

// Recorder follows the buffers that are allocated after Record, on every
// goroutine. For its timeline it also follows the weights, gradients and solver
// state that were allocated before, and the process's RSS.
//
// Its memory is bounded however long it runs, apart from an entry for
// each live buffer. It is safe across goroutines, and can be written while it runs.
type Recorder struct {
	stop    func()
	stopped chan struct{}
	start   time.Time
	seed    maphash.Seed

	mu       sync.Mutex
	end      time.Duration // zero while it runs
	sites    map[uint64]*site
	live     map[*tracker.Trace]*site
	earlier  []earlierBuffer
	scopes   []string // the series of the timeline: the purposes, and then the scopes
	bytes    []int64  // live, for each of them
	total    int64
	peak     int64
	peakTime time.Duration
	atPeak   bool // the sites have not yet noted what they hold at this peak
	history  history
	rss      history // only the totals of its moments are set
	forced   []time.Duration
	cycles   []time.Duration // Go's collections, once it has stopped
}

// site is the buffers of one call stack, scope and operation.
type site struct {
	trace                 *tracker.Trace // of the first
	series                int
	allocated, live, peak count
	isEarlier             bool // it stands for the earlier buffers of one purpose, which have no stack
}

type count struct{ buffers, bytes int64 }

func (c *count) add(sign, size int64) { c.buffers, c.bytes = c.buffers+sign, c.bytes+sign*size }

// Record starts a Recorder. Each allocation then costs a few microseconds more,
// and takes a lock that all goroutines share, and a goroutine samples the RSS, until Stop.
func Record() *Recorder {
	r := &Recorder{start: time.Now(), seed: maphash.MakeSeed(), sites: map[uint64]*site{}, live: map[*tracker.Trace]*site{}}
	r.stopped = make(chan struct{})
	r.scopes, r.bytes = slices.Clone(purposes[:]), make([]int64, len(purposes))
	r.stop = tracker.Watch(r.hear)
	lasting := unscoped.Live()
	r.mu.Lock()
	r.addEarlier(lasting)
	r.mu.Unlock()
	r.sample()
	go r.sampleUntilStopped()
	return r
}

// Stop ends the recording, and keeps it for writing. It is safe to repeat.
func (r *Recorder) Stop() {
	r.stop()
	r.sample()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == 0 {
		close(r.stopped)
		r.cycles, r.live, r.earlier = r.collections(), nil, nil
		r.end = max(time.Since(r.start), 1)
	}
}

func (r *Recorder) hear(e tracker.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end != 0 {
		return
	}
	switch e.Kind {
	case tracker.Allocated:
		if r.total+e.Trace.Size > r.peak { // so that no peak counts a buffer that has gone
			r.dropEarlier()
		}
		s := r.siteOf(e.Trace)
		r.live[e.Trace] = s
		s.allocated.add(1, e.Trace.Size)
		r.count(s, 1, e.Trace.Size)
		r.plot()
	case tracker.Disposed, tracker.Collected:
		if s := r.live[e.Trace]; s != nil {
			delete(r.live, e.Trace)
			r.count(s, -1, e.Trace.Size)
			r.plot()
		}
	case tracker.Collection:
		r.forced = append(r.forced[max(len(r.forced)+1-mostCollections, 0):], time.Since(r.start))
	default:
	}
}

// count adds a buffer to the live ones, or with a sign of -1 takes it away.
func (r *Recorder) count(s *site, sign, size int64) {
	if sign < 0 {
		r.notePeak()
	}
	s.live.add(sign, size)
	r.bytes[s.series] += sign * size
	r.total += sign * size
}

// plot adds the present moment to the history.
func (r *Recorder) plot() {
	now := time.Since(r.start)
	if r.total > r.peak {
		r.peak, r.peakTime, r.atPeak = r.total, now, true
	}
	cached := tracker.HostUsage().Cached
	for _, a := range tracker.Devices() {
		cached += a.Usage().Cached
	}
	r.history.add(moment{now, r.total, cached, r.bytes})
}

// notePeak is put off until the bytes fall, so that a climb costs nothing.
func (r *Recorder) notePeak() {
	if r.atPeak {
		r.atPeak = false
		for _, s := range r.sites {
			s.peak = s.live
		}
	}
}

func (r *Recorder) siteOf(t *tracker.Trace) *site {
	var h maphash.Hash
	h.SetSeed(r.seed)
	maphash.WriteComparable(&h, [2]string{t.Scope, t.Op})
	for _, pc := range t.Stack {
		maphash.WriteComparable(&h, pc)
	}
	key := h.Sum64()
	if r.sites[key] == nil && len(r.sites) >= len(purposes)+mostSites {
		key, t = otherSite, &tracker.Trace{Scope: other}
	}
	if r.sites[key] == nil {
		series := t.Scope
		if strings.HasPrefix(t.Op, "again: ") { // package graph's mark
			series += ", computed again"
		}
		r.sites[key] = &site{trace: t, series: r.seriesOf(series)}
	}
	return r.sites[key]
}

func (r *Recorder) seriesOf(scope string) int {
	i := slices.Index(r.scopes, scope)
	switch {
	case i >= 0:
		return i
	case len(r.scopes) >= len(purposes)+mostScopes && scope != other:
		return r.seriesOf(other)
	}
	r.scopes, r.bytes = append(r.scopes, scope), append(r.bytes, 0)
	return len(r.scopes) - 1
}

// collections returns when the runtime's latest collections ended.
func (r *Recorder) collections() (times []time.Duration) {
	var stats debug.GCStats
	debug.ReadGCStats(&stats)
	for _, end := range stats.PauseEnd {
		if end.After(r.start) {
			times = append(times, end.Sub(r.start))
		}
	}
	return times
}

// recording is a copy of a Recorder, to write without holding up allocations.
type recording struct {
	start            time.Time
	length, peakTime time.Duration
	peak             int64
	sites            []site
	scopes           []string
	moments, rss     []moment
	forced, cycles   []time.Duration
}

func (r *Recorder) snapshot() recording {
	r.sample()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notePeak()
	c := recording{
		start: r.start, length: r.end, peakTime: r.peakTime, peak: r.peak,
		scopes: slices.Clone(r.scopes), moments: r.history.moments(), rss: r.rss.moments(), forced: slices.Clone(r.forced), cycles: r.cycles,
	}
	if r.end == 0 {
		c.cycles = r.collections()
		c.length = max(time.Since(r.start), 1)
	}
	for _, s := range r.sites {
		c.sites = append(c.sites, *s)
	}
	return c
}
