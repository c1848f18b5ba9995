package inspect

import (
	"io"
	"runtime"
	"slices"

	"github.com/google/pprof/profile"
)

// WritePprof writes the live and the allocated tensor bytes by call site, for go
// tool pprof. The sample types have the names that a heap profile's have, with
// inuse_space as the default. A graph's buffer has its node as the innermost frame.
// Samples carry the tags "scope" and "op".
func (r *Recorder) WritePprof(w io.Writer) error {
	c := r.snapshot()
	p := &profile.Profile{
		SampleType: []*profile.ValueType{
			{Type: "alloc_objects", Unit: "count"}, {Type: "alloc_space", Unit: "bytes"},
			{Type: "inuse_objects", Unit: "count"}, {Type: "inuse_space", Unit: "bytes"},
		},
		DefaultSampleType: "inuse_space",
		Mapping:           []*profile.Mapping{{ID: 1, HasFunctions: true, HasFilenames: true, HasLineNumbers: true}},
		TimeNanos:         c.start.UnixNano(),
		DurationNanos:     int64(c.length),
	}
	type place struct {
		function, file string
		line           int
	}
	locations := map[place]*profile.Location{}
	locate := func(f runtime.Frame) *profile.Location {
		key := place{f.Function, f.File, f.Line}
		if locations[key] == nil {
			id := uint64(len(locations) + 1)
			fn := &profile.Function{ID: id, Name: f.Function, SystemName: f.Function, Filename: f.File}
			locations[key] = &profile.Location{ID: id, Mapping: p.Mapping[0], Line: []profile.Line{{Function: fn, Line: int64(f.Line)}}}
			p.Function, p.Location = append(p.Function, fn), append(p.Location, locations[key])
		}
		return locations[key]
	}
	for _, s := range c.sites {
		if s.isEarlier {
			continue
		}
		sample := &profile.Sample{
			Value: []int64{s.allocated.buffers, s.allocated.bytes, s.live.buffers, s.live.bytes},
			Label: map[string][]string{"scope": {s.trace.Scope}},
		}
		if s.trace.Op != "" {
			sample.Label["op"] = []string{s.trace.Op}
		}
		frames := s.trace.Frames()
		if len(frames) == 0 {
			frames = []runtime.Frame{{Function: other}}
		}
		if s.trace.Op != "" {
			frames = slices.Insert(frames, 0, runtime.Frame{Function: s.trace.Op})
		}
		for _, f := range frames {
			sample.Location = append(sample.Location, locate(f))
		}
		p.Sample = append(p.Sample, sample)
	}
	return p.Compact().Write(w)
}
