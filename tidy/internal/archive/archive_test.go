package archive

import (
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	indexName = "model.safetensors.index.json"
	first     = "model-00001-of-00002.safetensors"
	second    = "model-00002-of-00002.safetensors"
	pointer   = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90868376\n"
)

// files gives the contents of a folder's files by their names.
type files map[string]string

func withHeader(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

// fileOf returns a safetensors file of vectors of bytes, given each one's name and then its data.
func fileOf(namesAndData ...string) string {
	entries, data := []string{`"__metadata__":{"format":"pt","first":"` + namesAndData[0] + `"}`}, ""
	for pair := range slices.Chunk(namesAndData, 2) {
		entries = append(entries, fmt.Sprintf(`%q:{"dtype":"U8","shape":[%d],"data_offsets":[%d,%d]}`, pair[0], len(pair[1]), len(data), len(data)+len(pair[1])))
		data += pair[1]
	}
	return withHeader("{"+strings.Join(entries, ",")+"}", data)
}

// indexOf returns an index that puts "a" in the first shard, and "b" in the given file.
func indexOf(file string) string {
	return fmt.Sprintf("{\n  \"metadata\": {\"total_size\": 5},\n  \"weight_map\": {\"a\": %q, \"b\": %q}\n}\n", first, file)
}

// sharded returns a folder of two shards, with some files added or replaced.
func sharded(changes files) files {
	all := files{indexName: indexOf(second), first: fileOf("a", "123"), second: fileOf("b", "45"), "config.json": "{}"}
	maps.Copy(all, changes)
	return all
}

func (f files) write(t testing.TB) (folder string) {
	folder = t.TempDir()
	for name, text := range f {
		path := filepath.Join(folder, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return folder
}

func open(t *testing.T, path ...string) *Archive {
	t.Helper()
	a, err := Open(filepath.Join(path...))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.Close()) })
	return a
}

// contents returns each tensor's bytes, and checks that streaming and mapping agree.
func contents(t *testing.T, a *Archive) map[string]string {
	t.Helper()
	all := map[string]string{}
	for name, tensor := range a.Tensors {
		streamed, err := io.ReadAll(tensor.Section())
		require.NoError(t, err)
		mapped, err := tensor.Map()
		require.NoError(t, err)
		require.Equal(t, string(streamed), string(mapped))
		require.Equal(t, len(mapped), cap(mapped))
		require.Equal(t, name, tensor.Name)
		all[name] = string(streamed)
	}
	require.NoError(t, a.Check())
	return all
}

var both = map[string]string{"a": "123", "b": "45"}

func TestItOpensEachLayout(t *testing.T) {
	whole, shards := fileOf("a", "123", "b", "45"), sharded(nil)
	for name, c := range map[string]struct {
		files
		path string
	}{
		"a file of any name":       {files{"weights.json": whole}, "weights.json"},
		"an index of any name":     {sharded(files{"list": indexOf(second)}), "list"},
		"a folder":                 {files{"model.safetensors": whole, "adapter.safetensors": "", "pytorch_model.bin": ""}, ""},
		"a folder of shards":       {sharded(files{"consolidated.safetensors": ""}), ""},
		"a file before an index":   {files{"model.safetensors": whole, indexName: ""}, ""},
		"the only file":            {files{"unet.safetensors": whole, "._unet.safetensors": ""}, ""},
		"the only shard":           {files{"model-00001-of-00001.safetensors": whole}, ""},
		"the only index":           {files{"unet.safetensors.index.json": shards[indexName], first: shards[first], second: shards[second]}, ""},
		"a byte-order mark":        {sharded(files{indexName: "\ufeff" + strings.ReplaceAll(indexOf(second), "\n", "\r\n")}), ""},
		"a shard in a subfolder":   {sharded(files{indexName: indexOf("more/b"), "more/b": shards[second]}), ""},
		"one shard spelled twice":  {files{indexName: indexOf("./" + first), first: whole}, ""},
		"a tensor that's unlisted": {files{indexName: `{"weight_map":{"a":"x"}}`, "x": whole}, ""},
	} {
		require.Equal(t, both, contents(t, open(t, c.write(t), c.path)), name)
	}
}

func TestShardsHaveTheMetadataThatTheyShare(t *testing.T) {
	folder := sharded(nil).write(t)
	require.Equal(t, map[string]string{"format": "pt"}, open(t, folder).Metadata)
	require.Equal(t, map[string]string{"format": "pt", "first": "b"}, open(t, folder, second).Metadata)
}

func TestItFollowsADownloadCachesLinks(t *testing.T) {
	blobs := files{"snapshots/main/README.md": ""}
	for name, text := range sharded(nil) {
		blobs["blobs/of-"+name] = text
	}
	cache := blobs.write(t)
	snapshot := filepath.Join(cache, "snapshots", "main")
	for name := range sharded(nil) {
		if err := os.Symlink(filepath.Join("..", "..", "blobs", "of-"+name), filepath.Join(snapshot, name)); err != nil {
			t.Skip(err)
		}
		if _, err := os.Readlink(filepath.Join(snapshot, name)); err != nil { // Wine makes none, and reports no error
			t.Skip(err)
		}
	}
	for _, name := range []string{"", indexName} {
		a := open(t, snapshot, name)
		require.Equal(t, both, contents(t, a))
		require.NoError(t, a.Close())
	}
	requireRefused(t, cache, `one of the folders in its "snapshots"`)
	require.NoError(t, os.Remove(filepath.Join(cache, "blobs", "of-"+second)))
	requireRefused(t, snapshot, second+`" is missing`)
	require.NoError(t, os.Remove(filepath.Join(cache, "blobs", "of-"+indexName)))
	requireRefused(t, snapshot, "a link to a file that is missing")
}

// A header's length can start with the bytes that another format does.
func TestNoLengthOfAHeaderLooksLikeAnotherFormat(t *testing.T) {
	const header = `{"x":{"dtype":"NEW","shape":[3],"data_offsets":[0,1]}}`
	for _, length := range []int{'{', '<', 0x7b20, 0x0280, 0x0480, 0x8b1f, 0xfeff, 0xfffe} {
		padding := strings.Repeat(" ", length-len(header))
		for _, padded := range []string{header + padding, padding + header} {
			require.Equal(t, map[string]string{"x": "7"}, contents(t, open(t, files{"f": withHeader(padded, "7")}.write(t), "f")))
		}
	}
}

func requireRefused(t *testing.T, path, cause string) {
	t.Helper()
	_, err := Open(path)
	require.ErrorContains(t, err, cause)
	require.NotErrorIs(t, err, fs.ErrNotExist)
}

func TestAnotherFormatIsNamedWhereverItIs(t *testing.T) {
	for text, cause := range map[string]string{
		pointer: "a Git LFS pointer",
		"PK\x03\x04\x00\x00\x08\x08\x00\x00archive/data.pkl": "pickle",
		"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8":   "a pickle",
		"\x80\x04\x95\x0d\x00\x00\x00\x00\x00\x00\x00\x8a":   "a pickle",
		"GGUF\x03\x00\x00\x00{\x01\x00\x00":                  "a GGUF file",
		"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03":           "a gzip file",
		"\n<!doctype html>":                                  "a web page",
		"\xff\xfe{\x00}\x00":                                 "UTF-16",
		"":                                                   "it has 0 bytes",
		"Entry not found":                                    "it is no safetensors file",
		fileOf("b", "45")[:20]:                               "truncated",
		fileOf("b", "45") + "6":                              "1 bytes after its last tensor",
	} {
		folder := files{"model.safetensors": text}.write(t)
		requireRefused(t, filepath.Join(folder, "model.safetensors"), cause)
		requireRefused(t, folder, cause)
		requireRefused(t, folder, `"model.safetensors": `)
		folder = sharded(files{second: text}).write(t)
		requireRefused(t, folder, cause)
		requireRefused(t, folder, `its shard "`+second)
	}
}

func TestABadFolderOrIndexNamesItsCause(t *testing.T) {
	whole := fileOf("b", "45")
	index := func(text string) files { return sharded(files{indexName: text}) }
	for cause, f := range map[string]files{
		"it is empty": {},
		`only "config.json", "training_args.bin"`:  {"config.json": "", "training_args.bin": ""},
		`"h", and 1 more`:                          {"a": "", "b": "", "c": "", "d": "", "e": "", "f": "", "g": "", "h": "", "i": ""},
		`"pytorch_model.bin", a pickle`:            {"config.json": "", "pytorch_model.bin": ""},
		`"q4.gguf", a GGUF file`:                   {"q4.gguf": ""},
		`"a.safetensors", "b.safetensors": give`:   {"a.safetensors": whole, "b.safetensors": whole},
		"several indexes":                          {"a.safetensors.index.json": "", "b.safetensors.index.json": ""},
		"their index is missing":                   {second: whole},
		"a Git LFS pointer":                        index(pointer),
		`its shard "gone" is missing`:              index(indexOf("gone")),
		"truncated: it has 1 bytes of data, of 2":  sharded(files{second: whole[:len(whole)-1]}),
		`"a" is in two shards, this one and`:       sharded(files{second: fileOf("a", "123", "b", "45")}),
		`"a" is in two shards, "x" and "y"`:        index(`{"weight_map":{"a":"x","a":"y"}}`),
		`"b" in the shard "` + first + `", which`:  index(indexOf(first)),
		`"b" in the shard "` + second + `", which`: sharded(files{first: fileOf("a", "123", "b", "45"), second: fileOf("c", "")}),
		`"more": it is not a plain file`:           sharded(files{indexName: indexOf("more"), "more/b": whole}),
		`"config.json": it is truncated, or no`:    index(indexOf("config.json")),
		`no tensors in a "weight_map"`:             index(`{"hidden_size":384}`),
		`"weight_map" is no JSON object`:           index(`{"weight_map":["a"]}`),
		`no file's name for "a"`:                   index(`{"weight_map":{"a":{"b":"c"}}}`),
		"unexpected end of JSON":                   index(indexOf(second)[:60]),
	} {
		requireRefused(t, f.write(t), cause)
	}
	_, err := Open(filepath.Join(t.TempDir(), "nothing"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestAnIndexMayNotPointOutsideItsFolder(t *testing.T) {
	root := files{"outside": fileOf("b", "45"), "model/" + first: fileOf("a", "123"), "model/more/x": ""}.write(t)
	for _, file := range []string{"../outside", "more/../../outside", `..\outside`, filepath.Join(root, "outside")} {
		require.NoError(t, os.WriteFile(filepath.Join(root, "model", indexName), []byte(indexOf(file)), 0o600))
		requireRefused(t, filepath.Join(root, "model"), "outside its folder")
	}
}

func TestAHugeIndexIsNotRead(t *testing.T) {
	path := filepath.Join(files{indexName: "{" + strings.Repeat(" ", startBytes)}.write(t), indexName)
	require.NoError(t, os.Truncate(path, mostIndexBytes+1))
	requireRefused(t, path, "the most for an index")
}

// FuzzIndex checks that an index opens only files of its own folder, and that each name then has its own bytes.
func FuzzIndex(f *testing.F) {
	for _, index := range []string{
		indexOf(second), "\ufeff" + indexOf("./"+second), indexOf("../outside"), indexOf("/outside"), indexOf(indexName), indexOf("a\tb"),
		`{"weight_map":{"a":"x","a":"y"}}`, `{"weight_map":null}`, `{"weight_map":{"a":[1]},"weight_map":{}}`, pointer,
	} {
		f.Add(index)
	}
	root := files{"outside": fileOf("b", "no"), "model/" + first: fileOf("a", "123"), "model/" + second: fileOf("b", "45")}.write(f)
	path := filepath.Join(root, "model", indexName)
	f.Fuzz(func(t *testing.T, index string) {
		require.NoError(t, os.WriteFile(path, []byte(index), 0o600))
		a, err := Open(path)
		if err != nil {
			require.NotErrorIs(t, err, fs.ErrNotExist)
			return
		}
		defer func() { require.NoError(t, a.Close()) }()
		if got := contents(t, a); isJSON([]byte(index)) {
			require.NotEmpty(t, got)
			require.Subset(t, both, got)
		}
	})
}
