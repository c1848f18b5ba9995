package gc

import (
	"bytes"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

// machine is a fake system of 1,000 MiB, with a clock that stands still.
type machine struct {
	system
	now, used atomic.Int64
	log       bytes.Buffer
}

func fakeMachine(t *testing.T, opts ...Option) *machine {
	testkit.Balanced(t)
	m := new(machine)
	m.used.Store(100 << 20)
	m.system = system{
		uptime:  func() time.Duration { return time.Duration(m.now.Load()) },
		process: func() (process, error) { return process{rss: m.used.Load(), unreclaimable: m.used.Load()}, nil },
		machine: func() (int64, int64, error) { return 1000 << 20, 0, nil },
		groups:  func() ([]group, error) { return nil, nil },
	}
	was := sys.Swap(&m.system)
	pace.last.Store(0)
	pace.asked.Store(0)
	headroom.sampled.Store(0)
	grown.host.Store(0)
	grown.devices.Store(0)
	hinted.Clear()
	tracker.TrimHost(0)
	SetLogger(slog.New(slog.NewTextHandler(&m.log, nil)))
	configure(t, append(opts, Option{})...)
	t.Cleanup(func() {
		sys.Store(was)
		SetLogger(nil)
		caches.asked.Store(0)
		configure(t, Option{func(c *Config) { *c = defaults }})
	})
	return m
}

// mount has the machine read its cgroups from files.
func (m *machine) mount(groups, mounts string, files map[string]string) fstest.MapFS {
	root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(groups)}, "proc/self/mountinfo": {Data: []byte(mounts)}}
	for file, text := range files {
		root[file] = &fstest.MapFile{Data: []byte(text)}
	}
	m.groups = func() ([]group, error) { return limitedGroups(root) }
	detected.Store(nil)
	return root
}

func configure(t *testing.T, opts ...Option) {
	t.Helper()
	_, err := Configure(opts...)
	require.NoError(t, err)
}

func (m *machine) wait(d time.Duration) { m.now.Add(int64(d)) }

func alloc(t *testing.T, size int64) (tracker.Buffer, []byte) {
	t.Helper()
	b, mem, err := tracker.Alloc(tracker.Request{Size: size, Empty: testkit.NoHeader})
	require.NoError(t, err)
	return b, mem
}

// cache leaves n idle MiB in the host pool.
func cache(t *testing.T, n int) {
	t.Helper()
	var s tracker.Scope
	s.Open(nil)
	for range n {
		alloc(t, 1<<20)
	}
	require.NoError(t, s.Close())
}

// device is an allocator that only counts.
type device struct {
	usage   tracker.Usage
	syncs   int
	failure error
}

type block struct {
	*device
	size int64
}

func fakeDevice(t *testing.T, capacity int64) *device {
	d := &device{usage: tracker.Usage{Capacity: capacity}}
	t.Cleanup(tracker.Register(d))
	return d
}

// Cleanups free blocks on another goroutine.
var deviceLock sync.Mutex

func (d *device) change(allocated, reserved int64) {
	deviceLock.Lock()
	defer deviceLock.Unlock()
	u := &d.usage
	u.Allocated, u.Reserved = u.Allocated+allocated, u.Reserved+reserved
	u.Cached, u.PeakAllocated, u.PeakReserved = u.Reserved-u.Allocated, max(u.PeakAllocated, u.Allocated), max(u.PeakReserved, u.Reserved)
}

func (d *device) Usage() tracker.Usage {
	deviceLock.Lock()
	defer deviceLock.Unlock()
	return d.usage
}

// Reuse hands out idle bytes, in any size.
func (d *device) Reuse(size int64) tracker.Block {
	if d.Usage().Cached < size {
		return nil
	}
	d.change(size, 0)
	return block{d, size}
}

func (d *device) Name() string          { return "fake" }
func (d *device) Sync() error           { d.syncs++; return d.failure }
func (d *device) ResetPeaks()           { d.usage.PeakAllocated, d.usage.PeakReserved = 0, 0; d.change(0, 0) }
func (d *device) Trim(keep int64) error { d.change(0, -max(d.Usage().Cached-keep, 0)); return nil }
func (b block) Free() error             { b.change(-b.size, 0); return nil }

func (d *device) Alloc(size int64) (tracker.Block, error) {
	d.change(size, size)
	return block{d, size}, nil
}

func (d *device) alloc(t *testing.T, size int64) (tracker.Buffer, *tracker.Anchor) {
	t.Helper()
	b, anchor, _, err := tracker.AllocOn(d, size)
	require.NoError(t, err)
	return b, anchor
}
