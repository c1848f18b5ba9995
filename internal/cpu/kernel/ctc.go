package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Alignments is one sequence of a connectionist temporal classification (CTC) loss. Its states are its labels
// with a blank, which is class 0, before, between and after them. All probabilities are held as logarithms.
type Alignments[T Float] struct {
	LogProbs []T // Classes of them for each frame, with the frames Stride apart
	Labels   []int

	Frames, Classes, Stride int
}

// Room returns how many elements of scratch the methods need.
func (a *Alignments[T]) Room() int { return (a.Frames + 2) * a.states() }

func (a *Alignments[T]) states() int { return 2*len(a.Labels) + 1 }

func (a *Alignments[T]) classOf(state int) int {
	if state%2 == 0 {
		return 0
	}
	return a.Labels[state/2]
}

// logSum returns the logarithm of the sum of three exponentials.
func logSum[T Float](x, y, z T) T {
	f := functionsOf[T]()
	exp, log := f.unary[ir.Exp], f.unary[ir.Log]
	top := choose(y > x, y, x)
	top = choose(z > top, z, top)
	if math.IsInf(float64(top), -1) {
		top = 0
	}
	return log(exp(x-top)+exp(y-top)+exp(z-top)) + top
}

// advance sets next to the probability of each state at a frame, given those at the frame before it, or with a step of -1 after it.
func (a *Alignments[T]) advance(next, last []T, frame, step int) {
	none := T(math.Inf(-1))
	for s := range next {
		class, moved, skipped := a.classOf(s), none, none
		if from := s - step; from >= 0 && from < len(last) {
			moved = last[from]
		}
		if from := s - 2*step; from >= 0 && from < len(last) && a.classOf(from) != class {
			skipped = last[from]
		}
		next[s] = logSum(last[s], moved, skipped) + a.LogProbs[frame*a.Stride+class]
	}
}

// begin sets the probabilities at the first or the last frame, where an alignment can be in just two states.
func (a *Alignments[T]) begin(logProbs []T, frame, state int) {
	Fill(logProbs, T(math.Inf(-1)))
	for s := state; s < state+2; s++ {
		logProbs[s] = a.LogProbs[frame*a.Stride+a.classOf(s)]
	}
}

// Loss returns minus the logarithm of the labels' probability. It leaves the probability of each state at each frame in scratch.
func (a *Alignments[T]) Loss(scratch []T) T {
	n := a.states()
	a.begin(scratch[:n], 0, 0)
	for frame := 1; frame < a.Frames; frame++ {
		a.advance(scratch[frame*n:][:n], scratch[(frame-1)*n:][:n], frame, 1)
	}
	end := a.Frames * n
	return -logSum(scratch[end-1], scratch[end-2], T(math.Inf(-1)))
}

// Gradient writes the gradient of the loss, times outer, to dst, which is laid out as LogProbs is.
// With addProbabilities it adds the probabilities too, as stock does. Only a log-softmax's gradient takes those out again.
func (a *Alignments[T]) Gradient(dst, scratch []T, outer T, addProbabilities bool) {
	loss, n := a.Loss(scratch), a.states()
	exp, none := Function[T](ir.Exp), T(math.Inf(-1))
	onward, later := scratch[a.Frames*n:][:n], scratch[(a.Frames+1)*n:][:n]
	for frame := a.Frames - 1; frame >= 0; frame-- {
		onward, later = later, onward
		if frame == a.Frames-1 {
			a.begin(onward, frame, n-2)
		} else {
			a.advance(onward, later, frame, -1)
		}
		row := dst[frame*a.Stride:][:a.Classes]
		Fill(row, none)
		for s := n - 1; s >= 0; s-- {
			through, class := scratch[frame*n+s]+onward[s], a.classOf(s)
			if row[class] != none {
				through = logSum(row[class], through, none)
			}
			row[class] = through
		}
		for class, logProb := range a.LogProbs[frame*a.Stride:][:a.Classes] {
			var probability, share T
			if logProb != none { // no alignment goes through a class that is masked
				probability, share = choose(addProbabilities, exp(logProb), 0), exp(row[class]+loss-logProb)
			}
			row[class] = (probability - share) * outer
		}
	}
}
