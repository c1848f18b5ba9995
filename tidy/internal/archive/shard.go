package archive

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/edsrzf/mmap-go"
)

// ErrNotPlain is the error for a pipe, a device or a folder where a file is needed.
var ErrNotPlain = errors.New("it is not a plain file")

// shard is one safetensors file. It is in one of four states:
//
//	open      file is set
//	mapped    file is set, and data is its mapping; bytes moves an open shard here
//	detached  data is a copy on the heap, and the file is closed; detachIfSame moves either of those here
//	closed    neither is set
type shard struct {
	path     string
	size     int64     // when it was opened
	modified time.Time // then too

	mu   sync.RWMutex // held for reading during each use of file or data, and for writing to change the state
	file *os.File
	data []byte
}

// openShard opens a plain file, and also returns its first bytes, which tell its format.
func openShard(path string) (_ *shard, start []byte, err error) {
	info, err := os.Stat(path) // before Open, which would wait on a named pipe
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, ErrNotPlain
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	if info, err = f.Stat(); err == nil { // it may have been replaced since
		start, err = io.ReadAll(io.NewSectionReader(f, 0, startBytes))
	}
	if err != nil {
		_ = f.Close() // it was only read
		return nil, nil, err
	}
	return &shard{path: path, size: info.Size(), modified: info.ModTime(), file: f}, start, nil
}

func (s *shard) isMapped() bool { return s.file != nil && s.data != nil }

func (s *shard) errClosed() error { return &fs.PathError{Op: "read", Path: s.path, Err: fs.ErrClosed} }

func (s *shard) errCutShort() error {
	return fmt.Errorf("%q was cut short while it was open, from %d bytes: to replace a file that is in use, rename a new one over it", s.path, s.size)
}

// ReadAt reads bytes that the file had when it was opened. It never uses the mapping, so a file that has shrunk is no fault.
func (s *shard) ReadAt(p []byte, offset int64) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case s.file != nil:
		return s.readFileAt(p, offset)
	case s.data != nil:
		return bytes.NewReader(s.data).ReadAt(p, offset)
	}
	return 0, s.errClosed()
}

func (s *shard) readFileAt(p []byte, offset int64) (int, error) {
	n, err := s.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return n, s.errCutShort()
	}
	if err == nil {
		if err = s.checkUnchanged(); err != nil {
			return 0, err // with a full count, io.ReadFull would drop the error
		}
	}
	return n, err
}

// bytes returns the whole file, which it maps on the first call.
func (s *shard) bytes() ([]byte, error) {
	s.mu.RLock()
	data := s.data
	s.mu.RUnlock()
	if data != nil {
		return data, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.data != nil:
		return s.data, nil
	case s.file == nil:
		return nil, s.errClosed()
	case s.size > math.MaxInt:
		return nil, fmt.Errorf("%q has %d bytes, which are too many to map on this machine", s.path, s.size)
	}
	if err := s.checkUnchanged(); err != nil {
		return nil, err
	}
	data, err := mmap.MapRegion(s.file, int(s.size), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %q: %w", s.path, err)
	}
	s.data = data
	return data, nil
}

func (s *shard) check() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.isMapped() {
		return nil
	}
	return s.checkUnchanged()
}

func (s *shard) checkUnchanged() error {
	switch info, err := s.file.Stat(); {
	case err != nil:
		return err
	case info.Size() < s.size:
		return s.errCutShort()
	case info.Size() > s.size || !info.ModTime().Equal(s.modified):
		return fmt.Errorf("%q was written over while it was open: to replace a file that is in use, rename a new one over it", s.path)
	}
	return nil
}

// release drops the whole pages between two offsets from the process's resident memory.
// The lock matters: once the shard is unmapped its addresses may hold other data, which this would erase.
func (s *shard) release(from, to int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	page := int64(os.Getpagesize())
	from = (from + page - 1) / page * page
	to = to / page * page
	if s.isMapped() && from < to {
		dropPages(s.data[from:to])
	}
}

// detachIfSame copies the shard to the heap and closes its file, if that is the given one.
func (s *shard) detachIfSame(other fs.FileInfo) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return nil
	}
	if info, err := s.file.Stat(); err != nil || !os.SameFile(info, other) {
		return err
	}
	const alignment = 64 // a cache line, so that every kernel takes the path that it takes for the mapping
	if s.size > math.MaxInt-alignment {
		return fmt.Errorf("%q has %d bytes, which are too many to hold on this machine", s.path, s.size)
	}
	data := make([]byte, s.size+alignment)
	data = data[-reflect.ValueOf(data).Pointer()%alignment:][:s.size]
	if _, err := s.readFileAt(data, 0); err != nil {
		return err
	}
	err := s.closeLocked()
	s.data = data
	return err
}

func (s *shard) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closeLocked()
}

func (s *shard) closeLocked() (err error) {
	if s.isMapped() {
		mapping := mmap.MMap(s.data)
		err = mapping.Unmap()
	}
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	s.file, s.data = nil, nil
	return err
}
