//go:build !amd64 || amd64.v3

package kernel

// MayFuse is whether the compiler may turn x + a*b into one instruction, which rounds once.
const MayFuse = true
