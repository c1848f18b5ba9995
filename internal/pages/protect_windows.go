package pages

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Protect makes every access to b, which came from New, fault.
func Protect(b []byte) error { return protect(b, windows.PAGE_NOACCESS) }

// Unprotect undoes Protect.
func Unprotect(b []byte) error { return protect(b, windows.PAGE_READWRITE) }

func protect(b []byte, mode uint32) error {
	var old uint32
	return windows.VirtualProtect(uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), mode, &old)
}
