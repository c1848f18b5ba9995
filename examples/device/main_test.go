package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestItFindsTheRootsInConstantMemory(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	require.Contains(t, out.String(), "[1 2 3 4 5]")
	require.Contains(t, out.String(), "peak 5 MiB")
}
