//go:build !linux && !darwin

package harness

func peakRSS() int64 { return 0 }
