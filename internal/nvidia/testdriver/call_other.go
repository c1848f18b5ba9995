//go:build !tidycuda || !linux

package testdriver

func call(string, int) int { return -1 }

func callWithText(string, string) {}
