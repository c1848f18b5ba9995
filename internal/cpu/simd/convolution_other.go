//go:build !amd64 || purego

package simd

func indexedTiles(int, *IndexedTile) { panic(noAssembly) }
func sample(int, *Sampling)          { panic(noAssembly) }
