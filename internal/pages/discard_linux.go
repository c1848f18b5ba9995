package pages

import "syscall"

func discard(b []byte) error { return syscall.Madvise(b, syscall.MADV_DONTNEED) }
