package ir

// Capabilities describe a back end to the compiler, which has no other knowledge of it. Values can be compared.
// The zero Capabilities are those of a back end that has every instruction, and hands products to an unknown BLAS.
type Capabilities struct {
	// Lacks marks the composite instructions that it has no kernel for. They are decomposed.
	Lacks [NumKinds]bool

	// StockBits says that it can do arithmetic in Gorgonia's order, and so give the same bits. Only then
	// is it worth copying an operand to where Gorgonia's would lie, or computing a statistic in Gorgonia's way.
	StockBits bool

	// OwnsProducts says that the order in which a Gemm adds does not depend on TransA. The
	// compiler then chooses TransA to suit the operand, where it would otherwise copy that.
	// It also says that a Product's operands may be flipped.
	OwnsProducts bool
	// NoMinusZero says that no element of a Gemm or a Convolve is -0, which lets a ReLU's mask be rebuilt from its output.
	NoMinusZero bool

	// Widens says that it reads narrow operands wherever Instr.MayWiden allows them. Otherwise a Convert widens each first.
	Widens bool

	// Convolutions says which pairs of Unfold and Product, or of Product and Refold, it wants as one Convolve.
	Convolutions ConvolutionLimits
}

// ConvolutionLimits are the convolutions for which a back end's Convolve is the better way. With the zero value there are none.
type ConvolutionLimits struct {
	// MaxDepth bounds the length of each sum: channels times the window's size, or for the gradient of the images, the filters.
	MaxDepth int

	// A row of the result must have at least MinRow places. With a stride of 1 and no change of
	// width, the rows of a plane join, and MinPlane places in the plane are enough.
	MinRow, MinPlane int

	// MaxFastTaps is the largest window with which a Fast convolution is wanted even beyond those limits.
	// One whose window has only one place is not: it is a linear layer, whose columns are just that window of each image.
	MaxFastTaps int
}

// Accepts reports whether a convolution of images of the given shape is within the limits.
// One whose columns are smaller than its images is not, since storing those costs nothing extra.
func (l ConvolutionLimits) Accepts(images []int, w Window) bool {
	taps, places := w.Size[0]*w.Size[1], w.Places[0]*w.Places[1]
	rowsJoin := w.Stride == [2]int{1, 1} && w.Places[1] == images[3]
	isWideEnough := w.Places[1] >= l.MinRow || rowsJoin && places >= l.MinPlane
	return isWideEnough && images[1]*taps <= l.MaxDepth && taps*places >= images[2]*images[3]
}
