// Package harness compares ways of doing the same work, each in a process of its
// own, and checks that they give the same results.
//
// A program lists its workloads, calls [Serve] first thing in main, and then
// [Compare]. Compare starts the same program again for every measurement, and
// Serve takes those processes over.
package harness

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/self"
)

// Workload is one job and the variants that do it. The first is the baseline.
type Workload struct {
	Name          string
	Warmup, Steps int // unmeasured steps, and then measured ones
	Variants      []Variant
}

// Variant is one way to do a Workload.
type Variant struct {
	Name string
	Env  []string // added to its process's environment, as in "GOGC=800"

	// Stock turns tensor's header pool back on, as it is in a program that does
	// not import tidy.
	Stock bool

	Setup func() (Program, error)

	// Peer stands in for Setup where the work is another program's, such as one in
	// another language. It measures that, and returns the number of every step.
	Peer func() (Sample, []float64, error)

	// Tolerance, if not zero, is for a variant that rounds otherwise. The number of
	// each step may then be off by that fraction of the baseline's greatest, and Final
	// is not compared. A Peer has no Final.
	Tolerance float64
}

// Program is a Variant that is ready to run.
type Program struct {
	// Step does one unit of work and returns a number, such as its loss. Every
	// variant without a Tolerance must return the same bits at every step.
	Step func() (float64, error)

	// Final, if set, returns more to compare, such as the weights: anything that
	// encoding/binary can write. It is not measured.
	Final func() ([]any, error)
}

const jobVariable = "TIDY_HARNESS_JOB"

type job struct{ Workload, Variant, Report string }

type report struct {
	Sample  Sample
	Results []uint64 // as bits, since JSON has no NaN
	Digest  []byte   // of what Final returned
}

// Serve does nothing unless Compare started this process. Then it measures one
// variant and exits.
func Serve(workloads ...Workload) {
	text := os.Getenv(jobVariable)
	if text == "" {
		return
	}
	if err := serve(text, workloads); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(text string, workloads []Workload) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	for _, w := range workloads {
		for _, v := range w.Variants {
			if w.Name != j.Workload || v.Name != j.Variant {
				continue
			}
			r, err := measure(w, v)
			if err != nil {
				return err
			}
			data, err := json.Marshal(r)
			return errors.Join(err, os.WriteFile(j.Report, data, 0o600))
		}
	}
	return errors.New("it was given to Compare but not to Serve")
}

func measure(w Workload, v Variant) (r report, err error) {
	if v.Stock {
		tensor.UsePool() //tidyvet:ignore as in a program that does not import tidy
	}
	p, err := v.Setup()
	if err != nil {
		return r, err
	}
	if p.Step == nil {
		return r, errors.New("its Program has no Step")
	}
	results := make([]float64, w.Warmup+w.Steps)
	var m *Meter
	for i := range results {
		if i == w.Warmup {
			m = NewMeter(w.Steps)
		}
		if results[i], err = p.Step(); err != nil {
			return r, fmt.Errorf("step %d: %w", i, err)
		}
		if m != nil {
			m.Lap()
		}
	}
	r.Sample = m.Sample()
	var final []any
	if p.Final != nil {
		if final, err = p.Final(); err != nil {
			return r, err
		}
	}
	h := sha256.New()
	for _, part := range final {
		if err := binary.Write(h, binary.LittleEndian, part); err != nil {
			return r, err
		}
	}
	r.Results, r.Digest = bitsOf(results), h.Sum(nil)
	return r, nil
}

// Compare runs the variants of w in turn, rounds times over, and fails if any
// gives other results than the baseline.
func Compare(w Workload, rounds int) (Result, error) {
	if err := w.check(rounds); err != nil {
		return Result{}, fmt.Errorf("harness: %s: %w", w.Name, err)
	}
	samples := make([][]Sample, len(w.Variants))
	var want report
	for range rounds {
		for i, v := range w.Variants {
			r, err := spawn(w, v)
			if want.Results == nil {
				want = r
			}
			if err == nil && !v.agrees(r, want) {
				err = fmt.Errorf("its results differ from those of the first run of %s", w.Variants[0].Name)
			}
			if err != nil {
				return Result{}, fmt.Errorf("harness: %s, %s: %w", w.Name, v.Name, err)
			}
			samples[i] = append(samples[i], r.Sample)
		}
	}
	return summarise(w, samples), nil
}

func bitsOf(results []float64) []uint64 {
	bits := make([]uint64, len(results))
	for i, x := range results {
		bits[i] = math.Float64bits(x)
	}
	return bits
}

func (v Variant) agrees(got, want report) bool {
	if v.Tolerance == 0 {
		return slices.Equal(got.Results, want.Results) && (v.Peer != nil || bytes.Equal(got.Digest, want.Digest))
	}
	var greatest float64
	for _, bits := range want.Results {
		if x := math.Abs(math.Float64frombits(bits)); x <= math.MaxFloat64 {
			greatest = max(greatest, x)
		}
	}
	return slices.EqualFunc(got.Results, want.Results, func(a, b uint64) bool {
		return a == b || math.Abs(math.Float64frombits(a)-math.Float64frombits(b)) <= v.Tolerance*greatest
	})
}

func (w Workload) check(rounds int) error {
	switch {
	case os.Getenv(jobVariable) != "":
		return errors.New("main must call Serve before Compare")
	case rounds < 1 || w.Steps < 1 || w.Warmup < 0 || len(w.Variants) == 0:
		return errors.New("want at least one round, one step and one variant")
	}
	for i, v := range w.Variants {
		if (v.Setup == nil) == (v.Peer == nil) || slices.ContainsFunc(w.Variants[:i], func(o Variant) bool { return o.Name == v.Name }) {
			return fmt.Errorf("variant %q needs a Setup or a Peer, and a name of its own", v.Name)
		}
	}
	return nil
}

func spawn(w Workload, v Variant) (r report, err error) {
	if v.Peer != nil {
		sample, results, err := v.Peer()
		return report{Sample: sample, Results: bitsOf(results)}, err
	}
	cmd, err := self.Command(os.Args[1:]...)
	if err != nil {
		return r, err
	}
	file, err := os.CreateTemp("", "harness")
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	j, err := json.Marshal(job{w.Name, v.Name, file.Name()})
	if err != nil {
		return r, err
	}
	cmd.Env = slices.Concat(os.Environ(), v.Env, []string{jobVariable + "=" + string(j)})
	if out, err := cmd.CombinedOutput(); err != nil {
		return r, fmt.Errorf("%w: %s", err, strings.TrimSpace(string(out)))
	}
	err = json.NewDecoder(file).Decode(&r)
	return r, err
}
