//go:build !linux

package self

// Emulator returns "": only on Linux does an emulator have to be named to start a child.
func Emulator() string { return "" }
