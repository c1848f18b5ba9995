package testkit

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/self"
)

// Emulated is whether the tests run under an emulator of another processor, such as
// qemu-user. The resident size and the address space are then the emulator's.
var Emulated = self.Emulator() != ""

// Slow is whether code runs ten or more times slower than usual, as it does under
// the race detector and under an emulator. A long test then does less.
var Slow = Race || Emulated

// Trials returns how many of n random cases to run: all, or a fifth if the tests are Slow.
func Trials(n int) int {
	if Slow {
		return max(n/5, 1)
	}
	return n
}

// Command returns a command that runs the test binary again with args, under its emulator if it has one.
func Command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd, err := self.Command(args...)
	require.NoError(t, err)
	return cmd
}

// AwaitTick returns once the clock has moved. On Windows it does so only every 1 to 16 ms,
// and shorter work seems to take no time.
func AwaitTick() {
	for start := time.Now(); time.Since(start) == 0; {
		time.Sleep(time.Millisecond)
	}
}
