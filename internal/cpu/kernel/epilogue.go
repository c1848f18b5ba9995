package kernel

// Epilogue is elementwise work on the result of a product or a convolution, such as adding a bias. The kernel that
// computes the result calls it on each finished rectangle, while that is still in cache, and covers every element once.
type Epilogue interface {
	// ScratchBytes returns the scratch that Finish needs.
	ScratchBytes() int
	// Finish does the work on one rectangle. Several threads call it at once, each with its own scratch.
	Finish(r Rectangle, scratch []byte)
}

// Rectangle is Rows runs of Cols consecutive elements of a result, which begin Pitch apart.
// At is the position of the first in memory, counted from the result's own first element.
type Rectangle struct{ At, Rows, Cols, Pitch int }
