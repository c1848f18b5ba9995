//go:build tidycuda

package cudriver

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
)

// The allocator's blocks are rounded up and share allocations, which would hide a kernel that
// goes a little too far. Here each operand is an allocation of just its size.
func TestTheTensorKernelsWriteEveryElementAndNoMore(t *testing.T) {
	if !testdriver.Loaded() {
		t.Skip("it needs cuda/test.sh")
	}
	c, err := Driver{}.Open(0)
	require.NoError(t, err)
	const threadsInTheLargestLaunch = 1 << 20
	for _, count := range []int{1, 255, 256, 257, threadsInTheLargestLaunch + 1} {
		requireDifferences(t, c, driver.Map32, count, float32(4), uint64(math.Float32bits(1)))
		requireDifferences(t, c, driver.Map64, count, float64(4), math.Float64bits(1))
		const bits = 0x0807060504030201
		for _, size := range []int{1, 2, 4, 8} {
			want := slices.Repeat([]byte{1, 2, 3, 4, 5, 6, 7, 8}[:size], count)
			got := launched(t, c, driver.Fill, driver.Args{Op: driver.Op(size), Count: uint64(count), Scalar: bits}, len(want), nil, nil)
			require.True(t, slices.Equal(want, got), "%d elements of %d bytes", count, size)
		}
	}
	require.NoError(t, c.Close())
	require.Empty(t, testdriver.Controls{}.Audit())
}

// requireDifferences subtracts with a tensor of x or the scalar 1 on each side, since the compiler makes a loop for each case.
func requireDifferences[T kernel.Float](t *testing.T, c driver.Context, k driver.Kernel, count int, x T, bitsOfOne uint64) {
	xs := kernel.Bytes(slices.Repeat([]T{x}, count))
	for want, operands := range map[T][2][]byte{0: {xs, xs}, x - 1: {xs, nil}, 1 - x: {nil, xs}} {
		got := launched(t, c, k, driver.Args{Op: driver.Sub, Count: uint64(count), Scalar: bitsOfOne}, len(xs), operands[0], operands[1])
		require.True(t, slices.Equal(slices.Repeat([]T{want}, count), kernel.Elements[T](got)), "%s of %d elements, want %v", k, count, want)
	}
}

// launched runs a kernel on those of a and b that are not nil, and returns the size bytes of its result.
func launched(t *testing.T, c driver.Context, k driver.Kernel, args driver.Args, size int, a, b []byte) []byte {
	stream, err := c.NewStream()
	require.NoError(t, err)
	defer func() { require.NoError(t, c.DestroyStream(stream)) }()
	result := slices.Repeat([]byte{0xff}, size)
	for pointer, data := range map[*driver.Pointer][]byte{&args.Dst: result, &args.A: a, &args.B: b} {
		if data == nil {
			continue
		}
		*pointer, err = c.Alloc(int64(size))
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Free(*pointer)) }()
		require.NoError(t, c.Upload(*pointer, data, stream))
	}
	require.NoError(t, errors.Join(c.Launch(k, args, stream), c.Download(result, args.Dst, stream)))
	return result
}
