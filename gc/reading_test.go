package gc

import (
	"errors"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/tracker"
)

func TestCgroupLimits(t *testing.T) {
	const (
		v2        = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
		v1        = "31 25 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n32 25 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
		container = "32 25 0:28 /docker/abc /my\\040groups rw - cgroup cgroup rw,memory\n"
		none      = "9223372036854771712\n"
	)
	for name, c := range map[string]struct {
		groups, mounts string
		files          map[string]string
		want           int64
	}{
		"v2, its own":    {"0::/a/b\n", v2, map[string]string{"sys/fs/cgroup/a/b/memory.max": "100\n", "sys/fs/cgroup/a/memory.max": "200\n"}, 100},
		"v2, above it":   {"0::/a/b\n", v2, map[string]string{"sys/fs/cgroup/a/b/memory.max": "max\n", "sys/fs/cgroup/a/memory.max": "200\n"}, 200},
		"v2, a sibling":  {"0::/a\n", v2, map[string]string{"sys/fs/cgroup/a/memory.max": "max\n", "sys/fs/cgroup/b/memory.max": "5\n"}, 0},
		"v2, namespaced": {"0::/\n", v2, map[string]string{"sys/fs/cgroup/memory.max": "300\n"}, 300},
		"v1": {"3:cpu:/x\n2:memory:/a:b\n0::/\n", v1 + v2, map[string]string{
			"sys/fs/cgroup/memory/a:b/memory.limit_in_bytes": "400\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": none,
		}, 400},
		"v1, none":      {"2:memory:/\n", v1, map[string]string{"sys/fs/cgroup/memory/memory.limit_in_bytes": none}, 0},
		"v1, container": {"2:memory:/docker/abc\n", container, map[string]string{"my groups/memory.limit_in_bytes": "500\n"}, 500},
		"unreadable":    {"0::/\n", v2, map[string]string{"sys/fs/cgroup/memory.max": "lots\n"}, -1},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}, "proc/self/mountinfo": {Data: []byte(c.mounts)}}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		got, err := cgroupLimit(root)
		if c.want < 0 {
			require.ErrorContains(t, err, "/sys/fs/cgroup/memory.max")
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, c.want, got, name)
	}
	got, err := cgroupLimit(fstest.MapFS{})
	require.NoError(t, err)
	require.Zero(t, got)
}

func TestReadGivesTheLeastCapacityAndEveryAllocator(t *testing.T) {
	m := fakeMachine(t)
	m.cgroupLimit = func() (int64, error) { return 400 << 20, nil }
	d := fakeDevice(t, 0)
	ResetPeaks()
	cache(t, 3)
	_, mem := alloc(t, 1<<20)
	gone, _ := d.alloc(t, 4096)
	_, anchor := d.alloc(t, 1024)
	gone.Dispose()

	r, err := Read()
	require.NoError(t, err)
	require.Equal(t, "rss 100 MiB of 400 MiB (25.0%); host usage 1 MiB, peak 3 MiB, cache 3 MiB, cache peak 3 MiB; "+
		"fake usage 1 KiB, peak 5 KiB, cache 5 KiB, cache peak 5 KiB", r.String())
	ResetPeaks()
	configure(t, Capacity(2000<<20))
	r, _ = Read()
	require.Equal(t, [3]int64{1 << 20, 1024, 1<<20 + 1024}, [3]int64{r.Host.PeakAllocated, r.Devices[0].PeakAllocated, tracker.Memory().PeakBytes})
	require.InDelta(t, 0.05, r.Fraction, 1e-9)
	runtime.KeepAlive([]any{mem, anchor})
}

func TestAFigureThatTheSystemCannotGiveIsAnError(t *testing.T) {
	broken := func() (int64, error) { return 0, errors.New("broken") }
	for cause, spoil := range map[string]func(*machine){
		"resident set size: broken":    func(m *machine) { m.rss = broken },
		"memory: the system reports 0": func(m *machine) { m.physical = func() (int64, error) { return 0, nil } },
		"set gc.Capacity instead":      func(m *machine) { m.cgroupLimit = broken },
	} {
		t.Run(cause, func(t *testing.T) {
			spoil(fakeMachine(t))
			r, err := Read()
			require.ErrorContains(t, err, cause)
			require.Zero(t, r.Fraction)
			require.Contains(t, r.String(), "rss unknown")
			require.ErrorContains(t, Guard(), cause)
			_, err = Pressure()
			require.ErrorContains(t, err, cause)
		})
	}
}

func TestTheRealSystemCanBeRead(t *testing.T) {
	r, err := Read()
	require.NoError(t, err)
	require.True(t, r.RSS > 1<<20 && r.RSS < r.Capacity, r)
}
