package ir

// Op is an instruction's operation, with its parameters. It is one of the types of this file or of op_layers.go,
// and its other properties are in [Kind.Info].
type Op interface{ Kind() Kind }

// Map writes Results[i] of its expression to Out[i], element by element. All its
// views have one shape. An output may be the very view that an input is.
//
// An input that is stored as Bools reads as 1 or 0, here and in a Reduce. An output that is stored so says whether its result is not zero.
type Map struct{ Expr }

// Fold is how Reduce combines elements. The variants differ in their initial value and in how they break
// ties because Gorgonia's loops do, which shows in the sign of a zero and in NaNs.
type Fold uint8

// The folds.
const (
	Sum         Fold = iota // starts from the first element
	SumFromZero             // starts from zero
	MaxFirst                // keeps what it has unless the element is greater
	MaxLast                 // takes the element unless what it has is greater
	MinFirst                // keeps what it has unless the element is less
	MinLast                 // takes the element unless what it has is less

	// NumFolds is how many there are.
	NumFolds
)

// IsSum reports whether f adds.
func (f Fold) IsSum() bool { return f == Sum || f == SumFromZero }

// Folds are the folds with which Gorgonia reduces the first axis, one in the middle, and the last or all at once.
type Folds struct{ First, Middle, Last Fold }

// Gorgonia's reductions.
var (
	Sums   = Folds{Sum, Sum, SumFromZero}
	Maxima = Folds{MaxFirst, MaxLast, MaxLast}
	Minima = Folds{MinFirst, MinLast, MinLast}
)

// Along returns the fold for the given axis of an array that has so many axes.
func (f Folds) Along(axis, axes int) Fold {
	switch axis {
	case 0:
		return f.First
	case axes - 1:
		return f.Last
	}
	return f.Middle
}

// Accuracy says how close a float32 sum must come to the exact one, which matters once it has thousands of terms.
// A GPU adds in a tree, which is accurate whatever is asked.
type Accuracy uint8

// The accuracies.
const (
	Checked  Accuracy = iota // as InOrder while that is within 1e-4 of the sum of the terms' magnitudes, and otherwise as Accurate
	InOrder                  // one term after another, as Gorgonia adds, however far that drifts
	Accurate                 // close to the exact sum, in any order
)

// Reduce folds the result of its expression along the axes on which Out[0] has
// length 1, taking the elements in row-major order. Out[0] is dense, and has as
// many axes as the inputs.
type Reduce struct {
	Expr
	Fold     Fold
	Accuracy Accuracy // of a sum
}

// Copy copies each In[i] to Out[i]. They have one type, which may be any but Boxed.
type Copy struct{}

// AddParts adds each In[i] to Out[i], in order. The outputs are parts of one Zeroed value of floats, and may overlap one another.
type AddParts struct{}

// Convert copies In[0] to Out[0] as Go converts numbers. The input is of floats or
// integers. The output is of either, or of Bools that say whether each number is not zero.
// It also widens a narrow input to floats.
type Convert struct{}

// Routine is the BLAS routine whose order of addition a Product follows.
type Routine uint8

// The routines.
const (
	Gemm  Routine = iota
	Gemv          // n is 1
	Inner         // m and n are 1
)

// Product multiplies batches of matrices. In[0] has the shape (batch, m, k), In[1] has
// (batch, k, n) and Out[0], which is dense, has (batch, m, n).
//
// TransA and TransB say that BLAS is to take that operand as transposed. The rows
// that BLAS then sees are dense, and do not overlap. If a back end has OwnsProducts, an
// operand may be flipped instead: its columns are dense, and the result has the bits that a dense copy of it would give.
type Product struct {
	Routine        Routine
	TransA, TransB bool
	NoMinusZero    bool // no element of the result is -0: see Capabilities
	Accumulate     bool // a Gemm adds to Out[0], which is external
}

// TakesDots reports whether p is a Gemm of which B alone is transposed. Gonum computes that by dot products,
// and any other Gemm by adding up the rows of B.
func (p Product) TakesDots() bool { return p.Routine == Gemm && p.TransB && !p.TransA }

// Window is a rectangle that slides over images of the shape (batch, channels,
// height, width). Each pair is for the height and then the width.
type Window struct {
	Size, Stride, Dilation [2]int
	Pad                    [2]int // before the first row and column
	Places                 [2]int // how many positions it takes, which is the size of the output
}

// ColumnsShape returns the shape that Unfold writes for images of the given shape.
func (w Window) ColumnsShape(images []int) []int {
	return []int{images[0], w.Places[0], w.Places[1], images[1] * w.Size[0] * w.Size[1]}
}

// PooledShape returns the shape that a pooling writes for images of the given shape.
func (w Window) PooledShape(images []int) []int {
	return []int{images[0], images[1], w.Places[0], w.Places[1]}
}

// Unfold is im2col. It writes what the window covers at each place, with zeros for padding, in the
// shape (batch, places down, places across, channels * window size). Those are the images' columns.
type Unfold struct{ Window }

// Refold is col2im, the gradient of Unfold: it adds each element of the columns to the pixel that it came from.
type Refold struct{ Window }

// Convolve is a convolution or one of its two gradients. It equals a Product with the columns that Unfold
// would write, or a Product and the Refold of that, but the columns are never stored whole.
//
// It relates three arrays: images, whose planes are dense; filters of the shape (1, filters, channels * window size);
// and results of the shape (1, filters, batch * places). Out[0] is the one that To names, and In has the other two in that order.
type Convolve struct {
	Window
	To          ConvolveOutput
	NoMinusZero bool // as for a Product
}

// ConvolveOutput says which array a Convolve writes.
type ConvolveOutput uint8

// The outputs of a Convolve.
const (
	ToImages  ConvolveOutput = iota // the gradient of the images
	ToFilters                       // the gradient of the filters
	ToResults                       // the convolution, with dense rows, from filters with dense rows, in the order of a Product with TransB
)

// Operands returns the three views of in, whose Op is c.
func (c Convolve) Operands(in *Instr) (images, filters, results *View) {
	switch c.To {
	case ToImages:
		return &in.Out[0], &in.In[0], &in.In[1]
	case ToFilters:
		return &in.In[0], &in.Out[0], &in.In[1]
	}
	return &in.In[0], &in.In[1], &in.Out[0]
}

// MaxPool writes the greatest element under the window. Out[1], if there is one,
// gets that element's Int32 position in its plane, or -1 if the window covers only padding.
type MaxPool struct{ Window }

// Unpool is the gradient of MaxPool: it adds In[0] to the positions In[1] of each plane.
type Unpool struct{ Window }

// MeanPool writes the sum under the window divided by the window's size.
type MeanPool struct{ Window }

// MeanUnpool is the gradient of MeanPool.
type MeanUnpool struct{ Window }

// Gather picks from the middle axis of In[0], which has three, the positions that
// the integers In[1] list. In[0] may be of any type but Boxed. A position out of range fails the run.
type Gather struct{}

// Scatter is the gradient of Gather: it adds In[0] to the positions In[1] of the middle axis.
type Scatter struct {
	Accumulate bool // Out[0] is external and keeps what it holds, where it would otherwise start as zeros
}

// SoftMax works along the middle of three axes. With Gradient, In[0] is the
// softmax's result and In[1] the gradient of that.
type SoftMax struct {
	Log, Gradient bool
	// Rows says that the axis is the last one of the user's tensor. There Gorgonia subtracts the first
	// element of the whole tensor, if that is greater than a row's own maximum, which shows in the last bits.
	Rows bool
}

// Moments writes the mean and the variance of each row of the matrix In[0].
type Moments struct{}

// Distribution is a family of random numbers.
type Distribution uint8

// The distributions, and what A and B are for each.
const (
	Uniform  Distribution = iota // the lower bound, and the upper one, which is excluded
	Normal                       // the mean and the standard deviation
	Binomial                     // the number of trials, and the probability of each
)

// Random fills Out[0]. Each element depends only on its position, on Stream and on the
// run's key, which is the one Int64 of In[0]. So repeating the instruction repeats the numbers.
type Random struct {
	Distribution Distribution
	A, B         float64
	Stream       uint64
}

// Check fails the run if the floats of In[0] hold what it looks for. It has no output.
type Check struct{ NaN, Inf bool }

// Call is work that the program's maker does itself, such as an operation's own Do. Index says which.
// A Pure call has no effect but its outputs.
type Call struct {
	Index int
	Pure  bool
}
