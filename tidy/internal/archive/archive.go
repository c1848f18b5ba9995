// Package archive opens weights as they are published: a safetensors file, an index with its shards, or a folder that holds either.
// It reads only the headers. A tensor's bytes can then be streamed, or used in place through a read-only mapping.
//
// All methods are safe across goroutines. Errors leave out the path that Open was given, which the caller adds,
// but one that comes later, from reading or mapping a file, names that file.
package archive

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"

	"github.com/tensortidy/tensortidy/internal/safetensors"
)

// Archive is the tensors of one or more open safetensors files, its shards.
type Archive struct {
	Metadata map[string]string // of several shards, the entries that all of them share
	Tensors  map[string]*Tensor

	shards []*shard
}

// Open opens a safetensors file, an index of shards, or a folder such as transformers' save_pretrained writes.
// The error wraps fs.ErrNotExist only if there is nothing at path, so that a missing shard is not taken for a run that has yet to start.
func Open(path string) (*Archive, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	a := &Archive{Tensors: map[string]*Tensor{}}
	if info.IsDir() {
		err = a.addFolder(path)
	} else {
		err = a.addFile(path)
	}
	if err != nil {
		_ = a.Close() // nothing was written or mapped
		return nil, err
	}
	return a, nil
}

// addFile adds a safetensors file or an index, which it tells apart by their contents.
func (a *Archive) addFile(path string) error {
	s, start, err := openShard(path)
	if err != nil {
		return err
	}
	if !isJSON(start) {
		return a.addShard(s, start)
	}
	defer func() { _ = s.close() }() // it is only read
	shardOf, err := readIndex(s.file, s.size)
	if err != nil {
		return err
	}
	return a.addShards(path, shardOf)
}

// addShard takes ownership of s, and lists its tensors. start is its first bytes.
func (a *Archive) addShard(s *shard, start []byte) error {
	a.shards = append(a.shards, s)
	if err := checkFormat(start); err != nil {
		return err
	}
	h, err := safetensors.Read(s.file, s.size)
	if err != nil {
		return err
	}
	if len(a.shards) == 1 {
		a.Metadata = h.Metadata
	}
	maps.DeleteFunc(a.Metadata, func(key, value string) bool { return h.Metadata[key] != value })
	var repeated *Tensor // the first by name, so that the error is always the same
	for name, t := range h.Tensors {
		if earlier := a.Tensors[name]; earlier == nil {
			a.Tensors[name] = &Tensor{Tensor: t, Name: name, shard: s, start: h.Start + t.Offsets[0]}
		} else if repeated == nil || name < repeated.Name {
			repeated = earlier
		}
	}
	if repeated != nil {
		return fmt.Errorf("%.100q is in two shards, this one and %q", repeated.Name, repeated.shard.path)
	}
	return nil
}

// Close unmaps and closes the files. Nothing may still use a result of [Tensor.Map]. Closing twice is harmless.
func (a *Archive) Close() error {
	var errs []error
	for _, s := range a.shards {
		errs = append(errs, s.close())
	}
	return errors.Join(errs...)
}

// Check returns an error if a mapped file has changed its size or its time of modification. Reading a mapping past its file's end is a fault,
// or gives zeros in the last page, so call it before and after using one. It costs one fstat for each mapped shard.
func (a *Archive) Check() error {
	for _, s := range a.shards {
		if err := s.check(); err != nil {
			return err
		}
	}
	return nil
}

// Detach lets the file at path be replaced. Only Windows refuses to replace an open file, so elsewhere it does nothing.
// If path is one of the shards, it reads that into memory and closes it. Nothing may still use an earlier result of [Tensor.Map].
func (a *Archive) Detach(path string) error {
	if runtime.GOOS != "windows" {
		return nil
	}
	return a.detach(path)
}

func (a *Archive) detach(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return nil //nolint:nilerr // then it is no shard, and whoever writes it gets any error that matters
	}
	for _, s := range a.shards {
		if err := s.detachIfSame(info); err != nil {
			return err
		}
	}
	return nil
}
