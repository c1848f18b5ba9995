//go:build !linux && !darwin

package pages

func discard([]byte) error { return nil }
