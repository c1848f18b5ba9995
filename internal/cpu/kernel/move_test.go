package kernel_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

func TestThePartsOfALongCopyCoverItOnA32BitProcessor(t *testing.T) {
	const length, parts = 5 << 20, 512 // whose product does not fit 32 bits
	dst, shape := make([]byte, length), []int{length}
	for part := range parts {
		kernel.CopyPart(1, dst, ir.Whole(0, shape), []byte{7}, ir.View{Shape: shape, Strides: []int{0}}, part, parts)
	}
	require.Equal(t, length, bytes.Count(dst, []byte{7}))
}
