package engine

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

// This file shares large operations between threads. Each element of a result is computed by one thread, and in the
// same way by any. Sharing allocates, so callers ask isLarge first. That ignores the number of threads, so a call takes
// the same route on every machine.

// isLarge reports whether work of so many cycles is worth sharing.
func isLarge(cycles int64) bool { return cycles >= 4*int64(team.Grain) }

// share calls do on ranges that together make up the units, on as many threads as so many cycles are worth.
// If do panics or faults on another thread, share panics with the same value.
func share(units int, cycles int64, do func(from, to int)) {
	parts := team.Parts(units, int(min(cycles, 1<<30)))
	team.Run(&ranges{units, parts, do}, parts, 0)
}

// ranges is the job of one call of share.
type ranges struct {
	units, parts int
	do           func(from, to int)
}

func (r *ranges) Do(part int, _ []byte) { r.do(team.Range(part, r.parts, r.units)) }

// cyclesToCopy is roughly what it takes to copy so many bytes.
func cyclesToCopy(bytes int) int64 { return int64(bytes / 8) }

// copyBytes is copy for slices of one length that do not overlap.
func copyBytes(dst, src []byte) {
	if cycles := cyclesToCopy(len(dst)); isLarge(cycles) {
		share(len(dst), cycles, func(from, to int) { copy(dst[from:to], src[from:to]) })
		return
	}
	copy(dst, src)
}

// copyView is kernel.Copy, shared if it is large.
func copyView(size int, dst []byte, to ir.View, src []byte, from ir.View) {
	if isLarge(cyclesToCopy(to.Size() * size)) {
		host.Copy(size, dst, cloneView(to), src, cloneView(from))
		return
	}
	kernel.Copy(size, dst, to, src, from)
}

// cloneView copies a view for other threads to read, so that the caller's own shape and strides can stay on the stack.
func cloneView(v ir.View) ir.View {
	return ir.View{Offset: v.Offset, Shape: append([]int(nil), v.Shape...), Strides: append([]int(nil), v.Strides...)}
}

// runOnHost carries out one instruction with the kernel that a graph would use, which shares it if it is large.
// A view's Value is an index into tensors.
func runOnHost(op ir.Op, tensors []*tensor.Dense, out ir.View, inputs ...ir.View) error {
	values, memory := make([]ir.Value, len(tensors)), make([]backend.Memory, len(tensors))
	for i, d := range tensors {
		memory[i].Bytes = d.Raw
		switch d.Dtype() { // Prepare refuses a value that is left with no type
		case tensor.Float32:
			values[i].Type = ir.Float32
		case tensor.Float64:
			values[i].Type = ir.Float64
		case tensor.Bool:
			values[i].Type = ir.Bool
		}
	}
	p := ir.Program{Values: values}
	k, err := host.Backend{}.Prepare(values, new(p.NewInstr(op, []ir.View{out}, inputs...)))
	if err != nil {
		return err
	}
	return k.Run(memory)
}
