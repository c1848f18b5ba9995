package graph_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
)

// This file tests where Save puts its file.

// saver returns a function that saves a small model, and what it writes.
func saver(t *testing.T) (save func(path string) error, content []byte) {
	b, file := newBuilder(G.Float32), filepath.Join(t.TempDir(), "run")
	b.v(3)
	vm := must(graph.NewMachine(b.g))
	save = func(path string) error { return vm.Save(path, nil, b.vars) }
	require.NoError(t, save(file))
	return save, must(os.ReadFile(file))
}

// symlink skips the test on a system that has no links for this user, as Windows may not.
func symlink(t *testing.T, target, link string) {
	err := os.Symlink(filepath.FromSlash(target), link)
	if err == nil {
		_, err = os.Readlink(link)
	}
	if err != nil {
		t.Skip("it needs symbolic links:", err)
	}
}

func TestSaveFollowsLinksToAFileThatDoesNotExistYet(t *testing.T) {
	save, want := saver(t)
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("runs/today", 0o700))
	symlink(t, "runs/today", "shortcut")
	symlink(t, must(filepath.Abs("runs/a")), "absolute")
	symlink(t, "runs/b", "relative")
	symlink(t, "runs/second", "first")
	symlink(t, "c", "runs/second")
	symlink(t, "../d", "runs/today/up")
	for link, target := range map[string]string{"absolute": "runs/a", "relative": "runs/b", "first": "runs/c", "shortcut/up": "runs/d"} {
		require.NoError(t, save(link))
		require.Equal(t, fs.ModeSymlink, must(os.Lstat(link)).Mode().Type(), link)
		require.Equal(t, want, must(os.ReadFile(target)))
	}

	symlink(t, "loop", "loop")
	symlink(t, "nowhere/e", "lost")
	for _, link := range []string{"loop", "lost"} {
		require.Error(t, save(link))
		require.Equal(t, fs.ModeSymlink, must(os.Lstat(link)).Mode().Type(), link)
	}
}

func TestSaveRefusesAReadOnlyFile(t *testing.T) {
	save, _ := saver(t)
	folder := t.TempDir()
	file := filepath.Join(folder, "best")
	require.NoError(t, os.WriteFile(file, []byte("precious"), 0o444))
	err := save(file)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, err, "read-only")
	require.Equal(t, "precious", string(must(os.ReadFile(file))))
	require.Len(t, must(os.ReadDir(folder)), 1)
	require.NoError(t, os.Chmod(file, 0o600))
	require.NoError(t, save(file))
}

func TestSaveTakesTheLongestNames(t *testing.T) {
	save, want := saver(t)
	for _, name := range []string{strings.Repeat("n", 240), strings.Repeat("n", 255), strings.Repeat("模", 85)} {
		folder := t.TempDir()
		file := filepath.Join(folder, name)
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			t.Skip("this file system has no such names:", err)
		}
		require.NoError(t, save(file))
		require.Equal(t, want, must(os.ReadFile(file)))
		require.Len(t, must(os.ReadDir(folder)), 1)
	}
}

// An unset flag gives an empty path.
func TestSaveSaysThatAPathIsEmpty(t *testing.T) {
	save, _ := saver(t)
	require.ErrorContains(t, save(""), "the path is empty")
}
