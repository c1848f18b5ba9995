package driver

// Kernel is the name of a function in cuda/internal/kernels/source/kernels.cu.
type Kernel string

// The kernels.
const (
	Map32 Kernel = "tidy_map32"
	Map64 Kernel = "tidy_map64"
	Fill  Kernel = "tidy_fill"
)

// Args are the parameters of every Kernel, in order. Each takes 8 bytes.
//
// A map sets Count elements at Dst to A Op B. If A or B is zero, the number whose bits are in Scalar is used in its place.
// Fill sets Count elements at Dst to those bits, and takes the size of an element, in bytes, from Op.
type Args struct {
	Op        Op
	Count     uint64
	Dst, A, B Pointer
	Scalar    uint64
}

// Op is an operation of a map kernel. The values are those in kernels.cu.
type Op uint64

// The operations.
const (
	Add Op = iota
	Sub
	Mul
	Div
	Neg
	Exp
	Tanh
	Sqrt
)
