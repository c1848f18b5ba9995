//go:build !purego

package simd

//go:noescape
func indexedTiles(entry int, arguments *IndexedTile)

//go:noescape
func sample(entry int, arguments *Sampling)
