package graph_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
)

// A limit on a file's size fails a write part of the way, as a full disk does.
func TestAFullDiskLeavesTheOldFileWhole(t *testing.T) {
	testkit.PassesInChild(t, func() {
		c, folder := newCourse(host, "Adam", byDuals, 5), t.TempDir()
		file, link := filepath.Join(folder, "run"), filepath.Join(folder, "latest")
		require.NoError(t, os.WriteFile(file, nil, 0o600))
		require.NoError(t, os.Symlink(file, link))
		require.NoError(t, c.vm.Save(link, c.solver, c.vars))
		old := must(os.ReadFile(file))
		require.NotEmpty(t, old, "it writes through a link")
		require.EqualValues(t, 0o600, must(os.Stat(file)).Mode())

		c.take(t, 0, 4)
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1000, Max: 1000}))
		require.ErrorIs(t, c.vm.Save(file, c.solver, c.vars), syscall.EFBIG)
		require.Equal(t, old, must(os.ReadFile(file)))
		require.Len(t, must(os.ReadDir(folder)), 2)
	})
}
