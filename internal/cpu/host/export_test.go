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

// JoinedKernels returns the kernels of e that run the next step as their epilogue.
func JoinedKernels(e backend.Executable) (joined []backend.Kernel) {
	for _, k := range e.(*executable).kernels {
		if _, ok := k.(*joinedKernel); ok {
			joined = append(joined, k)
		}
	}
	return joined
}

// EpilogueOf returns the kernel of a Map as an epilogue.
func EpilogueOf(k backend.Kernel, memory []backend.Memory) kernel.Epilogue {
	return &epilogue{k.(finisher), memory}
}

// DropChains makes the kernel of a Map or a Reduce run one loop for each term.
func DropChains(k backend.Kernel) { k.(interface{ dropChains() }).dropChains() }

func (v *evaluator[T]) dropChains() { v.chains = nil }
