// Package kernels holds the device code, and the Go form of its parameters.
package kernels

import _ "embed"

//go:generate bash build.sh

// PTX is source/kernels.cu, compiled for any GPU from Maxwell on. Opening a device loads it.
//
//go:embed kernels.ptx
var PTX string

// GraphPTX is source/graph.cu. It takes the driver longer to compile, so it is loaded at its first use.
//
//go:embed graph.ptx
var GraphPTX string
