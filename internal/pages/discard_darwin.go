package pages

import "golang.org/x/sys/unix"

func discard(b []byte) error { return unix.Madvise(b, unix.MADV_FREE) }
