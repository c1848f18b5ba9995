package main

import (
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/model"
)

// unindented returns a file's text, with no indentation and with Unix line ends.
func unindented(t *testing.T, name string) string {
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return regexp.MustCompile(`(?m)^\t+|\r`).ReplaceAllString(string(text), "")
}

func TestThePageShowsThisProgramsCode(t *testing.T) {
	source := unindented(t, "main.go")
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(unindented(t, "../../docs/tutorial.md"), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.True(t, strings.Contains(source, "\n"+block[1]), "main.go lacks this block:\n%s", block[1])
	}
}

func TestItLearnsTheSpiral(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), t.TempDir(), &out))
	validation, err := strconv.ParseFloat(regexp.MustCompile(`tuned: validation loss (\S+)`).FindStringSubmatch(out.String())[1], 64)
	require.NoError(t, err)
	require.Less(t, validation, 0.05)
	require.Regexp(t, `\(-0.4, 0.9\): \[(0\.9|1\.0)`, out.String()) // at a radius of 1, the first arm is at an angle of 2
}

func valuesOf(t *testing.T, weights *model.Weights) map[string][]float32 {
	values := map[string][]float32{}
	for _, name := range weights.Names() {
		w, err := weights.Get(name)
		require.NoError(t, err)
		values[name] = w.Float32s()
	}
	return values
}

func trained(t *testing.T, file string, lastEpoch int) (weights, average *model.Weights) {
	weights, average = model.New(G.Float32), model.New(G.Float32)
	require.NoError(t, train(t.Context(), weights, average, file, lastEpoch, log.New(io.Discard, "", 0)))
	return weights, average
}

func TestAResumedRunHasTheSameWeights(t *testing.T) {
	file := filepath.Join(t.TempDir(), "resumed")
	want, _ := trained(t, filepath.Join(t.TempDir(), "whole"), 3)
	trained(t, file, 2)
	got, average := trained(t, file, 3)
	require.Equal(t, valuesOf(t, want), valuesOf(t, got))
	require.Equal(t, valuesOf(t, got), valuesOf(t, average), "it trained for one epoch, so that is the whole average")
}

func TestTheAverageMovesByItsShare(t *testing.T) {
	first, _ := trained(t, filepath.Join(t.TempDir(), "run"), 1)
	second, average := trained(t, filepath.Join(t.TempDir(), "run"), 2)
	a, b := valuesOf(t, first)["head.bias"], valuesOf(t, second)["head.bias"]
	for i, got := range valuesOf(t, average)["head.bias"] {
		require.InDelta(t, 0.7*a[i]+0.3*b[i], got, 1e-6)
	}
}

func TestTuningMovesOnlyTheHead(t *testing.T) {
	weights, _ := trained(t, filepath.Join(t.TempDir(), "run"), 1)
	before := valuesOf(t, weights)
	require.NoError(t, tuneHead(t.Context(), weights, spiral(3, 100)))
	for name, after := range valuesOf(t, weights) {
		if strings.HasPrefix(name, "head.") {
			require.NotEqual(t, before[name], after, name)
		} else {
			require.Equal(t, before[name], after, name)
		}
	}
}
