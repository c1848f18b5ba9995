package host_test

import (
	"bytes"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

var withGonum = host.Backend{BLAS: func() product.BLAS { return gonum.Implementation{} }}

func TestTheHostHasAKernelForEveryRowOfTheTables(t *testing.T) {
	backendtest.Kernels{
		Prepare: func(values []ir.Value, in *ir.Instr) error {
			_, err := withGonum.Prepare(values, in)
			return err
		},
		Target:    withGonum.Capabilities(),
		KindTable: "a table of preparers in internal/cpu/host/prepare.go",
		FuncTable: "unary or binary in internal/cpu/kernel/apply.go, or to both tables in functions.go there",
	}.Test(t)
}

// prepared is a sample program with a kernel for each instruction.
type prepared struct {
	*ir.Program
	inputs  backendtest.Data
	kernels []backend.Kernel
}

// eachPrepared visits the samples of every kind.
func eachPrepared(t *testing.T, visit func(kind ir.Kind, p prepared)) {
	backendtest.RequireComplete(t)
	for _, kind := range backendtest.Kinds() {
		for seed := range uint64(8) {
			var p prepared
			p.Program, p.inputs = backendtest.Sample(kind, seed, ir.Float32)
			for i := range p.Instrs {
				k, err := withGonum.Prepare(p.Values, &p.Instrs[i])
				require.NoError(t, err)
				p.kernels = append(p.kernels, k)
			}
			visit(kind, p)
		}
	}
}

// memory returns memory for every value, with the floats among the inputs multiplied by scale.
func (p prepared) memory(scale float64) []backend.Memory {
	memory := make([]backend.Memory, len(p.Values))
	for id, v := range p.Values {
		numbers := make([]float64, v.Len)
		copy(numbers, p.inputs[id])
		for i := 0; i < len(numbers) && v.Type.IsFloat(); i++ {
			numbers[i] *= scale
		}
		memory[id].Bytes = backendtest.Encode(v.Type, numbers)
	}
	return memory
}

func (p prepared) run(t *testing.T, memory []backend.Memory) []backend.Memory {
	for _, k := range p.kernels {
		if err := k.Run(memory); err != nil {
			t.Error(err)
		}
	}
	return memory
}

func TestManyGoroutinesCanRunOneKernelAtOnce(t *testing.T) {
	testkit.WithThreads(t, func(t *testing.T) {
		eachPrepared(t, func(kind ir.Kind, p prepared) {
			var runs sync.WaitGroup
			for _, scale := range []float64{1, 0.5, 2, 3} {
				want := p.run(t, p.memory(scale))
				runs.Go(func() {
					for id, got := range p.run(t, p.memory(scale)) {
						assert.True(t, bytes.Equal(want[id].Bytes, got.Bytes), "%v", kind)
					}
				})
			}
			runs.Wait()
		})
	})
}

func TestRunningAKernelAllocatesNothing(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector makes sync.Pool drop entries")
	}
	eachPrepared(t, func(kind ir.Kind, p prepared) {
		memory := p.memory(1)
		assert.Zero(t, testing.AllocsPerRun(5, func() { p.run(t, memory) }), "%v", kind)
	})
}

func TestPreparingADenseMapTakesTwoAllocations(t *testing.T) {
	p, shape := new(ir.Program), []int{100}
	in := p.NewInstr(ir.Map{Expr: backendtest.Applying(ir.Add)}, []ir.View{p.Temp(ir.Float32, shape)}, p.Temp(ir.Float32, shape), p.Temp(ir.Float32, shape))
	if !testkit.Race {
		assert.EqualValues(t, 2, testing.AllocsPerRun(5, func() { _, _ = withGonum.Prepare(p.Values, &in) }))
	}
}
