//go:build !linux && !darwin && !windows

package pages

import "errors"

// Protect fails: there is no page protection for this system.
func Protect([]byte) error { return errors.ErrUnsupported }

// Unprotect fails, as Protect does.
func Unprotect([]byte) error { return errors.ErrUnsupported }
