package graph_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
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

// The folder lets anybody rename over the file, and its mode lets somebody else write to it.
func TestSaveRefusesAFileThatThisUserMayNotWrite(t *testing.T) {
	save, _ := saver(t)
	t.Chdir(t.TempDir())
	require.NoError(t, os.Chmod(".", 0o777))
	require.NoError(t, os.WriteFile("theirs", []byte("precious"), 0o600))
	require.NoError(t, os.Chmod("theirs", 0o446))
	if os.Geteuid() == 0 {
		const nobody = 65534
		require.NoError(t, os.Chmod("theirs", 0o644))
		runtime.LockOSThread() // never unlocked, so that the thread and its user id end with the test
		require.NoError(t, syscall.Setfsuid(nobody))
		defer func() { require.NoError(t, syscall.Setfsuid(0)) }()
	}
	require.NoError(t, save("mine"))
	require.ErrorIs(t, save("theirs"), fs.ErrPermission)
	require.Equal(t, "precious", string(must(os.ReadFile("theirs"))))
}

// The file has a hole, so it takes no room on the disk.
func TestLoadReadsATensorBeyond4GiB(t *testing.T) {
	file := stored(t, `{"large":{"dtype":"U8","shape":[5000000000],"data_offsets":[0,5000000000]},`+
		`"w":{"dtype":"F32","shape":[2],"data_offsets":[5000000000,5000000008]}}`, "")
	f := must(os.OpenFile(file, os.O_WRONLY, 0))
	must(f.WriteAt([]byte(littleEndian[float32](1, -2)), must(f.Stat()).Size()+5_000_000_000))
	require.NoError(t, f.Close())
	g := G.NewGraph()
	w := G.NewVector(g, G.Float32, G.WithShape(2), G.WithName("w"))
	require.NoError(t, must(graph.NewMachine(g)).Load(file, nil, G.Nodes{w}))
	require.Equal(t, []float32{1, -2}, w.Value().Data())
}
