// Package cuda keeps tensors on an NVIDIA GPU, owned by the same scopes as host
// tensors.
//
// Build with -tags tidycuda to use a GPU. Without the tag the package is plain
// Go, and [Open] gives the host, so one program serves both.
//
// tensor.Add, Sub, Mul, Div, Neg, Exp, Tanh and Sqrt run on the device, in
// float32 and float64. Exp and Tanh may differ from the host's in the last bits;
// the others give the same bits. For anything else, [Download] the tensor or run
// a kernel of your own on its [Tensor.Pointer].
//
// This package has been run against a test driver, and not yet on a real GPU.
package cuda
