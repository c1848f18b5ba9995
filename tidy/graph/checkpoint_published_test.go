package graph_test

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// publishedNorm returns a folder with the two shards of a batch norm as PyTorch names it, in four types of float.
// Its scale is (1.5, -2), its bias (0.5, 3), its mean (1, -2) and its variance (4, 0.25).
func publishedNorm(t *testing.T, prefix string) string {
	entry := func(name, dtype string, from, to int) string {
		return fmt.Sprintf(`"%s%s":{"dtype":%q,"shape":[2],"data_offsets":[%d,%d]}`, prefix, name, dtype, from, to)
	}
	folder := t.TempDir()
	for name, file := range map[string]string{
		"a.safetensors": stored(t, "{"+entry("weight", "F16", 0, 4)+","+entry("bias", "BF16", 4, 8)+"}", "\x00\x3e\x00\xc0"+"\x00\x3f\x40\x40"),
		"b.safetensors": stored(t, "{"+entry("other", "F8_E4M3", 0, 2)+","+entry("running_mean", "F32", 2, 10)+","+entry("running_var", "F64", 10, 26)+"}",
			".."+"\x00\x00\x80\x3f\x00\x00\x00\xc0"+"\x00\x00\x00\x00\x00\x00\x10\x40\x00\x00\x00\x00\x00\x00\xd0\x3f"),
	} {
		require.NoError(t, os.Rename(file, filepath.Join(folder, name)))
	}
	index := fmt.Sprintf(`{"weight_map":{"%[1]sweight":"a.safetensors","%[1]sbias":"a.safetensors","%[1]srunning_mean":"b.safetensors","%[1]srunning_var":"b.safetensors"}}`, prefix)
	require.NoError(t, os.WriteFile(filepath.Join(folder, "model.safetensors.index.json"), []byte(index), 0o600))
	return folder
}

// frozenNorm returns a machine that normalises the rows (3, -1) and (-5, 0) by its running statistics.
func frozenNorm(d *cuda.Device, dt tensor.Dtype, prefix string) (vm *graph.Machine, weights G.Nodes, y *G.Node) {
	g := G.NewGraph()
	for _, name := range []string{"weight", "bias"} {
		weights = append(weights, G.NewMatrix(g, dt, G.WithShape(1, 2), G.WithName(prefix+name), G.WithInit(G.Zeroes())))
	}
	var rows any = []float64{3, -1, -5, 0}
	if dt == G.Float32 {
		rows = []float32{3, -1, -5, 0}
	}
	x := G.NodeFromAny(g, tensor.New(tensor.WithShape(2, 2), tensor.WithBacking(rows)), G.WithName("x"))
	y, _, _, _, err := G.BatchNorm(x, weights[0], weights[1], 0.9, 1e-9)
	must(0, err)
	must(0, graph.Move(d, weights...))
	return must(graph.NewMachine(g, graph.On(d), graph.EvalMode())), weights, y
}

func loadsAPublishedNorm(t *testing.T, d *cuda.Device) {
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
		for _, prefix := range []string{"layer1.bn1.", ""} {
			path := publishedNorm(t, prefix)
			for range 2 { // the second time from what Save wrote
				vm, weights, y := frozenNorm(d, dt, prefix)
				require.NoError(t, vm.Load(path, nil, weights))
				run(t, vm)
				require.InDeltaSlice(t, []float64{2, -1, -4, -5}, numbers(y.Value()), 1e-5)
				path = filepath.Join(t.TempDir(), "saved")
				require.NoError(t, vm.Save(path, nil, weights))
				require.Contains(t, string(must(os.ReadFile(path))), `"`+prefix+`weight.running_mean"`)
			}
		}
	}
}

func TestLoadReadsShardsOfAnyFloatsWithPyTorchsNames(t *testing.T) {
	testkit.Balanced(t)
	loadsAPublishedNorm(t, host)
}

func TestOnAGPULoadReadsShardsOfAnyFloatsWithPyTorchsNames(t *testing.T) {
	gputest.Need(t)
	loadsAPublishedNorm(t, gputest.Open(t))
}

func TestLoadPrefersTheNamesThatSaveWrites(t *testing.T) {
	header := "{"
	for i, name := range []string{"bn.weight", "bn.bias", "bn.weight.running_mean", "bn.weight.running_var", "bn.running_mean", "bn.running_var"} {
		header += fmt.Sprintf(`%q:{"dtype":"BF16","shape":[2],"data_offsets":[%d,%d]},`, name, 4*i, 4*i+4)
	}
	const zeros, ones, fours = "\x00\x00\x00\x00", "\x80\x3f\x80\x3f", "\x80\x40\x80\x40"
	vm, weights, y := frozenNorm(host, G.Float64, "bn.")
	require.NoError(t, vm.Load(stored(t, header+`"__metadata__":{}}`, ones+zeros+zeros+ones+fours+fours), nil, weights))
	run(t, vm)
	require.InDeltaSlice(t, []float64{3, -1, -5, 0}, numbers(y.Value()), 1e-5)
}

func TestOnlyAScaleNamedWeightHasPyTorchsNames(t *testing.T) {
	vm, weights, _ := frozenNorm(host, G.Float32, "bn_")
	require.ErrorContains(t, vm.Load(publishedNorm(t, "bn_"), nil, weights), `no tensor named "bn_weight.running_mean"`)
}

func TestAMissingShardIsNotTakenForAFirstRun(t *testing.T) {
	folder := publishedNorm(t, "bn.")
	require.NoError(t, os.Remove(filepath.Join(folder, "b.safetensors")))
	vm, weights, _ := frozenNorm(host, G.Float32, "bn.")
	err := vm.Load(folder, nil, weights)
	require.ErrorContains(t, err, `"b.safetensors" is missing`)
	require.NotErrorIs(t, err, fs.ErrNotExist)
}

func TestAFloat64ThatIsTooLargeChangesNothing(t *testing.T) {
	wide, narrow, file := newBuilder(G.Float64), newBuilder(G.Float32), filepath.Join(t.TempDir(), "run")
	wide.v(2)
	wide.v(2).Value().Data().([]float64)[1] = -2 * math.MaxFloat32
	narrow.v(2).Value().Data().([]float32)[0] = 7
	narrow.v(2)
	before := values(narrow.vars)
	require.NoError(t, must(graph.NewMachine(wide.g)).Save(file, nil, wide.vars))
	require.ErrorContains(t, must(graph.NewMachine(narrow.g)).Load(file, nil, narrow.vars), `"v1": it holds -6.8`)
	require.Equal(t, before, values(narrow.vars))
}

// The loss is the sum of the squares, so its gradient is twice the weights, and momentum's steps are easily worked out.
func TestARunGoesOnInAnotherTypeOfFloat(t *testing.T) {
	file := filepath.Join(t.TempDir(), "run")
	velocity, want := 0.0, 1.0
	for i, dt := range []tensor.Dtype{G.Float32, G.Float64, G.Float32} {
		g := G.NewGraph()
		weights := G.Nodes{G.NewVector(g, dt, G.WithShape(2), G.WithName("w"), G.WithInit(G.Ones()))}
		must(G.Grad(G.Must(G.Sum(G.Must(G.Square(weights[0])))), weights...))
		vm, solver := must(graph.NewMachine(g, graph.BindDualValues(weights...))), G.NewMomentum(G.WithLearnRate(0.125), G.WithMomentum(0.75))
		if i > 0 {
			require.NoError(t, vm.Load(file, solver, weights))
		}
		run(t, vm)
		require.NoError(t, ours.step(solver, weights))
		velocity = 0.75*velocity - 0.125*2*want
		want += velocity
		require.Equal(t, []float64{want, want}, numbers(weights[0].Value()))
		require.NoError(t, vm.Save(file, solver, weights))
	}
}
