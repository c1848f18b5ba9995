package archive

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/safetensors"
)

var long = strings.Repeat("0123456", 100_000)

func TestAShardIsMappedOnceAndOnlyWhenItIsUsed(t *testing.T) {
	a := open(t, sharded(files{first: fileOf("a", long)}).write(t))
	var group sync.WaitGroup
	var starts [8]*byte
	for i := range starts {
		group.Go(func() {
			data, err := a.Tensors["a"].Map()
			a.Tensors["a"].Release()
			if assert.NoError(t, err) && assert.NoError(t, a.Check()) && assert.True(t, long == string(data)) {
				starts[i] = &data[0]
			}
		})
	}
	group.Wait()
	for _, start := range starts {
		require.Same(t, starts[0], start)
	}
	a.Tensors["b"].Release()
	require.False(t, a.Tensors["b"].shard.isMapped())
	require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = a.Tensors["a"].Map() }))
}

func TestAFileThatIsCutShortGivesErrors(t *testing.T) {
	folder := sharded(nil).write(t)
	a := open(t, folder)
	require.NoError(t, os.Truncate(filepath.Join(folder, second), int64(len(fileOf("b", "45"))-1)))
	b := a.Tensors["b"]
	_, readErr := io.ReadAll(b.Section())
	_, fullErr := io.ReadFull(b.Section(), make([]byte, 2))
	_, mapErr := b.Map()
	twin := *b
	_, equalErr := b.Equal(&twin)
	for _, err := range []error{readErr, fullErr, mapErr, equalErr, a.detach(filepath.Join(folder, second))} {
		require.ErrorContains(t, err, second+`" was cut short`)
	}
	require.NoError(t, a.Check(), "since it is not mapped")
}

func TestCheckSeesAMappedFileChangeItsSize(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows refuses to cut a mapped file")
	}
	for size, cause := range map[int64]string{10: `" was cut short`, 1000: `" was written over`} {
		folder := sharded(nil).write(t)
		a := open(t, folder)
		contents(t, a)
		require.NoError(t, os.Truncate(filepath.Join(folder, second), size))
		require.ErrorContains(t, a.Check(), second+cause)
	}
}

func TestAFileThatIsReplacedKeepsItsOldBytes(t *testing.T) {
	for _, detach := range []func(*Archive, string) error{(*Archive).Detach, (*Archive).detach} {
		folder := sharded(files{"new": "x", second: fileOf("b", long)}).write(t)
		a := open(t, folder)
		want := contents(t, a)
		for _, name := range []string{"new", "nothing", second, second} {
			require.NoError(t, detach(a, filepath.Join(folder, name)))
		}
		require.NoError(t, os.Rename(filepath.Join(folder, "new"), filepath.Join(folder, second)))
		a.Tensors["b"].Release()
		require.True(t, reflect.DeepEqual(want, contents(t, a)))
		require.True(t, a.Tensors["a"].shard.isMapped())
		require.Zero(t, reflect.ValueOf(a.Tensors["b"].shard.data).Pointer()%64)
	}
}

func TestEveryUseAfterCloseIsAnErrorOrHarmless(t *testing.T) {
	folder := sharded(files{first: fileOf("a", long)}).write(t)
	a := open(t, folder)
	contents(t, a)
	require.NoError(t, a.detach(filepath.Join(folder, second)))
	require.Nil(t, a.Tensors["b"].shard.file)
	require.NoError(t, a.Close())
	for _, tensor := range a.Tensors {
		tensor.Release()
		_, err := tensor.Map()
		require.ErrorIs(t, err, fs.ErrClosed)
		_, err = io.ReadAll(tensor.Section())
		require.ErrorIs(t, err, fs.ErrClosed)
	}
	require.NoError(t, a.Check())
	require.NoError(t, a.detach(filepath.Join(folder, first)))
}

func TestEqualComparesTypeShapeAndEveryByte(t *testing.T) {
	a := open(t, files{"f": fileOf("a", long+"x", "same", long+"x", "last", long+"y", "short", long)}.write(t), "f")
	signed, matrix := *a.Tensors["a"], *a.Tensors["a"]
	signed.Dtype, matrix.Shape = "I8", []int64{1, signed.Shape[0]}
	for other, want := range map[*Tensor]bool{a.Tensors["same"]: true, a.Tensors["last"]: false, a.Tensors["short"]: false, &signed: false, &matrix: false} {
		got, err := a.Tensors["a"].Equal(other)
		require.NoError(t, err)
		require.Equal(t, want, got, other.Name)
	}
}

func TestFloatTypeKnowsFourTypes(t *testing.T) {
	for dtype, want := range map[string]ir.Type{"F16": ir.Float16, "BF16": ir.BFloat16, "F32": ir.Float32, "F64": ir.Float64, "F8_E5M2": {}, "I32": {}} {
		got, ok := (&Tensor{Tensor: safetensors.Tensor{Dtype: dtype}}).FloatType()
		require.Equal(t, want, got)
		require.Equal(t, want != ir.Type{}, ok)
	}
}
