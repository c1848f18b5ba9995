package backendtest

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Kernels is the part of a back end that chooses an instruction's kernel. Its tests run nothing, so they need no device.
type Kernels struct {
	// Prepare returns the error, if any, with which the back end refuses an instruction.
	Prepare func(values []ir.Value, in *ir.Instr) error
	Target  ir.Capabilities

	// KindTable and FuncTable tell the reader of a failure where a missing row belongs.
	KindTable, FuncTable string
}

// Test checks that there is a kernel for every row of ir's tables, and that none takes an operand that it would misread.
func (k Kernels) Test(t *testing.T) {
	RequireComplete(t)
	t.Run("every function has one", k.everyFunction)
	t.Run("every kind has one", k.everyKind)
	t.Run("other storage types are refused", k.otherStorageTypes)
	t.Run("other compute types are refused", k.otherComputeTypes)
}

func (k Kernels) everyFunction(t *testing.T) {
	for _, float := range floatTypes {
		for i, f := range Funcs() {
			p, _ := Sample(ir.KindMap, uint64(i), float)
			assert.NoError(t, k.Prepare(p.Values, &p.Instrs[0]), "add the function %q, in %v, to %s", f, float, k.FuncTable)
		}
	}
}

// eachSample visits an instruction of every variant of every kind that the back end should have.
func (k Kernels) eachSample(visit func(values []ir.Value, in *ir.Instr)) {
	for _, kind := range Kinds() {
		for seed := range choose(k.Target.Lacks[kind], 0, SampleSeeds(kind)) {
			for _, float := range floatTypes {
				p, _ := Sample(kind, seed, float)
				visit(p.Values, &p.Instrs[len(p.Instrs)-1])
			}
		}
	}
}

func (k Kernels) everyKind(t *testing.T) {
	k.eachSample(func(values []ir.Value, in *ir.Instr) {
		if kind := in.Op.Kind(); kind != ir.KindMap { // everyFunction names the right table for that
			require.NoError(t, k.Prepare(values, in), "add the instruction %q to %s", kind, k.KindTable)
		}
	})
}

// unknownTypes are types that no back end computes with. Each has the size or the class of one that they do.
var unknownTypes = []ir.Type{{Class: ir.Float, Size: 2}, {Class: ir.Signed, Size: 1}, {Class: ir.Bytes, Size: 4}, {Class: ir.Bytes, Size: 8}, {Class: ir.Boxed}}

// otherStorageTypes changes the type of one operand at a time.
func (k Kernels) otherStorageTypes(t *testing.T) {
	k.eachSample(func(values []ir.Value, in *ir.Instr) {
		for _, v := range slices.Concat(in.In, in.Out) {
			for _, other := range slices.Concat(floatTypes, narrowTypes, []ir.Type{ir.Int32, ir.Int64, ir.Bool}, unknownTypes) {
				changed := &ir.Program{Values: slices.Clone(values), Instrs: []ir.Instr{*in}}
				changed.Values[v.Value].Type = other
				for _, input := range in.In {
					changed.Values[input.Value].External = true // since only this instruction is verified
				}
				if !slices.Contains(unknownTypes, other) && changed.Verify() == nil {
					continue
				}
				if err := k.Prepare(changed.Values, in); !errors.Is(err, errors.ErrUnsupported) {
					t.Fatalf("a %v in %v, with an operand of %v in place of %v, gave the error %v", in.Op.Kind(), in.Compute, other, values[v.Value].Type, err)
				}
			}
		}
	})
}

// otherComputeTypes changes the compute type, and that of every operand that is stored in it.
func (k Kernels) otherComputeTypes(t *testing.T) {
	k.eachSample(func(values []ir.Value, in *ir.Instr) {
		if !in.Info().Computes {
			return
		}
		for _, other := range []ir.Type{{Class: ir.Float, Size: 2}, ir.Int32, ir.Int64, {}} {
			changed, instr := slices.Clone(values), *in
			instr.Compute = other
			for id, v := range values {
				changed[id].Type = choose(v.Type == in.Compute, other, v.Type)
			}
			require.ErrorIs(t, k.Prepare(changed, &instr), errors.ErrUnsupported, "a %v in %v", in.Op.Kind(), other)
		}
	})
}
