package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/cuda"
)

func TestMain(m *testing.M) {
	if os.Getenv("TIDY_TRAIN_AS_COMMAND") != "" {
		flag.CommandLine = flag.NewFlagSet("train", flag.ExitOnError) // without the tests' flags
		main()
		return
	}
	os.Exit(m.Run())
}

// needGPU skips a test unless the build has -tags tidycuda and there is a GPU.
func needGPU(t *testing.T) {
	dev, err := cuda.Open(cuda.RequireGPU())
	if err != nil {
		t.Skip(err)
	}
	require.NoError(t, dev.Close())
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func prepared(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd, err := thisProgram(args...)
	require.NoError(t, err)
	cmd.Env = append(os.Environ(), "TIDY_TRAIN_AS_COMMAND=1")
	return cmd
}

func command(t *testing.T, args ...string) (string, error) {
	t.Helper()
	out, err := prepared(t, args...).CombinedOutput()
	return string(out), err
}

func TestTheModelLearns(t *testing.T) {
	if hasRaceDetector() || emulator() != "" {
		t.Skip("it takes minutes under the race detector or an emulator")
	}
	o, err := trainTidied(settings{steps: 80, seed: 1})
	require.NoError(t, err)
	require.Greater(t, o.Accuracy, 0.7)
}

func TestTheCommandComparesBothRunsAndWritesAReport(t *testing.T) {
	report := filepath.Join(t.TempDir(), "report.html")
	out, err := command(t, "-steps", "2", "-data", "sample", "-report", report)
	require.NoError(t, err, out)
	require.Regexp(t, `(?s)final loss.*held-out accuracy.*time per step.*heap bytes per step.*GC cycles.*last bit at all 2 steps`, out)
	page, err := os.ReadFile(report)
	require.NoError(t, err)
	require.Contains(t, string(page), "forward and backward")
	require.ErrorContains(t, sameLosses([]uint32{1, 2}, []uint32{1, 3}), "differs at step 2")
}

func TestARunThatWasStoppedGoesOnToTheSameWeights(t *testing.T) {
	if hasRaceDetector() || runtime.GOOS == "windows" {
		t.Skip("it is slow under the race detector, and needs a signal")
	}
	whole, parts := filepath.Join(t.TempDir(), "run"), filepath.Join(t.TempDir(), "run")
	out, err := command(t, "-checkpoint", parts, "-capacity", "1")
	require.Error(t, err)
	require.Regexp(t, `(?s)Saved .* after step 0.*above the stop fraction`, out)
	out, err = command(t, "-checkpoint", parts, "-steps", "3")
	require.NoError(t, err, out)

	cmd := prepared(t, "-checkpoint", parts, "-steps", "1000000")
	output, err := cmd.StdoutPipe()
	require.NoError(t, errors.Join(err, cmd.Start()))
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan())
	require.Contains(t, lines.Text(), "after step 3.")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.True(t, lines.Scan())
	require.Error(t, cmd.Wait())
	var done int
	_, err = fmt.Sscanf(lines.Text(), "Saved %q after step %d.", new(string), &done)
	require.NoError(t, err)

	var data [2][]byte
	for i, file := range []string{whole, parts} {
		out, err = command(t, "-checkpoint", file, "-steps", fmt.Sprint(done+2))
		require.NoError(t, err, out)
		data[i], err = os.ReadFile(file)
		require.NoError(t, err)
		data[i] = data[i][8+binary.LittleEndian.Uint64(data[i]):] // the headers have other seeds
	}
	require.True(t, bytes.Equal(data[0], data[1]))
}

func TestTheCommandComparesAGPUWithStock(t *testing.T) {
	needGPU(t)
	out, err := command(t, "-gpu", "-steps", "3")
	require.NoError(t, err, out)
	require.Regexp(t, `(?s)peak on the GPU +- +\d.*The first 3 losses were within`, out)
}

func TestAGPUThatDriftsOrDoesNotLearnFails(t *testing.T) {
	run := func(accuracy float64, second float32) outcome {
		return outcome{LossBits: []uint32{math.Float32bits(1), math.Float32bits(second)}, Accuracy: accuracy}
	}
	for want, gpu := range map[string]outcome{"at step 2": run(0.8, 0.501), "NaN on the GPU": run(0.8, float32(math.NaN())), "did not learn": run(0.1, 0.5)} {
		_, err := judgeGPU(run(0.8, 0.5), gpu)
		require.ErrorContains(t, err, want)
	}
}

func TestTheCommandFailsWithTheCause(t *testing.T) {
	for want, args := range map[string][]string{
		"above the stop fraction":            {"-steps", "1", "-capacity", "1"},
		"train-images-idx3-ubyte is missing": {"-data", t.TempDir()},
		"main.go is not a folder":            {"-data", "main.go"},
		"-steps is 0":                        {"-steps", "0"},
		"-checkpoint: graph: Save":           {"-checkpoint", "no/such/folder"},
		"it is no safetensors file":          {"-checkpoint", "main.go"},
		"-report: ":                          {"-report", "no/such/folder.html"},
	} {
		out, err := command(t, args...)
		require.Error(t, err)
		require.Contains(t, out, want)
	}
}

func idx(dataBytes int, header ...uint32) []byte {
	data, _ := binary.Append(nil, binary.BigEndian, header)
	return append(data, bytes.Repeat([]byte{3}, dataBytes)...)
}

func zipped(data []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

func TestIDXFiles(t *testing.T) {
	const name = "train-images-idx3-ubyte"
	images, labels := idx(2*pixels, 0x803, 2, side, side), idx(2, 0x801, 2)
	load := func(name string, images, labels []byte) (dataset, error) {
		return source{fstest.MapFS{name: {Data: images}, "train-labels-idx1-ubyte": {Data: labels}}, "data"}.load("train")
	}
	for _, name := range []string{name, name + ".gz", "train-images.idx3-ubyte", name + "/" + name} {
		for _, content := range [][]byte{images, zipped(images)} {
			d, err := load(name, content, labels)
			require.NoError(t, err)
			require.Equal(t, dataset{images[16:], labels[8:]}, d)
		}
	}
	whole := zipped(images)
	damaged := bytes.Clone(whole)
	damaged[len(damaged)-6]++
	for _, c := range []struct {
		images, labels []byte
		want           string
	}{
		{nil, labels, "idx3-ubyte: truncated in its header"},
		{images[:100], labels, "idx3-ubyte: truncated: it ends after 84 of 1568"},
		{whole[:len(whole)-4], labels, "idx3-ubyte: truncated: it has all its data, but not gzip's checksum"},
		{damaged, labels, "idx3-ubyte: damaged"},
		{idx(0, 0x803, 1<<32-1, side, side), labels, "idx3-ubyte: its header counts 4294967295 items, and the most"},
		{idx(2*pixels, 0x803, 1, side, side), labels, "idx3-ubyte: it has more data"},
		{idx(0, 0x803, 0, side, side), labels, "idx3-ubyte: it holds no items"},
		{idx(4, 0x803, 1, 2, 2), labels, "idx3-ubyte: its items have shape [2 2]"},
		{images, images, "idx1-ubyte: not the IDX file"},
		{images, idx(3, 0x801, 3), "idx1-ubyte has 3 labels"},
		{images, append(idx(1, 0x801, 2), 10), "idx1-ubyte: label 1 is 10"},
	} {
		_, err := load(name, c.images, c.labels)
		require.ErrorContains(t, err, c.want)
	}
}
