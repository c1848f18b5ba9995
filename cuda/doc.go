// Package cuda keeps tensors on an NVIDIA GPU, owned by the same scopes as host
// tensors.
//
// Build with -tags tidycuda to use a GPU. Without the tag the package is plain
// Go, and [Open] gives the host, so one program serves both.
//
// Give a Device to graph.On and graph.Move to train on it. For tensor code, package
// tensor's arithmetic, its unary operations, Sum and SoftMax run on the device in float32
// and float64, and so does [MatMul]. For anything else, [Download] the tensor or run a
// kernel of your own on its [Tensor.Pointer].
//
// docs/cuda.md says what has run on a real GPU, and what only on a test driver.
package cuda
