package self_test

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/self"
)

const asChild = "SELF_TEST_AS_CHILD"

func describe(args []string) string {
	return fmt.Sprintf("%s %q %q", runtime.GOARCH, self.Emulator(), args)
}

func TestMain(m *testing.M) {
	if os.Getenv(asChild) != "" {
		fmt.Print(describe(os.Args[1:]))
		return
	}
	os.Exit(m.Run())
}

func TestTheChildRunsAsItsParentDoesAndGetsItsArguments(t *testing.T) {
	args := []string{"-version", "two words", ""} // an emulator has a flag -version of its own
	cmd, err := self.Command(args...)
	require.NoError(t, err)
	cmd.Dir, cmd.Env = os.TempDir(), append(os.Environ(), asChild+"=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, describe(args), string(out))
}
