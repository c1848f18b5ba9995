package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

const (
	side    = 28
	pixels  = side * side
	classes = 10

	mostItems = 1_000_000 // in a file. A small gzip file could otherwise fill the memory.
)

// dataset holds images of one byte a pixel, and their labels.
type dataset struct{ images, labels []byte }

// source is a folder of IDX files, and what to call it in errors.
type source struct {
	fs.FS
	name string
}

// load reads the images and labels of one part, "train" or "t10k".
func (s source) load(part string) (d dataset, err error) {
	var imagesFile, labelsFile string
	if d.images, imagesFile, err = s.read(part+"-images-idx3-ubyte", side, side); err != nil {
		return d, err
	}
	if d.labels, labelsFile, err = s.read(part + "-labels-idx1-ubyte"); err != nil {
		return d, err
	}
	if n := len(d.images) / pixels; n != len(d.labels) {
		return d, fmt.Errorf("%s has %d images, but %s has %d labels", imagesFile, n, labelsFile, len(d.labels))
	}
	if i := slices.IndexFunc(d.labels, func(label byte) bool { return label >= classes }); i >= 0 {
		return d, fmt.Errorf("%s: label %d is %d, and there are only %d classes", labelsFile, i, d.labels[i], classes)
	}
	return d, nil
}

// read finds a file under any of the names that downloads and unpackers give it.
func (s source) read(base string, itemShape ...uint32) (data []byte, file string, err error) {
	dotted := strings.Replace(base, "-idx", ".idx", 1)
	for _, name := range []string{base, base + ".gz", dotted, dotted + ".gz", base + "/" + base, base + "/" + dotted} {
		file = filepath.Join(s.name, name)
		info, err := fs.Stat(s, name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
			continue
		}
		f, err := s.Open(name)
		if err == nil {
			data, err = parseIDX(f, itemShape)
			err = errors.Join(err, f.Close())
		}
		if err != nil {
			return nil, file, fmt.Errorf("%s: %w", file, err)
		}
		return data, file, nil
	}
	return nil, "", fmt.Errorf("%s is missing, with or without .gz", filepath.Join(s.name, base))
}

// parseIDX reads an array of bytes: two zeros, the type 8, the number of
// dimensions, each dimension as a big-endian uint32, and then the data.
func parseIDX(file io.Reader, itemShape []uint32) ([]byte, error) {
	buffered := bufio.NewReader(file)
	var r io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return nil, fmt.Errorf("truncated or damaged gzip header: %w", err)
		}
		r = unzipped
	}
	header := make([]uint32, 2+len(itemShape))
	if err := binary.Read(r, binary.BigEndian, header); err != nil {
		return nil, fmt.Errorf("truncated in its header: %w", err)
	}
	if want := 0x801 + uint32(len(itemShape)); header[0] != want {
		return nil, fmt.Errorf("not the IDX file that its name says: it begins with %#08x, not %#08x", header[0], want)
	}
	if !slices.Equal(header[2:], itemShape) {
		return nil, fmt.Errorf("its items have shape %v, not %v", header[2:], itemShape)
	}
	if header[1] > mostItems {
		return nil, fmt.Errorf("its header counts %d items, and the most is %d", header[1], mostItems)
	}
	size := int64(header[1])
	for _, n := range itemShape {
		size *= int64(n)
	}
	// A damaged header must not decide how much is allocated.
	data := bytes.NewBuffer(make([]byte, 0, min(size, 64<<20)+2*bytes.MinRead))
	switch n, err := data.ReadFrom(io.LimitReader(r, size+1)); {
	case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("damaged: %w", err)
	case n == size && err != nil:
		return nil, errors.New("truncated: it has all its data, but not gzip's checksum after that")
	case n < size:
		return nil, fmt.Errorf("truncated: it ends after %d of %d bytes of data", n, size)
	case n > size:
		return nil, fmt.Errorf("it has more data than the %d items that its header counts", header[1])
	case n == 0:
		return nil, errors.New("it holds no items")
	}
	return data.Bytes(), nil
}
