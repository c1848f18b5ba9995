package graph

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/move"
)

// Device is a *cuda.Device: a GPU, or the host.
type Device interface {
	offload.Device
	Name() string
}

func gpuOf(d Device) (offload.GPU, error) {
	gpu, err := offload.GPUOf(d)
	if err != nil {
		return nil, fmt.Errorf("graph: %w", err)
	}
	return gpu, nil
}

// Move rebinds the variables' values and gradients on d, where they belong to no scope. A solver's
// state follows at its next [Step]. Scalars stay on the host. After an error nothing has moved.
//
// Move binds a copy, so the original tensor is out of date, and a run or a step fails on it or on another tensor over its memory.
// Nodes that shared the original share the copy once each has been moved, in one call or several. An original on a GPU is freed.
func Move(d Device, vars ...*G.Node) error {
	gpu, err := gpuOf(d)
	if err != nil {
		return err
	}
	if err := move.Variables(gpu, vars); err != nil {
		return fmt.Errorf("graph: Move to %s: %w", d.Name(), err)
	}
	return nil
}
