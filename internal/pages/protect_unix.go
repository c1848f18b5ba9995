//go:build linux || darwin

package pages

import "syscall"

// Protect makes every access to b, which came from New, fault.
func Protect(b []byte) error { return syscall.Mprotect(b, syscall.PROT_NONE) }

// Unprotect undoes Protect.
func Unprotect(b []byte) error { return syscall.Mprotect(b, syscall.PROT_READ|syscall.PROT_WRITE) }
