package kernels

import "github.com/tensortidy/tensortidy/internal/nvidia/driver"

// This file mirrors source/params_layers.h.

// Ways is how many sorted runs one launch of Merge joins into one.
const Ways = 4

// Sort is the parameter of one pass of a merge sort of Count indices into so many Rows. It sorts entries of 64 bits, each with an
// index in its high half and that index's position in its low half. From holds sorted runs of the length Run, or if that is 1 the indices.
// An index that is out of range is a failure, and sorts as Rows.
type Sort struct {
	To, From    driver.Pointer
	Failure     Failure
	Count, Rows uint32
	IndexType   Type
	Run         Axis
}

// Spread is the parameter of a scatter, which adds rows of the shape (any, Picks, Inner) to a table of the shape (any, Rows, Inner).
// Sorted has the entries of a [Sort], of which each Chunk in turn form a chunk. Sums, in float64, has the shape (any, Chunks, Inner).
// A launch with no To writes there the sum of each chunk whose indices are all equal. Count is the number of threads.
type Spread struct {
	To, From, Sorted, Sums      driver.Pointer
	Count, Rows                 uint32
	Inner, Picks, Chunk, Chunks Axis
}

// Shift copies Count elements into or out of a cache. To moves on by ToStep for each position before At, and From by FromStep.
// If At is not from 0 to Room, it fails and copies nothing.
type Shift struct {
	To, From                      Operand
	At                            driver.Pointer
	Failure                       Failure
	Count, Room, ToStep, FromStep uint32
	Type                          Type
	Shape                         Shape
}

// Label is the parameter of an ir.Labels, which converts Count labels.
type Label struct {
	To, From, Classes driver.Pointer
	Failure           Failure
	Count, ClassCount uint32
	IndexType, _      Type
}

// Scores is the parameter of the kernels that work on a block of an attention's scores, in place.
//
// Block has Count dot products, in the dense shape (any, Heads, Queries, Keys). A score is Scale times one of those, plus Mask if there is one.
// The block is a part of an array of the shape (any, AllHeads, AllQueries, AllKeys), and begins at its position First and its query FirstQuery.
// Statistics and Means have the layout of that array's rows, and begin at the block's first. Greatest and Totals have only the block's rows.
// With a Key, a weight is multiplied by Factor if its 53 random bits are below Bound, and otherwise by 0.
type Scores struct {
	Block, Gradients, Mask, Key         driver.Pointer
	Greatest, Totals, Statistics, Means driver.Pointer
	Cache                               Cache
	Stream, First, Bound                uint64
	Scale, Factor                       float64
	Count, IsCausal, FirstQuery         uint32
	AllHeads, AllQueries, AllKeys       uint32
	MaskStrides                         [4]uint32
	Heads, Queries, Keys                Axis
	_                                   uint32
}

// Depthwise is the parameter of a depthwise convolution and of its gradients. Slide gives the window, the images' strides
// and the number of threads, and its addresses are not used. There are Each filters for a channel, and FilterCount in all.
// For the filters' gradient, Parts threads share the N terms of each element, and Filters gets a partial sum for each.
type Depthwise struct {
	Images, Filters, Results      driver.Pointer
	Slide                         Slide
	ResultStride, FilterStride, N uint32
	Each, FilterCount, Parts      Axis
}
