package checkpoint

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/tensortidy/tensortidy/tidy/internal/archive"
)

// This file replaces a file atomically, so that a crash leaves either the old one or the new one whole.

// replaceFile writes a new file beside the old, and renames it once it is on the disk.
func replaceFile(path string, write func(io.Writer) error) (err error) {
	old, err := checkReplaceable(path)
	if err != nil {
		return err
	}
	if path, err = followLinks(path); err != nil {
		return err
	}
	folder, name := filepath.Split(path)
	f, err := os.OpenFile(folder+partialName(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(f.Name())
		}
	}()
	if old != nil {
		_ = f.Chmod(old.Mode().Perm()) // not every file system has modes
	}
	w := bufio.NewWriter(f)
	if err = write(w); err == nil {
		err = errors.Join(w.Flush(), f.Sync())
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err = os.Rename(f.Name(), path); err != nil {
		return err
	}
	if d, err := os.Open(folder + "."); err == nil { // sync the folder where the system allows it, so that the rename survives a loss of power
		_, _ = d.Sync(), d.Close()
	}
	return nil
}

// checkReplaceable returns the file at path, or nil if there is none. A rename needs only the
// folder's permission, so the file's own is checked here. A read-only mode is respected even for root.
func checkReplaceable(path string) (fs.FileInfo, error) {
	old, err := os.Stat(path)
	switch {
	case path == "":
		return nil, errors.New("the path is empty")
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !old.Mode().IsRegular():
		return nil, archive.ErrNotPlain
	case old.Mode().Perm()&0o222 == 0:
		return nil, fmt.Errorf("%w: it is read-only: make it writable, or choose another name", fs.ErrPermission)
	}
	if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_ = f.Close() // nothing was written
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return old, nil
}

// followLinks returns the name that a chain of symbolic links ends at. Unlike filepath.EvalSymlinks, it needs no file to be there.
func followLinks(path string) (string, error) {
	const mostLinks = 255
	for range mostLinks {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().Type() != fs.ModeSymlink {
			return path, nil
		}
		target, err := os.Readlink(path)
		if err != nil {
			return "", err
		}
		folder, _ := filepath.Split(path)
		if folder, err = filepath.EvalSymlinks(folder + "."); err != nil {
			return "", err
		}
		switch {
		case filepath.IsAbs(target):
			path = target
		case strings.HasPrefix(target, string(filepath.Separator)): // on Windows, from the root of the link's drive
			path = filepath.VolumeName(folder) + target
		default: // filepath.Join would take "link/.." for nothing
			path = folder + string(filepath.Separator) + target
		}
	}
	return "", errors.New("too many symbolic links")
}

// partialName names the file that is being written. It cuts a long name, to stay within the file system's limit.
func partialName(name string) string {
	const mostBytes = 100
	if len(name) > mostBytes {
		name = strings.ToValidUTF8(name[:mostBytes], "")
	}
	return fmt.Sprintf("%s.%08x.partial", name, rand.Uint32())
}
