package archive

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
)

func TestAPipeOrADeviceIsRefusedAtOnce(t *testing.T) {
	folder := sharded(files{indexName: indexOf("pipe")}).write(t)
	require.NoError(t, syscall.Mkfifo(filepath.Join(folder, "pipe"), 0o600))
	for _, path := range []string{folder, filepath.Join(folder, "pipe"), os.DevNull} {
		requireRefused(t, path, "not a plain file")
	}
}

func TestAFailedOpenLeavesNoFileOpen(t *testing.T) {
	folder := sharded(files{second: pointer}).write(t)
	requireRefused(t, folder, "Git LFS")
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, link := range links {
		target, _ := os.Readlink(link)
		require.NotContains(t, target, folder)
	}
}

// residentKiB returns how much of a file's mapping is resident, or -1 if it is not mapped.
func residentKiB(t *testing.T, path string) int {
	text, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	_, after, isMapped := strings.Cut(string(text), path+"\n")
	if !isMapped {
		return -1
	}
	size, err := strconv.Atoi(regexp.MustCompile(`Rss: *(\d+)`).FindStringSubmatch(after)[1])
	require.NoError(t, err)
	return size
}

func TestReleaseDropsATensorsPagesAndCloseUnmaps(t *testing.T) {
	if testkit.Emulated {
		t.Skip("an emulator keeps its own mappings")
	}
	path := filepath.Join(files{"f": fileOf("a", long, "b", long, "tiny", "1")}.write(t), "f")
	a := open(t, path)
	require.Equal(t, -1, residentKiB(t, path))
	contents(t, a)
	before := residentKiB(t, path)
	a.Tensors["b"].Release()
	a.Tensors["tiny"].Release()
	require.GreaterOrEqual(t, before-residentKiB(t, path), (len(long)-2*os.Getpagesize())>>10)
	require.True(t, long == contents(t, a)["b"])
	require.NoError(t, a.Close())
	require.Equal(t, -1, residentKiB(t, path))
}
