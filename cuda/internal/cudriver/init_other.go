//go:build tidycuda && !linux

package cudriver

// initError is nil, since package cu has ended the process if cuInit failed.
func initError() error { return nil }
