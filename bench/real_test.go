package main

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

// BenchmarkReal runs our side of each row in this process, for profiling. TIDY_PUBLISHED names the folder of the models' files.
func BenchmarkReal(b *testing.B) {
	for _, row := range realRows() {
		b.Run(row.name, func(b *testing.B) {
			require.NoError(b, tidy.Do(func(s *tidy.Scope) error {
				step, err := row.ours(s, cmp.Or(os.Getenv(realRootVariable), "../.cache/published"))
				if errors.Is(err, fs.ErrNotExist) {
					b.Skipf("%v: set %s to the folder of the models' files", err, realRootVariable)
				}
				require.NoError(b, err)
				require.NoError(b, step.addTo(new(turn), false)) // which builds and plans
				var t turn
				for b.Loop() {
					require.NoError(b, step.addTo(&t, false))
				}
				_, least := turns{t}.millis()
				b.ReportMetric(least, "least-ms")
				return nil
			}))
		})
	}
}

// With TIDY_PYTORCH set to a Python that has PyTorch, this also checks the loss against that.
func TestTheSmallResNetLearns(t *testing.T) {
	row := trainingRow("", modelJob{Network: "resnet", Sizes: []int{2}}, 1)
	var before, after turn
	require.NoError(t, tidy.Do(func(s *tidy.Scope) error {
		step, err := row.ours(s, "")
		require.NoError(t, err)
		return errors.Join(step.addTo(&before, true), step.addTo(&after, true))
	}))
	require.Less(t, after.Output[0], before.Output[0])

	if python := os.Getenv("TIDY_PYTORCH"); python != "" {
		peer, err := startPeer(row, python, "", 1)
		require.NoError(t, err)
		want, err := peer.take(2)
		require.NoError(t, errors.Join(err, peer.close()))
		require.NoError(t, row.check(0, after.Output, want.Output))
	}
}

func TestARowIsMeasuredInAProcessOfItsOwn(t *testing.T) {
	if testkit.Race {
		t.Skip("a process under the race detector is slow to end")
	}
	var out strings.Builder
	args := []string{"-dir", "published/testdata", "-run", "^resnet18-1$", "-threads", "1", "-turns", "1", "-turn", "0"}
	require.NoError(t, compareRealModels(&out, args))
	require.Contains(t, out.String(), realHeading+"| resnet18-1 | 1 | ")
}

// A turn of no steps has a short answer, and so many of those overfill a pipe.
func TestASideEndsThoughItsAnswersAreNotRead(t *testing.T) {
	if testkit.Race {
		t.Skip("a process under the race detector is slow to end")
	}
	s, err := startOurs(realRow{name: "resnet18-1"}, "published/testdata", 1)
	require.NoError(t, err)
	_, err = io.WriteString(s.requests, strings.Repeat("0\n", 2000))
	require.NoError(t, errors.Join(err, s.close()))
}

func TestMissingFilesAreFoundBeforeAnyRowIsMeasured(t *testing.T) {
	program, err := os.Executable() // which stands for a Python, and is not started
	require.NoError(t, err)
	empty := t.TempDir()
	for want, args := range map[string][]string{
		"minilm-1x16: ":   {"-dir", empty},
		"-dir " + empty:   {"-dir", empty, "-run", "gpt2"},
		"float32.onnx":    {"-dir", "published/testdata", "-python", program},
		"-python: exec: ": {"-run", "train", "-python", filepath.Join(empty, "python")},
	} {
		var out strings.Builder
		require.ErrorContains(t, compareRealModels(&out, args), want)
		require.Empty(t, out.String())
	}
}

func TestWrongFlagsOfRealModelsAreErrors(t *testing.T) {
	for args, want := range map[string]string{
		"-run none": "matches none of minilm-1x16, ", "-run (": "-run", "-threads 1,0": "-threads", "-turns 0": "-turns", "minilm": "only flags",
	} {
		require.ErrorContains(t, compareRealModels(new(strings.Builder), strings.Fields(args)), want)
	}
}

func TestALineMarksTheGoalsThatItMisses(t *testing.T) {
	measured := func(mebibytes int64, millis ...time.Duration) (all turns) {
		for _, m := range millis {
			all = append(all, turn{Times: []time.Duration{m * time.Millisecond}, PeakRSS: mebibytes << 20})
		}
		return all
	}
	row := realRow{name: "work", goal: 0.9, peer: realPeer{name: "peer"}}
	slow, quick := measured(50, 90, 20, 10), measured(30, 8, 10, 11)
	require.Equal(t, "| work | 2 | 20 (10) | peer | 10 (8) | 2.00 (1.25) | 0.9, missed | 50, missed | 30 |", row.line(2, slow, quick))
	require.Equal(t, "| work | 2 | 10 (8) | peer | 20 (10) | 0.50 (0.80) | 0.9 | 30 | 50 |", row.line(2, quick, slow))
	require.Equal(t, "| work | 2 | 10 (8) | | | | | 30 | |", row.line(2, quick, nil))
	require.NotContains(t, row.line(2, quick, measured(0, 20)), "missed")
}

func TestAnOutputThatDiffersFromThePeersIsAnError(t *testing.T) {
	want := []float32{-10, 1}
	calls, training := realRow{}, realRow{peer: realPeer{trains: true}}
	require.NoError(t, calls.check(3, []float32{-10, 1.0005}, want))
	require.Error(t, calls.check(3, []float32{-10, 1.002}, want))
	require.Error(t, calls.check(3, []float32{-10, float32(math.NaN())}, want))
	require.NoError(t, training.check(0, []float32{-10, 1.002}, want))
	require.Error(t, training.check(0, []float32{-10, 1.02}, want))
}

func TestASampleSpansTheWholeOutput(t *testing.T) {
	sample := sampleOf(tensor.New(tensor.WithBacking(tensor.Range(tensor.Float32, 0, 4*mostSampled))))
	require.Equal(t, []float32{0, 5, 10}, sample[:3])
	require.Greater(t, sample[len(sample)-1], float32(4*mostSampled-6))
	require.Equal(t, []float32{7}, sampleOf(tensor.New(tensor.FromScalar(float32(7)))))
}
