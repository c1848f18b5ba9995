package main

import (
	"fmt"
	"math"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// costs measures the bookkeeping itself.
func costs() []benchmark {
	stockNew := repeat("1 KB tensor.New", 1000, func() func() error {
		return func() error { sink = tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(256)); return nil }
	})
	stockNew.Stock = true
	inScope := func(name string, fn func(*tidy.Scope) error) harness.Variant {
		return repeat(name, 1000, func() func() error { return func() error { return tidy.Do(fn) } })
	}
	pair := func(name string, steps int, most float64, variants ...harness.Variant) benchmark {
		return benchmark{harness.Workload{Name: name, Warmup: max(steps/10, 1), Steps: steps, Variants: variants}, goal{time: most}}
	}
	// The same work in ten small pieces and in one large one: 1 is linear.
	tenfold := func(what string, size, steps int, prepare func(size int) func() error) benchmark {
		return pair("ten times the "+what, steps, 1.25,
			repeat(fmt.Sprintf("10 of %d", size), 10, func() func() error {
				var pieces [10]func() error
				for i := range pieces {
					pieces[i] = prepare(size)
				}
				next := 0
				return func() error { next++; return pieces[next%10]() }
			}),
			repeat(fmt.Sprintf("1 of %d", 10*size), 1, func() func() error { return prepare(10 * size) }))
	}
	return []benchmark{
		pair("empty scope, 1,000 times", 1000, 0.2, stockNew, inScope("tidy.Do", func(*tidy.Scope) error { return nil })),
		pair("1 KB New and its disposal, 1,000 times", 1000, 1, stockNew,
			harness.Variant{Name: "in an open scope", Setup: func() (harness.Program, error) {
				return harness.Program{Step: func() (float64, error) { return 0, tidy.Do(newAndDispose) }}, nil
			}},
			inScope("in a scope each", func(*tidy.Scope) error { sink = newKB(); return nil })), //tidyvet:ignore nothing reads sink
		pair("two goroutines, 16 Ki chains", 40, 1/1.7, workers(1, 2000, tidied(16<<10)), workers(2, 2000, tidied(16<<10))),
		pair("two goroutines, 256-element chains", 20, 1/1.7, workers(1, 20_000, tidied(256)), workers(2, 20_000, tidied(256))),
		pair("two goroutines, inference on shared weights", 40, 1/1.7, workers(1, 1000, inference(64)), workers(2, 1000, inference(64))),
		pair("a server that fills the cores", 30, 1.05, server("with no helpers", false), server("with helpers", true)),
		// What the machine itself allows: these share nothing and allocate next to nothing.
		pair("two goroutines, 16 Ki chains by hand", 20, 0, workers(1, 1000, chain{size: 16 << 10}.byHand), workers(2, 1000, chain{size: 16 << 10}.byHand)),
		tenfold("buffers in a scope", 1000, 100, manyBuffers),
		tenfold("objects in a result", 100_000, 20, manyObjects),
		tenfold("nodes in a graph", 1000, 30, manyNodes),
		pair("a new machine for the convnet, 10 times", 100, 1, machines("G.NewTapeMachine", false), machines("graph.NewMachine", true)),
	}
}

var sink *tensor.Dense

func newKB() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(256)) }

func newAndDispose(*tidy.Scope) error {
	for range 1000 {
		sink = newKB()
		tidy.Dispose(sink)
	}
	return nil
}

// repeat is a variant whose step calls what prepare returns, times times.
func repeat(name string, times int, prepare func() func() error) harness.Variant {
	return harness.Variant{Name: name, Setup: func() (harness.Program, error) {
		once := prepare()
		return harness.Program{Step: func() (_ float64, err error) {
			for i := 0; i < times && err == nil; i++ {
				err = once()
			}
			return 0, err
		}}, nil
	}}
}

func tidied(size int) func() runner {
	return func() runner { return chain{size: size}.plainOrTidy(true) }
}

// server has two goroutines for each core, whose steps are large enough to share.
func server(name string, helpers bool) harness.Variant {
	v := workers(2*runtime.GOMAXPROCS(0), 50*runtime.GOMAXPROCS(0), inference(1024))
	setup := v.Setup
	v.Name, v.Setup = name, func() (harness.Program, error) {
		if !helpers {
			team.Grain = math.MaxInt32 / 2
		}
		return setup()
	}
	return v
}

// inference makes a machine for each goroutine, as a server would. With 64 rows, its
// steps are too small for a second core.
func inference(rows int) func() runner {
	w := tensor.New(tensor.WithShape(64, 64), tensor.WithBacking(seeded.New(1).GlorotNormal(1)(tensor.Float32, 64, 64)))
	return func() runner {
		n := &network{g: G.NewGraph(), random: seeded.New(2)}
		h, shared := n.input(rows, 64), G.NodeFromAny(n.g, w, G.WithName("w"))
		for range 4 {
			h = G.Must(G.Tanh(G.Must(G.Mul(h, shared))))
		}
		m, err := graph.NewMachine(n.g)
		return func(func([]float32)) error {
			if err != nil {
				return err
			}
			return tidy.Do(func(*tidy.Scope) error { return m.RunAll() })
		}
	}
}

// workers shares a fixed number of runs out between n goroutines.
func workers(n, runs int, prepare func() runner) harness.Variant {
	return repeat(fmt.Sprint(n, " at once"), 1, func() func() error {
		runners := make([]runner, n)
		for i := range runners {
			runners[i] = prepare()
		}
		return func() error {
			var group errgroup.Group
			for _, run := range runners {
				group.Go(func() (err error) {
					for i := 0; i < runs/n && err == nil; i++ {
						err = run(func([]float32) {})
					}
					return err
				})
			}
			return group.Wait()
		}
	})
}

func manyBuffers(n int) func() error {
	return func() error {
		return tidy.Do(func(*tidy.Scope) error {
			for range n {
				sink = tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(16)) //tidyvet:ignore nothing reads sink
			}
			return nil
		})
	}
}

func manyObjects(n int) func() error {
	type item struct {
		next   *item
		tensor *tensor.Dense
	}
	var list *item
	for range n {
		list = &item{next: list}
	}
	return func() error {
		_, err := tidy.Tidy(func(*tidy.Scope) (*item, error) { return &item{list, newKB()}, nil })
		return err
	}
}

// forgetPlans empties the cache of plans, so that a figure for planning is not one for finding the last round's plan.
func forgetPlans() { offload.BackendOf(nil).(*backend.Cache).Clear() }

// manyNodes compiles a graph and runs it.
func manyNodes(n int) func() error {
	g := G.NewGraph()
	x := G.NewVector(g, G.Float32, G.WithShape(16), G.WithInit(G.Ones()))
	for range n {
		next := G.Must(G.Tanh(x))
		if next.ID() <= x.ID() { // its 32-bit hash collided, and Gorgonia gave back an earlier node
			next = G.Must(G.Neg(x))
		}
		x = next
	}
	return func() error {
		if made := len(g.AllNodes()) - 1; made != n {
			return fmt.Errorf("the chain has %d nodes instead of %d", made, n)
		}
		forgetPlans()
		m, err := graph.NewMachine(g)
		if err != nil {
			return err
		}
		return m.RunAll()
	}
}

// machines makes one machine after another for a graph that is already built.
func machines(name string, tidied bool) harness.Variant {
	v := repeat(name, 10, func() func() error {
		n, _, err := objective(convnet)
		return func() error {
			if err != nil {
				return err
			}
			forgetPlans()
			vm, err := n.machine(tidied)
			if err != nil {
				return err
			}
			return vm.Close()
		}
	})
	v.Stock = !tidied
	return v
}

// deepChain is the time for 100,000 nodes over that for 10,000. It stays in one
// process, since Gorgonia's time to build a graph is quadratic.
func deepChain() figure {
	return figure{Name: "time for 100,000 nodes over that for 10,000", AtMost: 12.5, measure: func() (float64, error) {
		var small [10]func() error
		for i := range small {
			small[i] = manyNodes(10_000)
		}
		large := manyNodes(100_000)
		var took [2]time.Duration
		for range 10 {
			for i, runs := range [...][]func() error{small[:], {large}} {
				start := time.Now()
				for _, run := range runs {
					if err := run(); err != nil {
						return 0, err
					}
				}
				took[i] += time.Since(start)
			}
		}
		return 10 * took[1].Seconds() / took[0].Seconds(), nil
	}}
}
