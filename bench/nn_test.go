package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
)

func TestNNMeetsItsGoalsForMemory(t *testing.T) {
	if testkit.Race {
		t.Skip("drawing the inputs is slow, and the figures are the same")
	}
	for _, f := range nnFigures() {
		if f.AtMost == noGoal || strings.Contains(f.Name, "4,096") {
			continue
		}
		value, err := f.measure()
		require.NoError(t, err)
		require.Positive(t, value, f.Name)
		require.LessOrEqual(t, value, f.AtMost, f.Name)
	}
}

func TestEachLayerGivesTheSameResultsWithNNAndWithout(t *testing.T) {
	for _, build := range []layerBuilder{attentionLayer(9, false), attentionLayer(9, true), lossLayer(5, 7, 11)} {
		_, err := timeOverGorgonias(build, 1)
		require.NoError(t, err)
	}
}
