package archive

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// mostIndexBytes is room for some 600,000 tensors.
const mostIndexBytes = 64 << 20

// weightMap gives the file of each tensor, as a clean path from the index's folder.
type weightMap map[string]string

// readIndex parses an index of the given size.
func readIndex(r io.Reader, size int64) (weightMap, error) {
	if size > mostIndexBytes {
		return nil, fmt.Errorf("it is JSON of %d bytes, and the most for an index of shards is %d", size, mostIndexBytes)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return nil, err
	}
	var index struct {
		WeightMap weightMap `json:"weight_map"`
	}
	if err := json.Unmarshal(trimText(text), &index); err != nil {
		return nil, fmt.Errorf("it is no valid index of shards: %w", err)
	}
	if len(index.WeightMap) == 0 {
		return nil, errors.New(`it is no safetensors file, but JSON with no tensors in a "weight_map": give the weights' file, their index or their folder`)
	}
	return index.WeightMap, nil
}

// UnmarshalJSON checks each entry as it comes, since a map would hide a name that repeats.
func (m *weightMap) UnmarshalJSON(text []byte) error {
	d := json.NewDecoder(bytes.NewReader(text))
	if first, err := d.Token(); err != nil || first != json.Delim('{') {
		return errors.New(`its "weight_map" is no JSON object`)
	}
	*m = weightMap{}
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return err
		}
		value, err := d.Token()
		if err != nil {
			return err
		}
		name, _ := key.(string) // Token has refused anything else
		file, _ := value.(string)
		if err := m.add(name, file); err != nil {
			return err
		}
	}
	return nil
}

// add judges a file by its name alone, and so allows symbolic links to other folders, which a download cache is made of.
func (m *weightMap) add(name, file string) error {
	if file == "" {
		return fmt.Errorf("it gives no file's name for %.100q", name)
	}
	if !filepath.IsLocal(strings.ReplaceAll(file, `\`, "/")) || !filepath.IsLocal(file) {
		return fmt.Errorf("it puts %.100q in %.200q, which is outside its folder", name, file)
	}
	file = filepath.Clean(file)
	if earlier, repeats := (*m)[name]; repeats && earlier != file {
		return fmt.Errorf("%.100q is in two shards, %.200q and %.200q", name, earlier, file)
	}
	(*m)[name] = file
	return nil
}

// addShards adds the shards of the index at indexPath. As in transformers, a tensor that the index leaves out counts too.
func (a *Archive) addShards(indexPath string, shardOf weightMap) error {
	folder, _ := filepath.Split(indexPath) // filepath.Dir would take "link/.." for nothing
	for _, file := range slices.Compact(slices.Sorted(maps.Values(shardOf))) {
		s, start, err := openShard(folder + file)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("its shard %.200q is missing: download all the files that the index lists", file)
		}
		if err == nil {
			err = a.addShard(s, start)
		}
		if err != nil {
			return fmt.Errorf("its shard %.200q: %w", file, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(shardOf)) {
		if t := a.Tensors[name]; t == nil || t.shard.path != folder+shardOf[name] {
			return fmt.Errorf("it puts %.100q in the shard %.200q, which lacks it: the index and the shards may be of different versions", name, shardOf[name])
		}
	}
	return nil
}
