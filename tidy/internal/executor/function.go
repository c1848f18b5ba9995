package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/building"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// Function runs a graph that was surveyed with slots, on any number of goroutines at once. Set Graph, and call Compile before anything else.
type Function struct {
	Graph *lower.Graph

	calling sync.Mutex // held during a foreign call, since the operation may have state

	mu      sync.Mutex
	current *compiledFunction
	idle    []*Executor // for runs of current
}

// compiledFunction is immutable.
type compiledFunction struct {
	backend.Executable
	program *lower.Program
	budget  int64
	calls   map[int]*lower.Call // by step
	targets []ir.ID             // by delivery: the external value that a SetVariable writes
	caches  []int               // the slots that it writes in place
}

// Invocation is the caller's part in one run of a Function.
type Invocation struct {
	Context          context.Context
	Slots, Gradients []backend.Memory // by slot
	RandomKey        uint64
	Arena            backend.Arena // see backend.Runner

	// CheckInputs, unless it is nil, is called after the last step. It fails the run if what that has read cannot be trusted.
	CheckInputs func() error

	// BeforeSet is called, if the function sets any state, once nothing but a fault of a GPU can stop it from doing so.
	BeforeSet func()
}

// Compile plans the function anew, within a budget unless that is zero. If that cannot be met, the plan is the one with the lowest peak.
func (f *Function) Compile(budget int64) error {
	b, c := offload.BackendOf(f.Graph.GPU), &compiledFunction{budget: budget}
	err := building.Graphs.Do(func() error {
		c.program = f.Graph.Lower(b.Capabilities)
		return nil
	})
	if err != nil {
		return err
	}
	p := c.program
	if p.Err == nil || len(p.Calls) > 0 { // a call may yet give a shape with which the rest can be lowered
		c.Executable, err = b.Compile(f.jobFor(c))
	}
	p.Recycle()
	if c.Executable == nil {
		return cmp.Or(err, p.Err)
	}
	c.calls = callsOf(p, c.Plan())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.current = c
	return f.closeIdle()
}

// jobFor also fills in c's targets and caches.
func (f *Function) jobFor(c *compiledFunction) backend.Job {
	p := c.program
	job := backend.Job{Program: &p.Program, Budget: c.budget, Fast: f.Graph.Fast, HostFallback: true, Arena: true}
	for _, in := range p.Inputs {
		if in.GPU != nil {
			job.Resident = append(job.Resident, in.ID)
		}
		if in.IsWritten {
			c.caches = append(c.caches, in.Slot.Index)
		}
	}
	c.targets = make([]ir.ID, len(p.Deliveries))
	for i, d := range p.Deliveries {
		from := d.From.View
		switch d.Action {
		case lower.AddToGradient:
			job.Resident = append(job.Resident, from.Value)
		case lower.SetVariable:
			c.targets[i] = p.Add(ir.Value{Type: p.TypeOf(from), Len: from.Size(), External: true})
			job.Resident = append(job.Resident, c.targets[i])
			job.Commit = append(job.Commit, ir.Instr{Op: ir.Copy{}, In: []ir.View{from}, Out: []ir.View{ir.Whole(c.targets[i], from.Shape)}})
		default:
			job.Download = append(job.Download, from.Value)
		}
	}
	return job
}

func (f *Function) compiled() *compiledFunction {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// Bytes returns the size of a run's arena, and that of the rest of its peak, which is on the host.
func (f *Function) Bytes() (arena, rest int64) {
	c := f.compiled()
	return c.ArenaBytes(), c.Plan().PeakBytes - c.ArenaBytes()
}

// Caches lists the slots that a run writes in place.
func (f *Function) Caches() []int { return f.compiled().caches }

// HasCalls reports whether a run calls any operation's Do.
func (f *Function) HasCalls() bool { return len(f.compiled().calls) > 0 }

// Size estimates the bytes that the function and its graph take on Go's heap.
func (f *Function) Size() int64 {
	const eachNode, eachUnit = 1200, 100
	return eachNode*int64(f.Graph.Nodes()) + eachUnit*int64(backend.SizeOf(f.compiled().Plan()))
}

// Describe returns the plan, and an error if that is over the budget of the graph's settings.
func (f *Function) Describe() (Description, error) {
	c, e := f.take()
	defer f.put(c, e)
	return e.Describe(), e.checkBudget(0)
}

// Close frees what a device keeps between runs. The function can still run.
func (f *Function) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.closeIdle()
}

func (f *Function) closeIdle() (err error) {
	for _, e := range f.idle {
		err = errors.Join(err, e.Close())
	}
	f.idle = nil
	return err
}

// take returns an executor for the present plan, which is the caller's until put.
func (f *Function) take() (*compiledFunction, *Executor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := f.current
	if last := len(f.idle) - 1; last >= 0 {
		e := f.idle[last]
		f.idle = f.idle[:last]
		return c, e
	}
	return c, &Executor{Graph: f.Graph, program: c.program, calls: c.calls, runner: backend.NewRunner(c.Executable, nil)}
}

func (f *Function) put(c *compiledFunction, e *Executor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c == f.current && len(f.idle) < 2*runtime.GOMAXPROCS(0) {
		f.idle = append(f.idle, e)
	}
}

// Run runs the function in s, which is the calling goroutine's innermost scope, and returns the outputs, which are to survive s.
// If it fails after it has begun to add to the gradients, its error wraps [ErrDiscarded], and the caller must discard them.
func (f *Function) Run(s *tracker.Scope, call Invocation) (outputs []tensor.Tensor, err error) {
	r := &functionRun{Function: f, Invocation: call}
	state := runState{context: call.Context, scope: s, randomKey: [1]uint64{call.RandomKey}}
	for isStale := !f.compiled().program.AssumptionsHold(); ; isStale = true {
		if isStale {
			if err = f.Compile(f.compiled().budget); err != nil {
				break
			}
		}
		r.compiled, r.Executor = f.take()
		r.runState = state
		outputs, err = r.attempt()
		state, r.runState = r.runState, runState{}
		f.put(r.compiled, r.Executor)
		if !errors.Is(err, errFormChanged) {
			break
		}
	}
	if err != nil && state.added != nil {
		err = fmt.Errorf("%w; %w", err, ErrDiscarded)
	}
	return outputs, err
}

// functionRun is one Run of a Function. It implements backend.Hooks.
type functionRun struct {
	*Function
	Invocation
	*Executor // of the present attempt
	compiled  *compiledFunction
}

func (r *functionRun) attempt() (outputs []tensor.Tensor, err error) {
	var scratch []G.Value
	defer func() {
		if p := recover(); p != nil {
			outputs, err = nil, panicError(p)
		}
		if err != nil {
			r.noteAdded()
			if !errors.Is(err, r.program.Err) { // which names its node already
				err = r.attribute(err)
			}
		}
		for _, v := range scratch {
			bridge.Discard(v)
		}
		r.runner.Hooks, r.runner.Arena = nil, nil
		r.release()
	}()
	r.runner.Hooks, r.runner.Arena = r, r.Arena
	if err := r.checkContext(); err != nil {
		return nil, err
	}
	if err := r.bindInputs(r.Slots); err != nil {
		return nil, err
	}
	for i, d := range r.program.Deliveries {
		slot := r.Executor.Graph.Slots[d.Node].Index
		switch {
		case d.Action == lower.SetVariable:
			r.runner.Memory[r.compiled.targets[i]] = r.Slots[slot]
		case d.Action == lower.AddToGradient && r.added[d.Node]: // an earlier attempt has added this term
			v, err := bridge.Zeros("gradients", d.From.Form, d.Target.GPU)
			if err != nil {
				return nil, err
			}
			scratch, r.runner.Memory[d.From.View.Value] = append(scratch, v), bridge.MemoryOf(v)
		case d.Action == lower.AddToGradient:
			r.runner.Memory[d.From.View.Value] = r.Gradients[slot]
		}
	}
	r.source, r.isWatched = ir.NoSource, r.scope.Watched()
	if err := r.runner.Run(); err != nil {
		return nil, err
	}
	outputs = make([]tensor.Tensor, len(r.Executor.Graph.Outputs))
	for i := range outputs {
		from := r.program.Deliveries[i].From
		memory := &r.runner.Memory[from.View.Value]
		d := engine.Over(from.Dtype, from.Shape, memory.Bytes, engine.Tracked)
		engine.Adopt(memory.Buffer, d)
		outputs[i], memory.Buffer = d, tracker.Buffer{} // the run no longer owns it
	}
	return outputs, nil
}

// Begin implements backend.Hooks.
func (r *functionRun) Begin(step int) (func(), error) { return hooks{r.Executor}.Begin(step) }

// Call implements backend.Hooks.
func (r *functionRun) Call(step int) error {
	if r.calls[step].Foreign {
		r.calling.Lock()
		defer r.calling.Unlock()
	}
	return hooks{r.Executor}.Call(step)
}

// BeforeCommit implements backend.Hooks.
func (r *functionRun) BeforeCommit() error {
	if err := cmp.Or(r.checkContext(), r.program.Err); err != nil {
		return err
	}
	if r.CheckInputs != nil {
		if err := r.CheckInputs(); err != nil {
			return err
		}
	}
	if last := r.program.Deliveries[len(r.program.Deliveries)-1]; last.Action == lower.SetVariable {
		r.BeforeSet()
	}
	return nil
}
