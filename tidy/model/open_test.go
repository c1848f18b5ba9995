package model_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tracker"
)

// published is a tensor of a file. Its elements are multiples of 1/128 from -1 to 1, which every type of float holds exactly.
type published struct {
	dtype string
	shape []int
}

func (p published) elements(name string) []float64 {
	seed := 0
	for _, letter := range name {
		seed = (31*seed + int(letter)) % 100_003
	}
	data := draw(seed, max(tensor.Shape(p.shape).TotalSize(), 1))
	for i, x := range data {
		data[i] = math.Round(128*x) / 128
	}
	return data
}

func (p published) appendBytes(b []byte, name string) []byte {
	for _, x := range p.elements(name) {
		switch single := math.Float32bits(float32(x)); p.dtype {
		case "F64":
			b = binary.LittleEndian.AppendUint64(b, math.Float64bits(x))
		case "F32":
			b = binary.LittleEndian.AppendUint32(b, single)
		case "BF16":
			b = binary.LittleEndian.AppendUint16(b, uint16(single>>16))
		case "F16":
			half := single >> 16 & 0x8000
			if x != 0 {
				half |= single>>13&0x3ff | (single>>23&0xff-112)<<10
			}
			b = binary.LittleEndian.AppendUint16(b, uint16(half))
		case "I64":
			b = binary.LittleEndian.AppendUint64(b, uint64(int64(128*x)))
		default:
			b = append(b, byte(single>>16))
		}
	}
	return b
}

// publish writes a safetensors file whose data begins skew bytes past a multiple of 16.
func (f *fixture) publish(tensors map[string]published, skew int) string {
	var data []byte
	header := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		p, start := tensors[name], len(data)
		data = p.appendBytes(data, name)
		header[name] = map[string]any{"dtype": p.dtype, "shape": append([]int{}, p.shape...), "data_offsets": []int{start, len(data)}}
	}
	text := string(must(json.Marshal(header)))
	text += strings.Repeat(" ", (skew-8-len(text))&15)
	path := f.file()
	require.NoError(f, os.WriteFile(path, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), []byte(text), data), 0o666))
	return path
}

func (f *fixture) open(path string) *model.Weights {
	w, err := model.Open(path, f.dt)
	require.NoError(f, err)
	require.NoError(f, w.Move(f.device))
	f.Cleanup(func() { require.NoError(f, w.Close()) })
	return w
}

// widened returns weights that were given the file's numbers one by one.
func (f *fixture) widened(tensors map[string]published) *model.Weights {
	w := f.weights()
	for name, p := range tensors {
		require.NoError(f, w.Set(name, dense(f.dt, p.elements(name), p.shape...)))
	}
	return w
}

// typesIn returns the type of each tensor of a file.
func typesIn(path string) map[string]string {
	file := must(os.ReadFile(path))
	var header map[string]struct{ Dtype string }
	if err := json.Unmarshal(file[8:][:binary.LittleEndian.Uint64(file)], &header); err != nil {
		panic(err)
	}
	types := map[string]string{}
	for name, t := range header {
		types[name] = t.Dtype
	}
	delete(types, "__metadata__")
	return types
}

var readersShapes = map[string][]int{
	"table": {200, 67}, "places": {90, 67}, "scale": {67}, "gain": {}, "linear": {200, 67}, "bias": {200}, "plain": {200, 67},
	"filters": {5, 1, 3, 3}, "depthwise": {5, 1, 3, 3}, "mean": {5}, "variance": {5},
}

func readersIn(dtype string) map[string]published {
	tensors := map[string]published{}
	for name, shape := range readersShapes {
		tensors[name] = published{dtype, shape}
	}
	return tensors
}

// readers takes a vector of ids, and reads its weights in every way that there is. Its first output is a cost.
func readers(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	w := func(name string) *G.Node { return g.Weight(name, nil, readersShapes[name]...) }
	count := in[0].Shape()[0]
	h := G.Must(nn.Add(G.Must(nn.Embedding(w("table"), in[0])), G.Must(nn.Narrow(w("places"), 0, 3, count))))
	h = G.Must(nn.Mul(G.Must(nn.LayerNorm(h, w("scale"), nil, 1e-5)), w("gain")))
	wide := G.Must(G.Tanh(G.Must(nn.Linear(h, w("linear"), w("bias")))))
	h = G.Must(G.Tanh(G.Must(G.Mul(wide, w("plain")))))
	images := G.Must(nn.Conv2d(G.Must(G.Reshape(wide, []int{count, 1, 10, 20})), w("filters"), nil, nn.ConvOptions{Padding: [2]int{1, 1}}))
	images = G.Must(nn.Conv2d(images, w("depthwise"), nil, nn.ConvOptions{Groups: 5}))
	images = G.Must(nn.BatchNorm(images, nil, nil, g.State("mean", nil, 5), g.State("variance", nil, 5), nn.NormOptions{Frozen: true, Eps: 2}))
	cost := G.Must(G.Add(G.Must(nn.LinearCrossEntropy(h, w("table"), in[0])), G.Must(G.Mean(images))))
	return G.Nodes{
		cost, G.Must(G.Mul(h, G.Must(G.Transpose(w("table"))))), G.Must(G.Mul(w("linear"), w("scale"))), G.Must(G.Mul(w("bias"), w("plain"))),
		G.Must(G.Mul(w("scale"), w("scale"))), G.Must(G.Sum(w("plain"), 0)), w("bias"), through(w("scale"), func() error { return nil }),
	}, nil
}

func someIDs(count int) *tensor.Dense { return dense(G.Int, []float64{5, 199, 0, 77, 100}, count) }

func TestOpenedWeightsGiveTheBitsOfWidenedOnes(t *testing.T) {
	testkit.Balanced(t)
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
		f := &fixture{t, host, dt}
		widened := f.widened(readersIn("F32")).Func(readers)
		for _, dtype := range []string{"F16", "BF16", "F32", "F64"} {
			for _, skew := range []int{0, 1, 4, 8} {
				opened := f.open(f.publish(readersIn(dtype), skew)).Func(readers)
				for _, count := range []int{1, 70} {
					require.True(t, slices.EqualFunc(f.call(widened, someIDs(count)), f.call(opened, someIDs(count)), slices.Equal), "%v from %s, skewed by %d, on %d", dt, dtype, skew, count)
				}
			}
		}
	}
}

// copiedBytes returns how many bytes fn leaves allocated.
func copiedBytes(t *testing.T, fn func()) int64 {
	testkit.Settle() // or a collection during fn would take earlier garbage off the difference
	before := tracker.HostUsage().Allocated
	require.NoError(t, tidy.Do(func(*tidy.Scope) error {
		fn()
		return nil
	}))
	return tracker.HostUsage().Allocated - before
}

func TestOpenCopiesOnlyWhatIsTrained(t *testing.T) {
	f := onHost(t)
	f.dt = G.Float32
	tensors := readersIn("BF16")
	tensors["zz.quantised"], tensors["zy.positions"] = published{"F8_E4M3", []int{33}}, published{"I64", []int{1, 4}}
	path := f.publish(tensors, 8)
	original := must(os.ReadFile(path))
	w, twin := f.open(path), f.widened(readersIn("BF16"))
	fn := w.Func(readers)
	require.Zero(t, copiedBytes(t, func() { f.call(fn, someIDs(7)) }))

	training := func() model.Training {
		return model.Training{Groups: []model.Group{{Solver: sgd(0.5), Match: prefixed("linear")}}}
	}
	trainer := must(w.Trainer(readers, training()))
	require.InDelta(t, 2*4*200*67, copiedBytes(t, func() { f.train(trainer, someIDs(7)) }), 20_000, "one weight and its gradient")
	f.train(must(twin.Trainer(readers, training())), someIDs(7))
	require.NotEqual(t, tensors["linear"].elements("linear"), f.get(w, "linear"))
	require.Equal(t, f.call(twin.Func(readers), someIDs(7)), f.call(fn, someIDs(7)), "a function that read the weight as narrow sees its new value")
	require.Equal(t, original, must(os.ReadFile(path)))

	saved := f.file()
	require.NoError(t, trainer.Save(saved))
	resumed := f.open(path)
	resumer := must(resumed.Trainer(readers, training()))
	require.InDelta(t, 2*4*200*67, copiedBytes(t, func() { require.NoError(t, resumer.Load(saved)) }), 20_000, "the frozen weights stay in the file")
	f.train(trainer, someIDs(3))
	f.train(resumer, someIDs(3))
	require.Equal(t, f.get(w, "linear"), f.get(resumed, "linear"))
	require.Equal(t, w.Names(), f.open(saved).Names(), "Open takes a checkpoint's weights alone")

	require.NoError(t, resumed.Close()) // or Windows would keep its file from being replaced
	require.NoError(t, w.Set("bias", dense(f.dt, []float64{0.3}, 200)))
	want := typesIn(path)
	want["linear"], want["bias"] = "F32", "F32"
	require.NoError(t, w.Save(path), "over the open file")
	require.Equal(t, want, typesIn(path))
	require.Equal(t, f.call(f.open(path).Func(readers), someIDs(7)), f.call(fn, someIDs(7)))
}

func TestACheckpointOfOpenedWeightsResumesWithoutTheirFile(t *testing.T) {
	f := onHost(t)
	for _, dtype := range []string{"F16", "F32"} {
		training := func() model.Training {
			return model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver(), Match: prefixed("scale")}}}
		}
		first, saved := must(f.open(f.publish(readersIn(dtype), 0)).Trainer(readers, training())), f.file()
		f.train(first, someIDs(4))
		require.NoError(t, first.Save(saved))
		_, second := f.trainer(readers, training())
		require.NoError(t, second.Load(saved))
		require.Equal(t, f.run(first, someIDs(4)), f.run(second, someIDs(4)))
	}
}

func TestATrainerSetsAnOpenedStatistic(t *testing.T) {
	f := onHost(t)
	tensors := map[string]published{"mean": {"F16", []int{2}}, "variance": {"F16", []int{2}}}
	w := f.open(f.publish(tensors, 0))
	f.run(must(w.Trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
		return G.Must(G.Sum(G.Must(nn.BatchNorm(in[0], nil, nil, g.State("mean", nil, 2), g.State("variance", nil, 2), nn.NormOptions{Momentum: 0.5}))))
	}), model.Training{})), dense(f.dt, []float64{1, 2, 3, 6}, 2, 2))
	before := tensors["mean"].elements("mean")
	f.near([]float64{(before[0] + 2) / 2, (before[1] + 4) / 2}, f.get(w, "mean"))
}

func TestOpenedTensorsKeepTheirTypesUntilAGraphAsks(t *testing.T) {
	f := onHost(t)
	tensors := map[string]published{"a": {"F32", []int{2}}, "b": {"I64", []int{1, 2}}, "c": {"BF16", nil}}
	w := f.open(f.publish(tensors, 3))
	for name, dt := range map[string]tensor.Dtype{"a": G.Float32, "b": tensor.Int64, "c": G.Float64} {
		require.Equal(t, dt, must(w.Get(name)).Dtype())
	}
	require.Equal(t, tensors["c"].elements("c"), f.get(w, "c"))
	f.call(w.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node { return g.Weight("a", nil, 2) })))
	require.Equal(t, tensors["a"].elements("a"), must(w.Get("a")).Data())
}

func TestAskingOpenedWeightsWronglyNamesTheCause(t *testing.T) {
	f := onHost(t)
	w := f.open(f.publish(map[string]published{
		"bert.layer.1.weight": {"F16", []int{2, 3}}, "layer.2.weight": {"F16", []int{3}}, "norm.gamma": {"F16", []int{3}},
		"positions": {"I64", []int{3}}, "quantised": {"F8_E4M3", []int{3}},
	}, 0))
	for name, want := range map[string]string{
		"layer.1.weight":      `nearest are ["bert.layer.1.weight" "layer.2.weight"`,
		"norm.gama":           `nearest are ["norm.gamma"`,
		"bert.layer.1.weight": "of shape (2, 3), not a float64 of shape (3)",
		"positions":           "is a int64 of shape (3), not a float64",
		"quantised":           `"F8_E4M3", which cannot be read as a float64`,
	} {
		_, err := w.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node { return g.Weight(name, nil, 3) })).Call(ctx)
		require.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, errOf(w.Get("quantised")), "F8_E4M3")
	require.ErrorContains(t, errOf(model.Open(f.file(), G.Int)), "Float32 or Float64")
	require.ErrorIs(t, errOf(model.Open(f.file(), G.Float32)), os.ErrNotExist)
}

func TestAFileThatChangesUnderARunIsAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows lets nobody shorten a mapped file")
	}
	testkit.WithThreads(t, func(t *testing.T) {
		f := &fixture{t, host, G.Float32}
		changes := map[string]func(path string) error{
			"cut short": func(path string) error { return os.Truncate(path, 5000) },
			"written over": func(path string) error {
				later := time.Now().Add(time.Second) // a file's times may be coarse
				return errors.Join(os.WriteFile(path, make([]byte, must(os.Stat(path)).Size()), 0o666), os.Chtimes(path, later, later))
			},
		}
		for cause, change := range changes {
			for _, dtype := range []string{"BF16", "F32"} {
				for _, rows := range []int{1, 130} { // by Gonum, and by our own products
					path := f.publish(map[string]published{"w": {dtype, []int{400, 300}}}, 0)
					w := f.open(path)
					fn := w.Func(single(func(g *model.Graph, in G.Nodes) *G.Node {
						return G.Must(nn.Linear(through(in[0], sync.OnceValue(func() error { return change(path) })), g.Weight("w", nil, 400, 300), nil))
					}))
					for range 2 {
						require.ErrorContains(t, errOf(fn.Call(ctx, dense(f.dt, []float64{1}, rows, 300))), cause)
					}
					require.ErrorContains(t, errOf(w.Get("w")), cause)
					require.ErrorContains(t, w.Save(f.file()), cause)
				}
			}
		}
	})
}

func TestALossReadsAMappedWeightAsAProductDoes(t *testing.T) {
	f := &fixture{t, host, G.Float32}
	tensors := map[string]published{"head": {"F32", []int{702, 134}}, "gain": {"F32", []int{134}}}
	var meanwhile func() error
	loss := single(func(g *model.Graph, in G.Nodes) *G.Node {
		x := G.Must(G.Tanh(G.Must(nn.Mul(through(in[0], func() error { return meanwhile() }), g.Weight("gain", nil, 134)))))
		return G.Must(nn.LinearCrossEntropy(x, g.Weight("head", nil, 702, 134), in[1]))
	})
	inputs := []tensor.Tensor{dense(f.dt, draw(2, 2*134), 2, 134), someIDs(2)} // so few rows that Gonum multiplies them
	trained := func(w *model.Weights) []float64 {
		f.train(must(w.Trainer(loss, model.Training{Groups: []model.Group{{Solver: sgd(1000), Match: prefixed("gain")}}})), inputs...)
		return f.get(w, "gain")
	}
	meanwhile = func() error { return nil }
	path := f.publish(tensors, 4)
	w := f.open(path)
	require.Equal(t, trained(f.widened(tensors)), trained(w))
	if runtime.GOOS != "windows" {
		meanwhile = func() error { return os.Truncate(path, 5000) }
		require.ErrorContains(t, errOf(w.Func(loss).Call(ctx, inputs...)), "cut short")
	}
}

func TestOpenedWeightsAreSafeToTrainAndCloseDuringCalls(t *testing.T) {
	f := onHost(t)
	w := f.open(f.publish(readersIn("F16"), 0))
	fn := w.Func(readers)
	var callers sync.WaitGroup
	for i := range 3 {
		callers.Go(func() {
			var err error
			for err == nil {
				err = tidy.Do(func(*tidy.Scope) error { return errOf(fn.Call(ctx, someIDs(1+i))) })
			}
			if !strings.Contains(err.Error(), "closed") {
				t.Error(err)
			}
		})
	}
	for _, name := range []string{"bias", "table", "filters"} {
		f.train(must(w.Trainer(readers, model.Training{Groups: []model.Group{{Solver: sgd(0.1), Match: prefixed(name)}}})), someIDs(2))
	}
	require.NoError(t, w.Close())
	finishes(t, callers.Wait)
	require.ErrorContains(t, errOf(w.Get("scale")), "closed")
}

func TestMemoryCountsMappedWeights(t *testing.T) {
	needRSS(t)
	const variable, rows, width = "TIDY_TEST_FILE", 4096, 512
	if os.Getenv(variable) == "" {
		tensors := map[string]published{}
		for _, name := range []string{"frozen", "trained", "unused"} {
			tensors[name] = published{"BF16", []int{rows, width}}
		}
		t.Setenv(variable, (&fixture{T: t}).publish(tensors, 0))
	}
	body := func(f *fixture, memory int64) {
		training := model.Training{Groups: []model.Group{{Solver: sgd(0.1), Match: prefixed("trained")}}, Memory: memory, Options: []graph.Option{graph.Seed(1)}}
		trainer := must(f.open(os.Getenv(variable)).Trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
			h := G.Must(nn.Embedding(g.Weight("trained", nil, rows, width), in[0]))
			return G.Must(nn.CrossEntropy(G.Must(nn.Linear(h, g.Weight("frozen", nil, rows, width), nil)), in[0]))
		}), training))
		footprint, err := trainer.Footprint(ids(32))
		if err != nil {
			fmt.Println(err)
			return
		}
		require.EqualValues(f, (2+4)*rows*width, footprint.Weights)
		for range 3 {
			f.train(trainer, ids(32))
		}
		require.NoError(f, trainer.Save(f.file()))
		require.LessOrEqual(f, statusOf("VmHWM"), memory)
		require.Greater(f, statusOf("VmHWM"), memory-12*mib)
		fmt.Println("trained")
	}
	least := numberAfter("the least that works is ", inChild(t, mib, body))
	require.Contains(t, inChild(t, least, body), "trained")
}
