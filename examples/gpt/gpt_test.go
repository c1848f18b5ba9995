package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy"
)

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

// isEmulated reports whether qemu-user runs the tests. It makes only the first of these links name the program.
func isEmulated() bool {
	program, _ := os.Readlink("/proc/self/exe")
	running, _ := os.Readlink("/proc/thread-self/exe")
	return runtime.GOOS == "linux" && running != program
}

func skipIfSlow(t *testing.T) {
	if hasRaceDetector() || isEmulated() {
		t.Skip("it takes minutes under the race detector or an emulator")
	}
}

func losses(t *testing.T, s settings) (all []float64, output string) {
	skipIfSlow(t)
	var out strings.Builder
	require.NoError(t, run(s, &out))
	for _, match := range regexp.MustCompile(`loss (\S+),`).FindAllStringSubmatch(out.String(), -1) {
		loss, err := strconv.ParseFloat(match[1], 64)
		require.NoError(t, err)
		all = append(all, loss)
	}
	return all, out.String()
}

func TestTheLossFallsAndABudgetChangesNoNumber(t *testing.T) {
	plain, out := losses(t, settings{steps: 20, batch: 4, sample: 20})
	require.Less(t, plain[1], 0.7*plain[0])
	fitted, fittedOut := losses(t, settings{steps: 20, batch: 4, sample: 20, budget: "6 MiB"})
	require.Equal(t, plain, fitted)
	require.Contains(t, out, "computes 0 B again")
	require.NotContains(t, fittedOut, "computes 0 B again")
	require.Equal(t, strings.Split(out, "A sample:")[1], strings.Split(fittedOut, "A sample:")[1])
}

func TestAMemoryLimitChangesNoNumber(t *testing.T) {
	s := settings{steps: 2, batch: 16}
	want, _ := losses(t, s)
	s.memory = "1MiB"
	err := run(s, io.Discard)
	require.ErrorIs(t, err, tidy.ErrOutOfMemory)
	least, err := parseSize(regexp.MustCompile(`the least that works is (\d+)`).FindStringSubmatch(err.Error())[1])
	require.NoError(t, err)
	s.memory = fmt.Sprint(least + 12<<20) // the test's own memory varies
	got, out := losses(t, s)
	require.Equal(t, want, got)
	require.NotContains(t, out, "computes 0 B again")
}

func TestItGoesOnFromACheckpoint(t *testing.T) {
	file := filepath.Join(t.TempDir(), "run")
	whole, _ := losses(t, settings{steps: 4, batch: 1})
	losses(t, settings{steps: 2, batch: 1, checkpoint: file})
	rest, out := losses(t, settings{steps: 4, batch: 1, checkpoint: file})
	require.Contains(t, out, "after step 2")
	require.Equal(t, whole[1:], rest)
}

func TestACheckpointRefusesAnotherAlphabetOfTheSameSize(t *testing.T) {
	s := settings{steps: 1, batch: 1, checkpoint: filepath.Join(t.TempDir(), "run"), text: file(t, strings.Repeat("aab", 30))}
	losses(t, s)
	s.text = file(t, strings.Repeat("abb", 30))
	require.ErrorContains(t, run(s, io.Discard), "is of a text with other letters")
}

func TestItTrainsOnAGPUWithinABudget(t *testing.T) {
	needGPU(t)
	want, _ := losses(t, settings{steps: 3, batch: 2, sample: 2})
	got, out := losses(t, settings{steps: 3, batch: 2, sample: 2, gpu: true, budget: "5MiB"})
	require.InEpsilonSlice(t, want, got, 1e-4)
	require.NotContains(t, out, "computes 0 B again")
}

func file(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

func TestAFileAsItIsReallySavedGivesTheSameText(t *testing.T) {
	const clean = "Café 東\n"
	for _, saved := range [][2]string{
		{"", clean}, {"\xef\xbb\xbf", "Café 東\r\n"}, {"", "Cafe\u0301 東\r"},
		{"\xff\xfe", "C\x00a\x00f\x00\xe9\x00 \x00\x71\x67\r\x00\n\x00"},
	} {
		text, err := readText(file(t, saved[0]+strings.Repeat(saved[1], 10)))
		require.NoError(t, err)
		require.Equal(t, strings.Repeat(clean, 10), text)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	for want, s := range map[string]settings{
		"is empty":                {text: file(t, "\xef\xbb\xbf\r\n")},
		"it has 64 characters":    {text: file(t, strings.Repeat("é", 64))},
		"line 2 of":               {text: file(t, "a\ncaf\xe9")},
		"is a directory":          {text: t.TempDir()},
		"want a size such as":     {budget: "lots"},
		"0 bytes is not positive": {budget: "0"},
		"the least that works is": {budget: "1KiB"},
		`-memory "0"`:             {memory: "0"},
		"and not both":            {memory: "1GiB", budget: "1GiB"},
	} {
		s.steps, s.batch = 1, 1
		require.ErrorContains(t, run(s, io.Discard), want)
	}
}

func TestSizesAreReadAndWrittenInTheUsualUnits(t *testing.T) {
	for text, want := range map[string]string{"512": "512 B", "1.5 mib": "1.5 MiB", "2GB": "1.9 GiB", "1e3": "1000 B"} {
		n, err := parseSize(text)
		require.NoError(t, err)
		require.Equal(t, want, formatSize(n))
	}
	for _, text := range []string{"1,5GB", "-1", "1e30"} {
		_, err := parseSize(text)
		require.Error(t, err, text)
	}
}

func TestRareLettersCountAsOneAndControlCharactersAreNotPrinted(t *testing.T) {
	text := "\x1b\x1b\x1b\n\n"
	for letter := range 600 {
		text += fmt.Sprintf("%c", 0x4e00+letter)
	}
	c := newCorpus(text)
	require.Equal(t, [3]int{512, 91, 511}, [3]int{len(c.alphabet), c.rare, int(c.ids[len(c.ids)-1])})
	require.Equal(t, "\uFFFD\n一", c.spell([]int{0, 1, 2}))
}
