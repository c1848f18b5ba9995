package graph

import (
	"errors"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/step"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// gpuUpdate steps all the weights that are on one GPU, as one program. The solver's settings
// are values of that, so a replay has those of its own step.
type gpuUpdate struct {
	gpu offload.GPU

	// These are of the step at hand.
	weights  []gpuWeight
	values   []G.Value // each weight, its gradient and its state
	hasBegun bool

	madeFor      []gpuWeight
	step, secant gpuProgram
}

// gpuWeight is all that the instructions for a weight depend on.
type gpuWeight struct {
	recipe stock.Recipe
	float  ir.Type
	size   int
	zero   bool
}

// gpuProgram has the coefficients in float32 and in float64 as its first two values.
type gpuProgram struct {
	backend.Compiled
	resident []ir.ID // for each of the gpuUpdate's values
	memory   []backend.Memory
}

func (u *updater) on(gpu offload.GPU) *gpuUpdate {
	i := slices.IndexFunc(u.gpus, func(g *gpuUpdate) bool { return g.gpu == gpu })
	if i < 0 {
		i, u.gpus = len(u.gpus), append(u.gpus, &gpuUpdate{gpu: gpu})
	}
	return u.gpus[i]
}

func (g *gpuUpdate) add(recipe stock.Recipe, e entry, state [2]G.Value) error {
	values := []G.Value{e.weight, e.gradient, state[0], state[1]}[:2+recipe.States()]
	for i := range values {
		if err := matches(values, i); err != nil {
			return err
		}
	}
	g.weights = append(g.weights, gpuWeight{recipe, bridge.TypeOf(e.weight.Dtype()), ir.Size(e.weight.Shape()), !e.isShared && !e.mustOutlast})
	g.values = append(g.values, values...)
	return nil
}

func (g *gpuUpdate) release() {
	clear(g.values)
	g.weights, g.values = g.weights[:0], g.values[:0]
}

// prepare compiles the programs, unless those of the last step still serve.
func (g *gpuUpdate) prepare() (err error) {
	g.hasBegun = false
	if slices.Equal(g.weights, g.madeFor) {
		return nil
	}
	if g.madeFor = nil; g.step.Compiled != nil {
		if err := errors.Join(g.step.Close(), g.secant.Close()); err != nil {
			return err
		}
	}
	update, err := g.compile(step.Update)
	if err != nil {
		return err
	}
	secant, err := g.compile(step.Secant)
	if err == nil {
		g.step, g.secant, g.madeFor = update, secant, slices.Clone(g.weights)
	}
	return err
}

// compile joins the programs that write gives for each weight. Each number of a secant becomes a result.
func (g *gpuUpdate) compile(write func(stock.Recipe, step.Weight) *ir.Program) (gpuProgram, error) {
	job := backend.Job{Program: new(ir.Program)}
	coefficients := map[ir.Type]ir.ID{}
	for _, t := range []ir.Type{ir.Float32, ir.Float64} {
		coefficients[t] = job.Add(ir.Value{Type: t, Len: len(step.Coefficients[float32]{}), External: true})
	}
	for _, w := range g.weights {
		weight, first := step.Weight{Type: w.float, Zero: w.zero}, ir.ID(len(job.Values))
		for i := range ir.ID(2 + w.recipe.States()) {
			weight.Views = append(weight.Views, ir.Whole(i, []int{w.size}))
			job.Resident = append(job.Resident, job.Add(ir.Value{Type: w.float, Len: w.size, External: true}))
		}
		for _, in := range write(w.recipe, weight).Instrs {
			rename := func(views []ir.View) []ir.View {
				views = slices.Clone(views)
				for i, v := range views {
					switch v.Value {
					case step.CoefficientsValue:
						views[i].Value = coefficients[w.float]
					case step.SecantValue:
						views[i] = job.Temp(w.float, v.Shape)
						job.Results = append(job.Results, views[i].Value)
					default:
						views[i].Value += first
					}
				}
				return views
			}
			job.Instrs = append(job.Instrs, ir.Instr{Op: in.Op, Compute: in.Compute, In: rename(in.In), Out: rename(in.Out)})
		}
	}
	job.Download = job.Results
	compiled, err := g.gpu.Compile(job)
	if err != nil {
		return gpuProgram{}, err
	}
	return gpuProgram{compiled, job.Resident, make([]backend.Memory, len(compiled.Plan().Values))}, nil
}

func (g *gpuUpdate) run(p *gpuProgram) error {
	for i, v := range g.values {
		p.memory[p.resident[i]].Address = offload.ArrayOf(v).Address()
	}
	return p.Run(func() error {
		err := p.Compute(p.memory, func(int) {})
		g.hasBegun = g.hasBegun || !errors.Is(err, tracker.ErrOutOfMemory) // which comes before anything is queued
		return err
	})
}

func (g *gpuUpdate) addSecants(moved, curved *float64) error {
	err := g.run(&g.secant)
	for i, id := range g.secant.Plan().Results {
		m, sum := &g.secant.memory[id], []*float64{moved, curved}[i%2]
		if err == nil && len(m.Bytes) == 4 {
			*sum += float64(kernel.Elements[float32](m.Bytes)[0])
		} else if err == nil {
			*sum += kernel.Elements[float64](m.Bytes)[0]
		}
		m.Buffer.Dispose()
		*m = backend.Memory{}
	}
	return err
}

// begin takes a step as far as the host's weights: it chooses the numbers, and steps those on GPUs. If that fails
// before one has begun, nothing has changed.
func (u *updater) begin(s *stock.Solver, needsSecant bool) (err error) {
	u.gpus = slices.DeleteFunc(u.gpus, func(g *gpuUpdate) bool { return len(g.weights) == 0 })
	for _, g := range u.gpus {
		if err := g.prepare(); err != nil {
			return err
		}
	}
	if needsSecant {
		err = u.chooseRate(s)
	}
	s.Advance(1)
	u.coefficients32, u.coefficients64 = step.CoefficientsOf[float32](s), step.CoefficientsOf[float64](s)
	for i := 0; i < len(u.gpus) && err == nil; i++ {
		g := u.gpus[i]
		g.step.memory[0].Bytes, g.step.memory[1].Bytes = kernel.Bytes(u.coefficients32[:]), kernel.Bytes(u.coefficients64[:])
		err = g.run(&g.step)
	}
	if err == nil {
		return nil
	}
	s.Advance(-1)
	if slices.ContainsFunc(u.gpus, func(g *gpuUpdate) bool { return g.hasBegun }) {
		for _, g := range u.gpus {
			_ = bridge.Invalidate(err, "stepped", g.values...)
		}
	}
	return err
}
