//go:build tidycuda && linux

package ptx

import (
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
)

// device is a context of the test driver that is current on the test's goroutine.
type device struct {
	*testing.T
	stream cu.Stream
}

func open(t *testing.T) device {
	if !testdriver.Loaded() {
		t.Skip("it needs cuda/test.sh")
	}
	runtime.LockOSThread()
	context, err := cu.Device(0).RetainPrimaryCtx()
	require.NoError(t, err)
	require.NoError(t, cu.PushCurrentCtx(context))
	stream, err := cu.MakeStream(cu.DefaultStream)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, stream.Destroy())
		_, err := cu.PopCurrentCtx()
		require.NoError(t, errors.Join(err, cu.Device(0).ReleasePrimaryCtx()))
		runtime.UnlockOSThread()
	})
	return device{t, stream}
}

// load returns the kernel of a module from moduleWith.
func (d device) load(source string) cu.Function {
	m, err := cu.LoadData(source)
	require.NoError(d, err, testdriver.LastMisuse())
	d.Cleanup(func() { require.NoError(d, m.Unload()) })
	k, err := m.Function("k")
	require.NoError(d, err)
	return k
}

func (d device) allocate(size int) cu.DevicePtr {
	p, err := cu.MemAlloc(int64(size))
	require.NoError(d, err)
	d.Cleanup(func() { require.NoError(d, cu.MemFree(p)) })
	return p
}

// launch waits for a kernel, and returns what the driver found wrong with it, if anything.
func (d device) launch(k cu.Function, blocks, threads int, out cu.DevicePtr) (fault string) {
	require.NoError(d, k.Launch(blocks, 1, 1, threads, 1, 1, 0, d.stream, []unsafe.Pointer{unsafe.Pointer(&out)}))
	if err := d.stream.Synchronize(); err != nil {
		require.ErrorIs(d, err, cu.IllegalAddress)
		require.Contains(d, testdriver.Controls{}.Audit(), "1 misuses")
		return testdriver.LastMisuse()
	}
	return ""
}

func (d device) download(from cu.DevicePtr, count int) []uint64 {
	words := make([]uint64, count)
	var pinner runtime.Pinner
	pinner.Pin(&words[0])
	defer pinner.Unpin()
	require.NoError(d, cu.MemcpyDtoHAsync(unsafe.Pointer(&words[0]), from, int64(8*count), d.stream))
	require.NoError(d, d.stream.Synchronize())
	return words
}
