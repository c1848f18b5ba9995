package kernels

import (
	"math/bits"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// This file mirrors source/params.h.

// Kernel is a function in GraphPTX. One for float32 is followed by that for float64.
type Kernel int

// The kernels, by the type of their parameter.
const (
	MoveAny Kernel = iota // Move
	Gather                // Pick
	Chain
	Scatter32
	Scatter64
	Map32 // Pass
	Map64
	Fold32
	Fold64
	Product32 // Product
	Product64
	Draw32 // Draw
	Draw64
	Unfold32 // Slide
	Unfold64
	Refold32
	Refold64
	Pool32
	Pool64
	Unpool32
	Unpool64
)

// Names lists them in that order.
var Names = []string{
	"move", "gather", "chain", "scatter32", "scatter64", "map32", "map64", "fold32", "fold64", "product32", "product64",
	"draw32", "draw64", "unfold32", "unfold64", "refold32", "refold64", "pool32", "pool64", "unpool32", "unpool64",
}

// The sizes that the kernels are built for.
const (
	Threads = 256 // in a block
	Lanes   = 4   // the elements that a thread of Map or MoveAny takes
	Tile    = 64  // the side of a block's part of a product

	MostAxes     = 6
	MostOperands = 32
	MostNumbers  = 24
	MostSteps    = 192
	MostSlots    = 16
	MostElements = 1<<31 - 1
)

// Axis is a length, with what turns a division by it into a multiplication.
type Axis struct{ Size, Magic, Shift uint32 }

// AxisOf takes a length from 1 to MostElements. The quotient is exact for numbers up to that too.
func AxisOf(length int) Axis {
	size := uint64(length)
	shift := bits.Len64(size - 1)
	return Axis{uint32(size), uint32((1<<shift-size)<<32/size + 1), uint32(shift)}
}

// Shape has its innermost axis first, and at least one.
type Shape struct {
	Dims uint32
	Axes [MostAxes]Axis
}

// Operand is a view in that order of the axes.
type Operand struct {
	Address driver.Pointer
	Strides [MostAxes]uint32
}

// Failure has a kernel that finds bad data write Code to Status, if that is still zero.
type Failure struct {
	Status  driver.Pointer
	Code, _ uint32
}

// Op is what a Step does to the accumulator x, with the operand y.
type Op uint8

// The operations. Those from Add on are the functions of package ir.
const (
	Load   Op = iota // x = y
	Save             // x to the slot Index
	Store            // x to the operand
	FailIf           // x is not zero
	Add
	Sub
	Mul
	Div
	Min
	Max
	Lt
	Lte
	Gt
	Gte
	Eq
	Ne
	Where
	Neg
	Abs
	Sign
	Sqrt
	Exp
	Pow
	Ceil
	Floor
	Expm1
	Log
	Log2
	Log10
	Log1p
	Sin
	Cos
	Tanh
	Sigmoid
	Softplus
	Cbrt
)

// Place says where a Step's operand is.
type Place uint8

// The places. With the last three, Index is that of an Operand.
const (
	Nowhere Place = iota
	Number
	Slot
	Dense
	Same // every element is the first
	Strided
)

// The flags of a Step.
const (
	Swapped = 1 << iota // x and y change places first
	Truths              // the operand holds Bools
)

// Step is one instruction of a Pass.
type Step struct {
	Op           Op
	Place        Place
	Index, Flags uint8
}

// The values of Pass.Fold.
const (
	Sum = iota
	SumFromZero
	Greatest
	Smallest
)

// Pass is an expression over Count elements.
//
// A fold has Count threads instead, Parts for each output, and its shape has the N folded
// elements innermost. With PartsLast, neighbouring threads take the parts of one output, and
// otherwise one part of neighbouring outputs. Split is the number of such neighbours.
type Pass struct {
	Count, Length, Fold, N, PartsLast uint32
	Split                             Axis
	Parts                             uint32
	Shape                             Shape
	Failure                           Failure
	Operands                          [MostOperands]Operand
	Numbers                           [MostNumbers]float64
	Steps                             [MostSteps]Step
}

// Type is that of an element. Only those from Float32 on are converted.
type Type uint32

// The types.
const (
	Nothing Type = iota // it reads as zero
	Bytes1
	Bytes2
	Bytes4
	Bytes8
	Float32
	Float64
	Int32
	Int64
	Truth
)

// OutOfRange is what a conversion to an integer gives for the floats that it cannot hold.
type OutOfRange struct{ NaN, High, Low int64 }

// Move copies or converts Count elements.
type Move struct {
	To, From         Operand
	OutOfRange       OutOfRange
	Count            uint32
	ToType, FromType Type
	Shape            Shape
}

// Pick relates an array of the shape (any, Rows, Inner) to one of (any, Picks, Inner). Count is of To's elements.
type Pick struct {
	To, From, Indices, Links driver.Pointer
	Failure                  Failure
	Count                    uint32
	Type, IndexType          Type
	Inner, Picks, Rows       Axis
}

// Slide is a window on images. Only Unfold and Refold read the images' strides. Count is of To's elements.
type Slide struct {
	To, From, Winners                         driver.Pointer
	Count, IsMean, ImageStride, ChannelStride uint32
	Dilation, Pad                             [2]uint32
	Channels                                  Axis
	Plane, Size, Stride, Places               [2]Axis
}

// Product has Down by Across tiles in each matrix, and Parts shares of K.
type Product struct {
	To, A, B              driver.Pointer
	Batch, M, N, K, Share uint32
	AStrides, BStrides    [3]uint32
	Down, Across, Parts   Axis
}

// Draw is an ir.Random. For a binomial, A and B are the trials and the odds.
type Draw struct {
	To, Key                  driver.Pointer
	Stream                   uint64
	A, B, Mode, ChanceOfMode float64
	Count, Distribution      uint32
}
