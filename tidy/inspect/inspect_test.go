package inspect_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/inspect"
	"github.com/tensortidy/tensortidy/tracker"
)

func kib(n int) *tensor.Dense { return tidy.New(tensor.Of(tensor.Uint8), tensor.WithShape(n<<10)) }

func in(name string, fn func()) {
	_ = tidy.Do(func(*tidy.Scope) error { fn(); return nil }, tidy.Name(name))
}

func ExampleProfile() {
	_, report, _ := inspect.Profile(func(*tidy.Scope) (tensor.Tensor, error) {
		x := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(256))
		return tensor.Add(x, x)
	})
	fmt.Println(report.NewBytes, report.SurvivingBytes, report.PeakBytes)
	// Output: 2048 1024 2048
}

func TestProfileAccountsByScopeAndOperation(t *testing.T) {
	testkit.Balanced(t)
	g := G.NewGraph()
	x := G.NodeFromAny(g, tensor.Ones(G.Float32, 16, 16), G.WithName("x"))
	G.Must(G.Sum(G.Must(G.SoftMax(G.Must(G.Mul(x, x))))))
	vm, err := graph.NewMachine(g)
	require.NoError(t, err)
	var kept *tensor.Dense
	failure := errors.New("failure")
	result, r, err := inspect.Profile(func(*tidy.Scope) (*tensor.Dense, error) {
		in("load", func() { kib(8); kept = tidy.Keep(kib(2)); tidy.Dispose(tidy.Keep(kib(1))); testkit.AwaitTick() })
		in("model", func() { require.NoError(t, vm.RunAll()) })
		return kib(4), failure
	}, tidy.Name("step"))
	require.Same(t, failure, err)
	require.False(t, tidy.Disposed(result) || tidy.Disposed(kept))
	require.Equal(t, [3]int64{16<<10 + 4, 6 << 10, 10 << 10}, [3]int64{r.NewBytes, r.SurvivingBytes, r.PeakBytes})
	require.Positive(t, r.Scopes[0].Time)
	require.Equal(t, inspect.Row{Name: "step/load", Time: r.Scopes[0].Time, Buffers: 3, NewBytes: 11 << 10, SurvivingBytes: 2 << 10, PeakBytes: 10 << 10}, r.Scopes[0])
	require.Regexp(t, `1 KiB +0 B +1 KiB +1 +\S+ +Mul #1, shape \(16, 16\), near "x"\n`, r.String())
	names := func(rows []inspect.Row) (names []string) {
		for _, row := range rows {
			names = append(names, strings.Fields(row.Name)[0])
		}
		return names
	}
	require.Equal(t, []string{"Mul", "Sum"}, names(r.Ops), "the softmax overwrites its operand")
	require.ElementsMatch(t, []string{"Mul", "SoftMax", "Sum"}, names(r.Slowest))
	require.True(t, slices.IsSortedFunc(r.Slowest, func(a, b inspect.Row) int { return cmp.Compare(b.Time, a.Time) }))
}

func TestRecordingsTellAGraphsBuffersApartByNode(t *testing.T) {
	g := G.NewGraph()
	h := G.NodeFromAny(g, tensor.Ones(G.Float32, 16, 16), G.WithName("x"))
	for _, name := range []string{"w1", "<w2>"} {
		h = G.Must(G.Mul(h, G.NodeFromAny(g, tensor.Ones(G.Float32, 16, 16), G.WithName(name))))
	}
	vm, err := graph.NewMachine(g)
	require.NoError(t, err)
	r := inspect.Record()
	in("model", func() { require.NoError(t, vm.RunAll()) })
	r.Stop()

	var page, data bytes.Buffer
	require.NoError(t, errors.Join(r.WriteTimeline(&page), r.WritePprof(&data)))
	require.Contains(t, page.String(), "near &#34;w1&#34;")
	require.Contains(t, page.String(), "near &#34;&lt;w2&gt;&#34;")
	p, err := profile.Parse(&data)
	require.NoError(t, err)
	var leaves []string
	for _, s := range p.Sample {
		leaves = append(leaves, s.Location[0].Line[0].Function.Name)
	}
	require.ElementsMatch(t, []string{`Mul #2, shape (16, 16), near "w1"`, `Mul #4, shape (16, 16), near "<w2>"`}, leaves)
}

func TestProfileShowsAMissingTrack(t *testing.T) {
	x := tensor.Ones(tensor.Float32, 1<<18)
	profile := func() inspect.Report {
		tracker.TrimHost(0)
		_, r, err := inspect.Profile(func(*tidy.Scope) (tensor.Tensor, error) { return tensor.Add(x, x) })
		require.NoError(t, err)
		return r
	}
	r := profile()
	require.GreaterOrEqual(t, r.UntrackedBytes, int64(1<<20))
	require.Contains(t, r.String(), "tidy.Track")
	tidy.Track(x)
	r = profile()
	require.Less(t, r.UntrackedBytes, int64(256<<10), "the pool's growth is not untracked")
	require.NotContains(t, r.String(), "tidy.Track")
}

func TestOverlappingProfilesKeepSeparatePeaks(t *testing.T) {
	var wg, together sync.WaitGroup
	together.Add(2)
	for _, size := range []int{1, 100} {
		wg.Go(func() {
			inner, outer, _ := inspect.Profile(func(*tidy.Scope) (inspect.Report, error) {
				kib(size)
				_, inner, err := inspect.Profile(func(*tidy.Scope) (int, error) {
					kib(size)
					together.Done()
					together.Wait()
					return 0, nil
				})
				return inner, err
			})
			assert.Equal(t, [2]int64{int64(size) << 10, int64(size) << 11}, [2]int64{inner.PeakBytes, outer.PeakBytes})
		})
	}
	wg.Wait()
}

func leak() *tensor.Dense { return tidy.New(tensor.Of(tensor.Uint8), tensor.WithShape(3<<20)) }

func TestGoToolPprofOpensTheProfile(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil && runtime.GOOS == "windows" {
		t.Skip("there is no go.exe, as under Wine")
	}
	before := kib(7000)
	r := inspect.Record()
	held := leak()
	for range 5 {
		in("step", func() { kib(1024) })
	}
	tidy.Dispose(before)
	r.Stop()
	r.Stop()
	tidy.Dispose(held, kib(9000))
	var data bytes.Buffer
	file := filepath.Join(t.TempDir(), "tensors.pb.gz")
	require.NoError(t, errors.Join(r.WritePprof(&data), os.WriteFile(file, data.Bytes(), 0o600)))
	top := func(args ...string) string {
		out, err := exec.Command("go", append(append([]string{"tool", "pprof", "-top"}, args...), file)...).CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	}
	require.Regexp(t, `(?s)inuse_space.*100% of 3MB total.*\n +3MB +100% .*inspect_test.leak`, top())
	require.Regexp(t, `(?s)of 8MB total.*\n +5MB +62.50% [^\n]*inspect_test.kib`, top("-sample_index=alloc_space"))
}

func timeline(t *testing.T, r *inspect.Recorder) string {
	var page strings.Builder
	require.NoError(t, r.WriteTimeline(&page))
	return page.String()
}

func TestTheTimelineShowsThePeakAndKeepsNamesAsText(t *testing.T) {
	r := inspect.Record()
	defer r.Stop()
	forced := 0 // a scope may force one too, for an earlier test's garbage
	defer tracker.Watch(func(e tracker.Event) {
		if e.Kind == tracker.Collection {
			forced++
		}
	})()
	require.Contains(t, timeline(t, r), "No tracked buffer")
	in(`</title><script>alert("x")</script>&`, func() { kib(3); kib(3) })
	in("later", func() { kib(1) })
	tracker.Collect()
	page := timeline(t, r)
	require.Contains(t, page, "peaked at <b>6 KiB</b>")
	require.Contains(t, page, `<td class="number">6 KiB</td><td class="number">2</td><td>&lt;/title&gt;&lt;script&gt;`)
	require.NotContains(t, page, "<td>later")
	require.Positive(t, forced)
	require.Contains(t, page, fmt.Sprintf("a cleanup (%d)", forced))
	require.NotRegexp(t, `<script|src=|href=|ZgotmplZ|NaN`, page)
}

func TestARecordingIsBounded(t *testing.T) {
	r := inspect.Record()
	defer r.Stop()
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			in(fmt.Sprint("request ", i), func() { kib(1 + 500*(1-min(i, 1))) })
		}
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	few := heapAfter(0, 6000)
	require.Less(t, heapAfter(6000, 40_000)-few, int64(1<<20))
	page := timeline(t, r)
	require.Contains(t, page, "peaked at <b>501 KiB</b>")
	require.Contains(t, page, "(other)")
	require.Less(t, len(page), 2<<20)
}

func TestHandler(t *testing.T) {
	r := inspect.Record()
	defer r.Stop()
	get := func(h http.Handler, method, path string) string {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(method, path, nil))
		return fmt.Sprint(w.Code, " ", w.Header().Get("Content-Type"), " ", w.Body)
	}
	outer := tidy.Open(tidy.Name("server"), tidy.Limit(1<<20))
	in("a\nb", func() {
		kib(2)
		require.Regexp(t, `^200 text/plain.*\n"server" on goroutine \d+: 2 KiB in 1 buffers, peak 2 KiB, limit 1 MiB\n  "a\\nb" on`, get(inspect.Handler(nil), "GET", "/x/scopes"))
	})
	require.NoError(t, outer.Close())
	require.Contains(t, get(inspect.Handler(r), "GET", "/x/"), `href="timeline"`)
	require.Contains(t, get(inspect.Handler(r), "GET", "/timeline"), "Live at the peak")
	require.Contains(t, get(inspect.Handler(r), "GET", "/x/profile"), "200 application/octet-stream \x1f\x8b")
	require.Regexp(t, "^404.*nothing is being recorded", get(inspect.Handler(nil), "GET", "/x/profile"))
	require.Regexp(t, "^404", get(inspect.Handler(r), "GET", "/x/else"))
	require.Regexp(t, "^405", get(inspect.Handler(r), "POST", "/x/scopes"))
	require.Regexp(t, "^404", get(http.DefaultServeMux, "GET", "/debug/vars"), "nothing is registered")
}

func TestVarIsMemoryAsJSON(t *testing.T) {
	testkit.Balanced(t)
	in("step", func() {
		kib(1)
		var got tidy.Stats
		require.NoError(t, json.Unmarshal([]byte(inspect.Var{}.String()), &got))
		require.Equal(t, tidy.Memory(), got)
	})
}

type stream struct{ Next func() int }

func TestAReportNamesWhatCausedDoubt(t *testing.T) {
	_, report, err := inspect.Profile(func(*tidy.Scope) (stream, error) {
		tidy.New(tensor.Of(tensor.Uint8), tensor.WithShape(1024))
		return stream{tidy.New(tensor.Of(tensor.Uint8), tensor.WithShape(2048)).Size}, nil
	})
	require.NoError(t, err)
	require.Contains(t, report.String(), "\n3 KiB went to the collector because a function in field Next of inspect_test.stream may hold a tensor: tag that field")
	require.Len(t, report.Doubts, 1)
}

func TestAReportPrintsNoControlCharacter(t *testing.T) {
	for name, want := range map[string]string{"a\x1b[2J\nb": `"a\x1b[2J\nb"`, "\u202eab": `"\u202eab"`, "\x9b": `"\x9b"`, "étape 一": "  étape 一\n"} {
		_, report, err := inspect.Profile(func(*tidy.Scope) (int, error) { return 0, nil }, tidy.Name(name))
		require.NoError(t, err)
		require.Contains(t, report.String(), want)
	}
}
