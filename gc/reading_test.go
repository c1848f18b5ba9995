package gc

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/tracker"
)

const (
	v2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
	v1 = "31 25 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n32 25 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)

func TestCgroupLimits(t *testing.T) {
	const (
		container = "32 25 0:28 /docker/abc /my\\040groups rw - cgroup cgroup rw,memory\n"
		none      = "9223372036854771712\n"
	)
	m := fakeMachine(t)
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
		"v2, throttled": {"0::/a\n", v2, map[string]string{"sys/fs/cgroup/a/memory.max": "200\n", "sys/fs/cgroup/a/memory.high": "150\n"}, 150},
		"v1, above the mount": {"2:memory:/docker/abc\n", container, map[string]string{
			"my groups/memory.limit_in_bytes": none, "my groups/memory.stat": "cache 0\nhierarchical_memory_limit 600\n",
		}, 600},
		"v2, always throttled":      {"0::/\n", v2, map[string]string{"sys/fs/cgroup/memory.high": "0\n"}, 1},
		"v2, outside the namespace": {"0::/../x\n", v2, map[string]string{"sys/fs/cgroup/memory.max": "300\n"}, 0},
		"unreadable":                {"0::/\n", v2, map[string]string{"sys/fs/cgroup/memory.max": "lots\n"}, -1},
	} {
		m.mount(c.groups, c.mounts, c.files)
		got, err := readCapacity()
		if c.want < 0 {
			require.ErrorContains(t, err, "/sys/fs/cgroup/memory.max")
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, cmp.Or(c.want, 1000<<20), got, name)
	}
	got, err := limitedGroups(fstest.MapFS{})
	require.NoError(t, err)
	require.Empty(t, got)
}

func TestReadGivesTheLeastCapacityAndEveryAllocator(t *testing.T) {
	m := fakeMachine(t)
	m.mount("0::/\n", v2, map[string]string{"sys/fs/cgroup/memory.max": fmt.Sprint(400 << 20)})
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
	broken := errors.New("broken")
	for cause, spoil := range map[string]func(*machine){
		"resident set size: broken":    func(m *machine) { m.process = func() (process, error) { return process{}, broken } },
		"memory: the system reports 0": func(m *machine) { m.machine = func() (int64, int64, error) { return 0, 0, nil } },
		"set gc.Capacity instead":      func(m *machine) { m.groups = func() ([]group, error) { return nil, broken } },
		"use of memory": func(m *machine) {
			m.mount("0::/\n", v2, map[string]string{"sys/fs/cgroup/memory.max": "100", "sys/fs/cgroup/memory.current": "lots"})
		},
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

func TestTheRealSystemCanBeReadWhateverHostProcSays(t *testing.T) {
	t.Setenv("HOST_PROC", t.TempDir())
	r, err := Read()
	require.NoError(t, err)
	require.True(t, r.Unreclaimable > 1<<20 && r.Unreclaimable <= r.RSS && r.RSS < r.Capacity, r)
}

func TestOnlyWhatTheKernelCannotDropIsUnreclaimable(t *testing.T) {
	root := fstest.MapFS{
		"proc/self/status":       {Data: []byte("Name:\ta b\nVmSize:\t 9000 kB\nVmLck:\t 30 kB\nVmRSS:\t 1000 kB\nRssAnon:\t 600 kB\nRssFile:\t 300 kB\nRssShmem:\t 100 kB\n")},
		"proc/self/smaps_rollup": {Data: []byte("00400000-7ffc0000 ---p 00000000 00:00 0 [rollup]\nLazyFree: 500 kB\n")},
	}
	m := fakeMachine(t)
	for lazy, want := range map[bool]int64{false: 730, true: 230} {
		m.process = func() (process, error) { return procProcess(root, lazy) }
		p, err := readProcess()
		require.NoError(t, err)
		require.Equal(t, [3]int64{1000 << 10, want << 10, 9000 << 10}, [3]int64{p.rss, p.unreclaimable, p.mapped})
		p, err = readProcessFor(1 << 20)
		require.NoError(t, err)
		require.EqualValues(t, 730<<10, p.unreclaimable, "far from pressure, the page tables are not walked")
	}
}

func TestTheGuardCountsTheOtherProcessesOfAGroup(t *testing.T) {
	mib := func(n int) string { return fmt.Sprintln(n << 20) }
	for name, lay := range map[string]func(m *machine, own int){
		"v2": func(m *machine, own int) {
			m.mount("0::/job/rank\n", v2, map[string]string{
				"sys/fs/cgroup/job/rank/memory.max": mib(400), "sys/fs/cgroup/job/memory.max": mib(800), "sys/fs/cgroup/job/memory.current": mib(own + 150),
				"sys/fs/cgroup/job/memory.stat": "active_file " + mib(50) + "inactive_file " + mib(90) + "slab_reclaimable " + mib(10),
			})
		},
		"v1": func(m *machine, own int) {
			m.mount("2:memory:/job\n", v1, map[string]string{
				"sys/fs/cgroup/memory/job/memory.limit_in_bytes": mib(800),
				"sys/fs/cgroup/memory/job/memory.stat":           "total_cache " + mib(150) + "total_active_anon " + mib(100) + "total_inactive_anon " + mib(own-100),
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := fakeMachine(t)
			lay(m, 560)
			require.NoError(t, Guard())
			lay(m, 640)
			require.ErrorContains(t, Guard(), "640 MiB of 800 MiB (80%) is in use by the processes of this cgroup")
			require.Equal(t, High, level(t))
			configure(t, Capacity(200<<20))
			require.Error(t, Guard())
			configure(t, Capacity(900<<20))
			require.NoError(t, Guard(), "the user has overruled the group")
		})
	}
}
