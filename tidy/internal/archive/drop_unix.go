//go:build unix

package archive

import "golang.org/x/sys/unix"

// dropPages takes pages of a mapped file out of the process's resident memory. The next read brings them back.
func dropPages(pages []byte) {
	_ = unix.Madvise(pages, unix.MADV_DONTNEED) // if it fails, they only stay resident
}
