package host

import (
	"testing"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// JoinAllSizes lets even the smallest results have epilogues, until the test ends.
func JoinAllSizes(t *testing.T) {
	before := leastJoined
	t.Cleanup(func() { leastJoined = before })
	leastJoined = 0
}

// JoinedSteps returns how many steps of e run the next one as their epilogue.
func JoinedSteps(e backend.Executable) (count int) {
	for _, k := range e.(*executable).kernels {
		if _, ok := k.(*joinedKernel); ok {
			count++
		}
	}
	return count
}

// EpilogueOf returns the kernel of a Map as an epilogue.
func EpilogueOf(k backend.Kernel, memory []backend.Memory) kernel.Epilogue {
	return &epilogue{k.(finisher), memory}
}
