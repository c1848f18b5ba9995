package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	fileSuffix  = ".safetensors"
	indexSuffix = ".safetensors.index.json"
)

// shardName matches the name that save_pretrained gives one of several shards.
var shardName = regexp.MustCompile(`-\d+-of-0*([2-9]|[1-9]\d+)\.safetensors$`)

// addFolder adds the weights that a folder holds.
func (a *Archive) addFolder(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var names []string
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), ".") { // such as the "._model.safetensors" that macOS adds to a copy
			names = append(names, e.Name())
		}
	}
	name, err := chooseFile(names)
	if err != nil {
		return err
	}
	if !os.IsPathSeparator(folder[len(folder)-1]) {
		folder += string(filepath.Separator) // filepath.Join would take "link/.." for nothing
	}
	switch err := a.addFile(folder + name); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%q is a link to a file that is missing: download it again, or copy the folder with the files that its links lead to", name)
	case err != nil:
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

// chooseFile returns which of a folder's names is that of its weights. It prefers what transformers' from_pretrained does.
func chooseFile(names []string) (string, error) {
	for _, usual := range []string{"model" + fileSuffix, "model" + indexSuffix} {
		if slices.Contains(names, usual) {
			return usual, nil
		}
	}
	files := withSuffix(names, fileSuffix)
	wholes := slices.DeleteFunc(slices.Clone(files), shardName.MatchString)
	indexes := withSuffix(names, indexSuffix)
	pickles, ggufs := withSuffix(names, ".bin", ".pt", ".pth", ".ckpt"), withSuffix(names, ".gguf")
	pickles = slices.DeleteFunc(pickles, func(name string) bool { return name == "training_args.bin" }) // it holds no weights
	switch {
	case len(indexes) == 1:
		return indexes[0], nil
	case len(indexes) > 1:
		return "", fmt.Errorf("the folder has several indexes, %s: give the path of one", listed(indexes))
	case len(files) == 1 && len(wholes) == 1:
		return files[0], nil
	case len(wholes) > 0:
		return "", fmt.Errorf("the folder has several safetensors files and no index, %s: give the path of one", listed(files))
	case len(files) > 0:
		return "", fmt.Errorf("the folder has shards, %s, and their index is missing: download model%s too", listed(files), indexSuffix)
	case len(pickles) > 0:
		return "", fmt.Errorf("the folder has no safetensors file, but %q, a pickle, %s", pickles[0], aboutPickles)
	case len(ggufs) > 0:
		return "", fmt.Errorf("the folder has no safetensors file, but %q, a GGUF file, %s", ggufs[0], aboutGGUF)
	case slices.Contains(names, "snapshots") && slices.Contains(names, "blobs"):
		return "", errors.New(`the folder is a download cache's: give one of the folders in its "snapshots"`)
	case len(names) == 0:
		return "", errors.New("the folder has no safetensors file: it is empty")
	}
	return "", fmt.Errorf("the folder has no safetensors file, only %s", listed(names))
}

func withSuffix(names []string, suffixes ...string) (found []string) {
	for _, name := range names {
		if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
			found = append(found, name)
		}
	}
	return found
}

// listed quotes the first few names, and counts the rest.
func listed(names []string) string {
	const most = 8
	var quoted []string
	for _, name := range names[:min(most, len(names))] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
