//go:build !amd64 || race || purego

package kernel

import "github.com/tensortidy/tensortidy/internal/ir"

// wide does nothing here. Race builds come here too, since the detector cannot
// see into assembly.
func wide[T Float](ir.Func, []T, *T, *T, bool, bool) int { return 0 }
