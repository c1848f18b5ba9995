package published_test

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/bench/published"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

func TestEachModelGivesPyTorchsAnswersFromEachLayout(t *testing.T) {
	for _, m := range published.Models() {
		for _, layout := range m.Layouts {
			t.Run(m.Name+"/"+layout, func(t *testing.T) {
				difference, err := m.Compare(t.Context(), "testdata", layout)
				require.NoError(t, err)
				assert.Less(t, difference, published.Tolerance)
			})
		}
	}
}

func TestTheAnswersTellTheTypesApart(t *testing.T) {
	for _, m := range published.Models() {
		answers, err := published.ReadAnswers(filepath.Join("testdata", m.Name))
		require.NoError(t, err)
		for _, layout := range []string{"float16", "bfloat16"} {
			assert.Greater(t, published.Difference(answers.Floats(layout), answers.Floats("float32")), published.Tolerance, m.Name)
		}
	}
}

func TestDifferenceIsRelativeToTheLargestElement(t *testing.T) {
	want := []float32{1, -4}
	assert.Equal(t, 0.125, published.Difference([]float32{1.5, -4}, want))
	assert.Equal(t, math.Inf(1), published.Difference([]float32{float32(math.NaN()), -4}, want))
	assert.Equal(t, math.Inf(1), published.Difference(want[:1], want))
	assert.Equal(t, math.Inf(1), published.Difference(nil, nil))
}

func TestSavingAlignsAnUnalignedFile(t *testing.T) {
	headerLength := func(path string) uint64 {
		contents, err := os.ReadFile(path)
		require.NoError(t, err)
		return binary.LittleEndian.Uint64(contents)
	}
	original, saved := "testdata/gpt2/unaligned/model.safetensors", filepath.Join(t.TempDir(), "model.safetensors")
	weights, err := model.Open(original, G.Float32)
	require.NoError(t, err)
	require.NoError(t, weights.Save(saved))
	require.NoError(t, weights.Close())
	assert.NotZero(t, headerLength(original)%4)
	assert.Zero(t, headerLength(saved)%4)
}

func openMiniLM(t *testing.T, folder string) (published.MiniLM, *model.Weights, published.Answers) {
	t.Helper()
	answers, err := published.ReadAnswers("testdata/minilm")
	require.NoError(t, err)
	weights, err := model.Open(folder, G.Float32)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, weights.Close()) })
	m, err := published.ReadMiniLM(folder, weights)
	require.NoError(t, err)
	return m, weights, answers
}

func TestRequestsOfRandomShapesAreRightAndLeaveNothingBehind(t *testing.T) {
	m, weights, answers := openMiniLM(t, "testdata/minilm/float32")
	requests := published.Requests{Vectors: weights.Func(m.Vectors), Answers: answers, Limit: 1 << 20}
	heapAfter := func(first, end int) float64 {
		before := tidy.Memory()
		difference, err := requests.Send(t.Context(), first, end)
		require.NoError(t, err)
		assert.Less(t, difference, published.Tolerance)
		after := tidy.Memory()
		assert.LessOrEqual(t, after.Bytes, before.Bytes)

		_, err = gc.Clean()
		require.NoError(t, err)
		runtime.GC() // a sync.Pool keeps the threads' scratch through one collection
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	planned := heapAfter(0, 300) // by then every shape has a plan
	assert.Less(t, heapAfter(300, 600), planned+512<<10)

	requests.Limit = 1 << 10
	_, err := requests.Send(t.Context(), 0, 20)
	assert.ErrorIs(t, err, tidy.ErrOutOfMemory)
}

func TestFineTuningGivesPyTorchsLosses(t *testing.T) {
	for _, layout := range []string{"float32", "float16", "bfloat16", "sharded"} {
		t.Run(layout, func(t *testing.T) {
			m, weights, answers := openMiniLM(t, filepath.Join("testdata/minilm", layout))
			difference, err := m.FineTune(t.Context(), weights, answers, layout)
			require.NoError(t, err)
			assert.Less(t, difference, published.Tolerance)
		})
	}
}

// Only a copy survives when the file is written over with zeros. Reading any other tensor fails, or gives the zeros.
func TestFineTuningCopiesOnlyTheTunedLayers(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems may refuse a write to a mapped file, or hide it")
	}
	for _, layout := range []string{"float32", "bfloat16"} {
		t.Run(layout, func(t *testing.T) {
			original, folder := filepath.Join("testdata/minilm", layout), t.TempDir()
			require.NoError(t, os.CopyFS(folder, os.DirFS(original)))
			m, weights, answers := openMiniLM(t, folder)
			_, err := m.FineTune(t.Context(), weights, answers, layout)
			require.NoError(t, err)

			path := filepath.Join(folder, "model.safetensors")
			contents, err := os.ReadFile(filepath.Join(original, "model.safetensors"))
			require.NoError(t, err)
			now, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, contents, now, "training does not write the file")

			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			require.NoError(t, err)
			_, err = file.Write(make([]byte, len(contents)))
			require.NoError(t, err)
			require.NoError(t, file.Close())
			for _, name := range weights.Names() {
				if name == "embeddings.position_ids" {
					continue
				}
				weight, err := weights.Get(name)
				isCopy := err == nil && weight.Float32s()[0] != 0
				assert.Equal(t, m.IsTuned(name), isCopy, "whether %s is a copy", name)
			}
		})
	}
}
