//go:build tidycuda && linux

package cuda

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

func init() {
	if testdriver.Loaded() {
		systemControl = testdriver.Controls{}
	}
}

func TestADriverWithNoGPUGivesTheHost(t *testing.T) {
	testkit.PassesInChild(t, func() {
		require.False(t, must(Open()).IsGPU())
		require.ErrorContains(t, errorOf(Open(RequireGPU())), "nvidia-smi")
	}, "TIDY_TEST_CAPACITY=0", "CUDA_VISIBLE_DEVICES=")
}

func TestTheTestDriverIsStrict(t *testing.T) {
	if systemControl == nil {
		t.Skip("the test driver is not loaded")
	}
	c := must(system.Open(0))
	p := must(c.Alloc(512))
	out, err := testkit.InChild(t, func() {
		t.Log(tensor.New(tensor.Of(tensor.Uint8), tensor.WithShape(512), tensor.FromMemory(uintptr(p), 512)).Get(0))
	})
	require.Error(t, err)
	require.Regexp(t, "fault|checkptr", out)
	require.Equal(t, []string{"3 leaks"}, systemControl.Audit())
	require.NoError(t, c.Free(p))
	require.Error(t, c.Free(p))
	require.Error(t, errorOf(cu.MemAlloc(512)), "no context is current")
	require.NoError(t, c.Close())
	require.Equal(t, []string{"2 misuses"}, systemControl.Audit())
}
