//go:build amd64 && !amd64.v3

package kernel

// MayFuse is false, since this target has no fused multiply-add.
const MayFuse = false
