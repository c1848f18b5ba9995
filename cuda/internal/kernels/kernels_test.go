package kernels_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
)

func TestThePTXWasBuiltFromThisSource(t *testing.T) {
	source, err := os.ReadFile("kernels.cu")
	require.NoError(t, err)
	require.Contains(t, kernels.PTX, fmt.Sprintf("%x", sha256.Sum256(source)), "run go generate ./cuda/...")
}
