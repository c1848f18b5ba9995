package ir

import "slices"

// Op says what an instruction does. It is one of this file's types.
//
// The views of Map, Reduce, Copy, AddParts and Check may have any strides. The others take
// dense views, unless they say otherwise. Floats in one instruction have one type.
type Op interface{ isOp() }

// Map writes Results[i] of its expression to Out[i], element by element. All its
// views have one shape. An output may be the very view that an input is.
//
// As long as one view is of floats, others may be of Bools. Such an input is 1 or 0,
// here and in a Reduce, and such an output says whether its result is not zero.
type Map struct{ Expr }

// Fold is how Reduce joins elements. They differ in their start and their ties
// because stock's loops do, which shows in the sign of a zero and in NaNs.
type Fold uint8

// The folds.
const (
	Sum         Fold = iota // starts from the first element
	SumFromZero             // starts from zero
	MaxFirst                // keeps what it has unless the element is greater
	MaxLast                 // takes the element unless what it has is greater
	MinFirst                // likewise
	MinLast
)

// Folds are how stock reduces the first axis, one in the middle, and the last or all at once.
type Folds struct{ First, Middle, Last Fold }

// Stock's reductions.
var (
	Sums   = Folds{Sum, Sum, SumFromZero}
	Maxima = Folds{MaxFirst, MaxLast, MaxLast}
	Minima = Folds{MinFirst, MinLast, MinLast}
)

// Along returns the fold for one of so many axes.
func (f Folds) Along(axis, axes int) Fold {
	switch axis {
	case 0:
		return f.First
	case axes - 1:
		return f.Last
	}
	return f.Middle
}

// Promise says how near a float32 sum comes to the truth, which matters once it has thousands of terms.
// A GPU adds in a tree, which is accurate whatever the promise.
type Promise uint8

// The promises.
const (
	Checked  Promise = iota // as InOrder while that is within 1e-4 of the sum of the terms' sizes, and otherwise accurate
	InOrder                 // it adds one term after another, as stock does, however far that drifts
	Accurate                // it need not have stock's bits
)

// Reduce folds the result of its expression along the axes on which Out[0] has
// length 1, taking the elements in row-major order. Out[0] is dense, and has as
// many axes as the inputs.
type Reduce struct {
	Expr
	Fold    Fold
	Promise Promise // of a sum
}

// Copy copies each In[i] to Out[i]. They have one type, which may be any but Boxed.
type Copy struct{}

// AddParts adds each In[i] to Out[i], in order. Those are parts of one Zeroed value of floats, and may overlap one another.
type AddParts struct{}

// Convert copies In[0] to Out[0] as Go converts numbers. The first is a float or
// an integer. The second is either, or a Bool that says whether the number is not zero.
type Convert struct{}

// Routine is the BLAS routine whose order of addition a Product follows.
type Routine uint8

// The routines.
const (
	Gemm  Routine = iota
	Gemv          // n is 1
	Inner         // m and n are 1
)

// Product multiplies matrices. In[0] has the shape (batch, m, k), In[1] has
// (batch, k, n) and Out[0] has (batch, m, n).
//
// TransA and TransB say that BLAS is to see that operand as transposed. Its rows
// as BLAS sees them are dense, and do not overlap.
type Product struct {
	Routine        Routine
	TransA, TransB bool
	NoMinusZero    bool // the back end promises that no element is -0, as a library need not
}

// Window is a rectangle that slides over images of the shape (batch, channels,
// height, width). Each pair is for the height and then the width.
type Window struct {
	Size, Stride, Dilation [2]int
	Pad                    [2]int // before the first row and column
	Places                 [2]int // how many positions it takes
}

// Unfold writes what the window covers, with zeros for padding, in the shape
// (batch, places down, places across, channels * window size).
type Unfold struct{ Window }

// Refold is the gradient of Unfold: it adds each element to the place it came from.
type Refold struct{ Window }

// Convolve is a Product with the columns that Unfold would write, or a Product and the
// Refold of it, without ever storing those. A back end need not have it.
//
// It relates images, whose planes are dense, filters of the shape (1, filters,
// channels * window size), and results of the shape (1, filters, batch * places). Out[0] is
// one of the three, and In the others in that order.
type Convolve struct {
	Window
	To          Convolved
	NoMinusZero bool // as for a Product
}

// Convolved is what a Convolve writes.
type Convolved uint8

// The three, in the order of the operands.
const (
	ToImages  Convolved = iota // their gradient
	ToFilters                  // their gradient
	ToResults                  // with dense rows, from filters with dense rows, in the order of a Product with TransB
)

// Operands returns the views of the instruction in.
func (c Convolve) Operands(in *Instr) (images, filters, results *View) {
	all := slices.Insert([]*View{&in.In[0], &in.In[1]}, int(c.To), &in.Out[0])
	return all[0], all[1], all[2]
}

// MaxPool writes the greatest element under the window. Out[1], if there is one,
// gets that element's Int32 position in its plane, or -1 if the window covers only padding.
type MaxPool struct{ Window }

// Unpool is the gradient of MaxPool: it adds In[0] to the positions In[1] of each plane.
type Unpool struct{ Window }

// MeanPool writes the sum under the window over the window's size.
type MeanPool struct{ Window }

// MeanUnpool is the gradient of MeanPool.
type MeanUnpool struct{ Window }

// Gather picks from the middle axis of In[0], which has three, the positions that
// the integers In[1] list. In[0] may be of any type but Boxed. A position out of range is an error.
type Gather struct{}

// Scatter is the gradient of Gather: it adds In[0] to the positions In[1] of the middle axis.
type Scatter struct{}

// SoftMax works along the middle of three axes. With Gradient, In[0] is the
// softmax's result and In[1] the gradient of that.
type SoftMax struct {
	Log, Gradient bool
	// Rows says that the axis is the last one of the user's tensor, on which stock
	// shifts by the first element of the whole tensor if that is the greatest.
	Rows bool
}

// Moments writes the mean and the variance of each row of the matrix In[0].
type Moments struct{}

// Distribution is a family of random numbers.
type Distribution uint8

// The distributions, and what A and B are for each.
const (
	Uniform  Distribution = iota // the least value, and the bound above
	Normal                       // the mean and the standard deviation
	Binomial                     // the trials, and the chance of each
)

// Random fills Out[0]. Each element depends only on its position, on Stream and
// on the one Int64 of In[0], so repeating the instruction repeats the numbers.
type Random struct {
	Distribution Distribution
	A, B         float64
	Stream       uint64
}

// Check fails if the floats of In[0] hold what it looks for. It has no output.
type Check struct{ NaN, Inf bool }

// Call is work that the program's maker does itself. Calls that are not Pure run once, in the order in which they stand.
type Call struct {
	Index int
	Pure  bool
}

func (Map) isOp()        {}
func (Reduce) isOp()     {}
func (Copy) isOp()       {}
func (AddParts) isOp()   {}
func (Convert) isOp()    {}
func (Product) isOp()    {}
func (Unfold) isOp()     {}
func (Refold) isOp()     {}
func (Convolve) isOp()   {}
func (MaxPool) isOp()    {}
func (Unpool) isOp()     {}
func (MeanPool) isOp()   {}
func (MeanUnpool) isOp() {}
func (Gather) isOp()     {}
func (Scatter) isOp()    {}
func (SoftMax) isOp()    {}
func (Moments) isOp()    {}
func (Random) isOp()     {}
func (Check) isOp()      {}
func (Call) isOp()       {}
