//go:build !purego

package simd

//go:noescape
func depthwise1(s *strip)

//go:noescape
func depthwise2(s *strip)
