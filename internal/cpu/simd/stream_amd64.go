//go:build !purego

package simd

import "unsafe"

//go:noescape
func streamRowsOf(entry uintptr, s *stream)

//go:noescape
func copyPanels(dst, src unsafe.Pointer, srcRow, panelRow uintptr, rows, panels int)
