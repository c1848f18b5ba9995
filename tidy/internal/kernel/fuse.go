//go:build !amd64 || amd64.v3

package kernel

// MayFuse is whether the compiler may turn x + a*b into one instruction, which
// rounds once. It then does so in some of stock's loops and not in others, so
// MulAdd and SoftMaxB cannot match stock and must not be used.
const MayFuse = true
