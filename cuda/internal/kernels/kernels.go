// Package kernels holds the device code.
package kernels

import _ "embed"

//go:generate bash build.sh

// PTX is kernels.cu, compiled for any GPU from Maxwell on.
//
//go:embed kernels.ptx
var PTX string
