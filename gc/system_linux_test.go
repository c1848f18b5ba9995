package gc

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

func needTheProcessToItself(t *testing.T) {
	if testkit.Race || testkit.Emulated {
		t.Skip("the race detector and an emulator have memory and address space of their own")
	}
}

func TestAMappedFileDoesNotStopTheRun(t *testing.T) {
	needTheProcessToItself(t)
	testkit.PassesInChild(t, func() {
		const size, tmpfs = 110 << 20, 0x01021994
		file, err := os.Create(filepath.Join(t.TempDir(), "data"))
		require.NoError(t, err)
		var system syscall.Statfs_t
		if require.NoError(t, syscall.Statfs(file.Name(), &system)); system.Type == tmpfs {
			return // whose pages cannot be dropped
		}
		require.NoError(t, file.Truncate(size))
		data, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ, syscall.MAP_SHARED|syscall.MAP_POPULATE)
		require.NoError(t, err)
		configure(t, Capacity(128<<20))
		r, err := Read()
		require.NoError(t, err)
		require.Greater(t, r.Fraction, 0.85)
		require.NoError(t, Guard())
		require.Equal(t, Normal, level(t))
		require.NoError(t, syscall.Munmap(data))
		require.NoError(t, file.Close())
	})
}

func TestLazilyReleasedMemoryDoesNotStopTheRun(t *testing.T) {
	needTheProcessToItself(t)
	t.Setenv("GODEBUG", "madvdontneed=0")
	testkit.PassesInChild(t, func() {
		garbage = make([]byte, 120<<20)
		pages.Poison(garbage)
		configure(t, Capacity(128<<20))
		require.IsType(t, new(StopError), Guard())
		garbage = nil
		require.NoError(t, Guard())
	})
}

func limitAddressSpace(t *testing.T, more int64) {
	// A new thread's stack and malloc arena would take address space at any time.
	runtime.GOMAXPROCS(1)
	if strconv.IntSize == 32 { // Go has mapped this much for its heap in advance
		garbage = make([]byte, 500<<20)
	}
	p, err := readProcess()
	require.NoError(t, err)
	limit := uint64(p.mapped + more)
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}))
}

func TestFreeAddressSpaceInPiecesHoldsNoLargeBuffer(t *testing.T) {
	needTheProcessToItself(t)
	t.Setenv("MALLOC_ARENA_MAX", "1")
	testkit.PassesInChild(t, func() {
		limitAddressSpace(t, 1<<30)
		var all [][]byte
		for range 8 {
			_, mem := alloc(t, 100<<20)
			all = append(all, mem)
		}
		all[0], all[2], all[4], all[6] = nil, nil, nil, nil
		require.ErrorContains(t, refusal(350), "RLIMIT_AS allows")
		runtime.KeepAlive(all)
	})
}

func TestWhatTheAddressSpaceCannotHoldIsRefused(t *testing.T) {
	needTheProcessToItself(t)
	t.Setenv("MALLOC_ARENA_MAX", "1")
	testkit.PassesInChild(t, func() {
		limitAddressSpace(t, 1<<30)
		require.ErrorContains(t, refusal(1100), "RLIMIT_AS allows")
		require.NoError(t, refusal(900))
		tracker.TrimHost(0)
		require.NoError(t, refusal(300), "Go has the address space of the last")
		tracker.TrimHost(0)
		var err error
		new(scope).do(func() {
			for err == nil {
				_, _, err = tracker.Alloc(tracker.Request{Size: 1 << 20, Empty: testkit.NoHeader})
			}
			require.ErrorIs(t, err, tracker.ErrOutOfMemory)
			require.Greater(t, tracker.Bytes(), int64(600<<20))
		})
	})
}

func TestA32BitProcessIsRefusedBeforeItsAddressesRunOut(t *testing.T) {
	if strconv.IntSize > 32 {
		t.Skip("memory runs out before 64-bit addresses do")
	}
	needTheProcessToItself(t)
	for _, mib := range []int64{1, 30, 100, 700} {
		t.Run(fmt.Sprint(mib, "MiB"), func(t *testing.T) {
			testkit.PassesInChild(t, func() {
				m := fakeMachine(t)
				m.process = thisSystem().process
				m.machine = func() (int64, int64, error) { return 64 << 30, 0, nil }
				var held [][]byte
				for {
					_, mem, err := tracker.Alloc(tracker.Request{Size: mib << 20, Empty: testkit.NoHeader})
					if err != nil {
						require.ErrorIs(t, err, tracker.ErrOutOfMemory)
						require.ErrorContains(t, err, "a 32-bit address space allows")
						break
					}
					held = append(held, mem)
				}
				require.Greater(t, tracker.Bytes(), int64(1<<30))
				runtime.KeepAlive(held)
			})
		})
	}
}
