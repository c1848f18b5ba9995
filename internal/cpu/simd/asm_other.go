//go:build !amd64 || purego

package simd

import "unsafe"

// Best is the best instruction set that the build has, so nothing calls the functions below.
const Best = None

const noAssembly = "simd: this build has no assembly"

func lanes(_ uintptr, _, _, _ unsafe.Pointer, _ int) int           { panic(noAssembly) }
func transpose32(_, _ unsafe.Pointer, _, _ uintptr, _ int, _ bool) { panic(noAssembly) }
func transpose64(_, _ unsafe.Pointer, _, _ uintptr, _ int, _ bool) { panic(noAssembly) }
func tiles(uintptr, *Tile)                                         { panic(noAssembly) }

func addColumns(_ *float32, _, _ *float64, _ *float32, _ uintptr, _, _ int) { panic(noAssembly) }

func widenFloat16(*float32, *uint16, int)               { panic(noAssembly) }
func widenBFloat16(*float32, *uint16, int)              { panic(noAssembly) }
func overRows(_ uintptr, _, _ unsafe.Pointer, _, _ int) { panic(noAssembly) }
