package pages

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Protect makes every access to b, which came from New, fault.
func Protect(b []byte) error {
	if err := protect(b, windows.PAGE_NOACCESS); err != nil {
		return errors.Join(err, Unprotect(b))
	}
	return nil
}

// Unprotect undoes Protect.
func Unprotect(b []byte) error { return protect(b, windows.PAGE_READWRITE) }

// protect goes a region at a time. Go's heap is made of many reservations, and
// VirtualProtect refuses a range that lies in two.
func protect(b []byte, mode uint32) error {
	at := uintptr(unsafe.Pointer(&b[0]))
	for end := at + uintptr(len(b)); at < end; {
		var region windows.MemoryBasicInformation
		if err := windows.VirtualQuery(at, &region, unsafe.Sizeof(region)); err != nil {
			return err
		}
		next := min(region.BaseAddress+region.RegionSize, end)
		var old uint32
		if err := windows.VirtualProtect(at, next-at, mode, &old); err != nil {
			return err
		}
		at = next
	}
	return nil
}
