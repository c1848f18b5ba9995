package gc

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

func refusal(mib int64) error {
	b, _, err := tracker.Alloc(tracker.Request{Size: mib << 20, Empty: testkit.NoHeader})
	b.Dispose()
	return err
}

func TestWhatTheMachineOrTheGroupCannotGiveIsRefused(t *testing.T) {
	m := fakeMachine(t)
	require.NoError(t, refusal(897), "a class would be 1,024 MiB")
	require.EqualValues(t, 897<<20, tracker.HostUsage().Reserved)
	require.ErrorContains(t, refusal(901), "asked for 901 MiB with 0 B in use, and the machine has 1000 MiB")

	_, untouched := alloc(t, 600<<20)
	require.ErrorIs(t, refusal(600), tracker.ErrOutOfMemory)
	runtime.KeepAlive(untouched)
	require.NoError(t, refusal(600), "the first is collected")

	tracker.TrimHost(0)
	m.machine = func() (int64, int64, error) { return 1000 << 20, 500 << 20, nil }
	m.mount("0::/\n", v2, map[string]string{
		"sys/fs/cgroup/memory.max": fmt.Sprint(400 << 20), "sys/fs/cgroup/memory.high": fmt.Sprint(300 << 20),
		"sys/fs/cgroup/memory.swap.max": fmt.Sprint(50 << 20), "sys/fs/cgroup/memory.current": fmt.Sprint(250 << 20),
	})
	require.ErrorContains(t, refusal(201), "the cgroup allows 450 MiB, of which others use 150 MiB")
	require.NoError(t, refusal(200))
}

// If swap cannot be read, nothing is refused, and Go's runtime is asked for whatever a shape says.
func TestThisMachinesSwapIsKnown(t *testing.T) {
	physical, swap, err := thisSystem().machine()
	require.NoError(t, err)
	require.Positive(t, physical)
	require.GreaterOrEqual(t, swap, int64(0))
	require.Less(t, swap, int64(1<<50))
}

func TestChangingShapesKeepThePoolNearThePeak(t *testing.T) {
	testkit.PassesInChild(t, func() {
		start, err := Read()
		require.NoError(t, err)
		r := rand.New(rand.NewPCG(1, 0))
		for range 150 {
			new(scope).do(func() {
				for range 6 {
					_, mem := alloc(t, 1+r.Int64N(16<<20))
					pages.Poison(mem)
				}
			})
			now, err := Read()
			require.NoError(t, err)
			most := now.Host.PeakAllocated + max(now.Host.PeakAllocated/2, 16<<20)
			require.LessOrEqual(t, now.Host.Reserved, most)
			if runtime.GOOS == "linux" && !testkit.Race {
				require.Less(t, now.RSS-start.RSS, most+32<<20)
			}
		}
		require.Greater(t, tracker.Memory().Reused, int64(600))
	})
}

func TestWasteInsideLiveBuffersDoesNotTurnThePoolOff(t *testing.T) {
	testkit.PassesInChild(t, func() {
		fakeMachine(t).used.Store(760 << 20) // which makes a request take a larger buffer
		var weights [][]byte
		for range 20 {
			new(scope).do(func() { alloc(t, 7<<20) })
			_, mem := alloc(t, 4<<20)
			weights = append(weights, mem)
		}
		u := tracker.HostUsage()
		require.Greater(t, u.Reserved-u.Cached, u.PeakAllocated*3/2)
		before := tracker.Memory().Reused
		for range 10 {
			cache(t, 6)
		}
		require.GreaterOrEqual(t, tracker.Memory().Reused-before, int64(54))
		runtime.KeepAlive(weights)
	})
}
