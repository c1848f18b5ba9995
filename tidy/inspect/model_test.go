package inspect_test

import (
	"bytes"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/inspect"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tracker"
)

// withoutLastingGarbage keeps what one test leaves to the collector out of another's recording.
func withoutLastingGarbage(t *testing.T) {
	tracker.Collect()
	t.Cleanup(tracker.Collect)
}

// smallModel has a trained weight of 256 KiB and a frozen one of 64 KiB. step takes a step of Adam, on 16 rows.
func smallModel(t *testing.T) (weights *model.Weights, step func()) {
	weights = model.New(G.Float32)
	t.Cleanup(func() { require.NoError(t, weights.Close()) })
	trainer, err := weights.Trainer(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		h := G.Must(nn.Linear(in[0], g.Weight("frozen", G.Ones(), 256, 64), nil))
		h = G.Must(nn.Linear(h, g.Weight("trained", G.Ones(), 256, 256), nil))
		return G.Nodes{G.Must(G.Mean(h))}, nil
	}, model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver(), Match: func(name string) bool { return name == "trained" }}}})
	require.NoError(t, err)
	t.Cleanup(func() { runtime.KeepAlive(trainer) }) // or its buffers would go whenever a collection came after the last step
	return weights, func() {
		in("step", func() {
			_, err := trainer.Run(t.Context(), tensor.Ones(G.Float32, 16, 64))
			require.NoError(t, err)
			require.NoError(t, trainer.Step())
		})
	}
}

// legend returns the names in a page's legend that have a band, top first.
func legend(page string) (names []string) {
	for _, match := range regexp.MustCompile(`<rect [^>]*></svg> ([^<]*)</li>`).FindAllStringSubmatch(page, -1) {
		names = append(names, match[1])
	}
	return names
}

func TestTheTimelineShowsATrainersMemoryWheneverItWasAllocated(t *testing.T) {
	for _, stepsBefore := range []int{0, 1} {
		t.Run(fmt.Sprint(stepsBefore, " steps before"), func(t *testing.T) {
			withoutLastingGarbage(t)
			_, step := smallModel(t)
			for range stepsBefore {
				step()
			}
			r := inspect.Record()
			step()
			step()
			r.Stop()
			page := timeline(t, r)
			require.Regexp(t, `<b>320 KiB</b> of weights, <b>256 KiB</b> of gradients, <b>512 KiB</b> of solver state, <b>[\d.]+ KiB</b> of activations`, page)
			require.Equal(t, []string{"cached", "step", "solver state", "gradients", "weights"}, legend(page))
			const row = `320 KiB</td><td class="number">2</td><td>weights</td><td></td><td title="(before the recording)">`
			require.Equal(t, stepsBefore > 0, strings.Contains(page, row))
		})
	}
}

func TestThePeakLeavesOutEarlierWeightsThatWereFreed(t *testing.T) {
	withoutLastingGarbage(t)
	weights, step := smallModel(t)
	step()
	r := inspect.Record()
	require.NoError(t, weights.Close())
	in("later", func() { kib(2048) })
	r.Stop()
	page := timeline(t, r)
	require.Contains(t, page, "peaked at <b>2 MiB</b>")
	require.NotContains(t, page, "of weights")
	require.Contains(t, legend(page), "weights", "they were there at the start")
}

func TestAPprofProfileHasNoEarlierBuffer(t *testing.T) {
	withoutLastingGarbage(t)
	_, step := smallModel(t)
	step()
	r := inspect.Record()
	r.Stop()
	var data bytes.Buffer
	require.NoError(t, r.WritePprof(&data))
	p, err := profile.Parse(&data)
	require.NoError(t, err)
	require.Empty(t, p.Sample)
}

func TestTheTimelineShowsAMachinesGradientsAndSolverState(t *testing.T) {
	withoutLastingGarbage(t)
	g := G.NewGraph()
	w := G.NewMatrix(g, G.Float32, G.WithShape(128, 128), G.WithName("w"), G.WithInit(G.Ones()))
	_, err := G.Grad(G.Must(G.Mean(G.Must(G.Square(w)))), w)
	require.NoError(t, err)
	vm, err := graph.NewMachine(g, graph.BindDualValues(w), graph.InPlace())
	require.NoError(t, err)
	solver := G.NewAdamSolver()
	require.NoError(t, vm.RunAll())
	require.NoError(t, graph.Step(solver, G.NodesToValueGrads(G.Nodes{w})))
	r := inspect.Record()
	r.Stop()
	require.Contains(t, timeline(t, r), "<b>64 KiB</b> of gradients, <b>128 KiB</b> of solver state.")
	runtime.KeepAlive([]any{vm, solver})
}

func TestTheTimelineShowsRSSThatNoBufferAccountsFor(t *testing.T) {
	_, _ = gc.Clean() // or new memory might reuse resident pages
	reading, _ := gc.Read()
	if reading.RSS == 0 {
		t.Skip("the system gives no RSS")
	}
	r := inspect.Record()
	defer r.Stop()
	in("small", func() { kib(1) })
	require.Contains(t, timeline(t, r), "too far above the tensors to plot")

	in("large", func() { kib(int(reading.RSS>>10) / 2) })
	untracked := bytes.Repeat([]byte{1}, 64<<20)
	r.Stop()
	runtime.KeepAlive(untracked)
	page := timeline(t, r)
	require.Contains(t, page, "<title>RSS</title>")
	match := regexp.MustCompile(`RSS reached <b>([\d.]+) MiB</b>\.`).FindStringSubmatch(page)
	require.NotNil(t, match)
	reached, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	require.Greater(t, reached, float64(reading.RSS>>20+48))
}

func TestStopEndsTheSampling(t *testing.T) {
	inspect.Record().Stop()
	stacks := make([]byte, 1<<20)
	require.Eventually(t, func() bool {
		return !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("inspect.Record"))
	}, time.Minute, time.Millisecond)
}

func TestAReportBeginsWithTotalsByKindOfOperation(t *testing.T) {
	g := G.NewGraph()
	x := G.NodeFromAny(g, tensor.Ones(G.Float32, 16, 16), G.WithName("x"))
	h := x
	for range 4 {
		h = G.Must(G.Mul(h, x))
	}
	G.WithName("last #1\n")(h)
	vm, err := graph.NewMachine(g)
	require.NoError(t, err)
	_, r, err := inspect.Profile(func(*tidy.Scope) (int, error) { return 0, vm.RunAll() })
	require.NoError(t, err)
	var took time.Duration
	for _, row := range r.Slowest {
		if strings.HasPrefix(row.Name, "Mul #") {
			took += row.Time
		}
	}
	kinds, _, _ := strings.Cut(r.String(), "  scope\n")
	require.Regexp(t, `time  kind of operation\n`, kinds)
	require.Regexp(t, `\n +3 KiB +0 B +2 KiB +3 +(-|`+regexp.QuoteMeta(took.Round(time.Microsecond).String())+`)  Mul\n`, kinds)
	require.Regexp(t, `\n +1 KiB +\S+ \S+ +1 KiB +1 +\S+  \(named nodes\)\n`, kinds)
	require.NotContains(t, kinds, "#")
}
