// Command train trains a convnet on Fashion-MNIST twice from one seed, on stock
// Gorgonia and on tensortidy, each in a process of its own. It prints what each
// run cost, and fails if the loss of any step differs.
//
// With -gpu, in a build with -tags tidycuda, tensortidy trains on the GPU. Its last bits
// then differ, so the first steps must be near stock's, and the model must learn.
//
// With -checkpoint only tensortidy trains. It goes on from the file, and saves to it at the
// end, on an interrupt and when the guard stops it.
package main

import (
	"embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"os/exec"
	"runtime"

	"github.com/tensortidy/tensortidy/gc"
)

// sample/README.md credits the data.
//
//go:embed sample/*.gz
var sample embed.FS

// sideVariable tells a child process which run it is.
const sideVariable = "TIDY_TRAIN_SIDE"

type settings struct {
	data, report string
	steps        int
	seed         uint64
	capacity     int64
	checkpoint   string
	gpu          bool
}

func main() {
	log.SetFlags(0)
	var s settings
	flag.StringVar(&s.data, "data", "", "read the four IDX files, gzipped or not, from this `folder` instead of the sample")
	flag.StringVar(&s.report, "report", "", "write the tensortidy run's memory timeline to this HTML `file`")
	flag.IntVar(&s.steps, "steps", 200, "training steps, of 40 images each")
	flag.Uint64Var(&s.seed, "seed", 1, "the seed of the initial weights")
	flag.Int64Var(&s.capacity, "capacity", 0, "have the stop guard assume this many `MiB` of memory")
	flag.BoolVar(&s.gpu, "gpu", false, "have tensortidy train on the GPU; needs -tags tidycuda")
	flag.StringVar(&s.checkpoint, "checkpoint", "", "train on tensortidy alone, going on from this `file` until -steps are done, and save to it")
	flag.Parse()
	if err := run(s); err != nil {
		log.Fatal("train: ", err)
	}
}

func run(s settings) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: a data folder goes after -data", flag.Arg(0))
	case s.steps < 1:
		return fmt.Errorf("-steps is %d, and must be at least 1", s.steps)
	}
	if _, err := gc.Configure(gc.Capacity(s.capacity << 20)); err != nil {
		return fmt.Errorf("-capacity: %w", err)
	}
	if s.checkpoint != "" {
		return trainFromCheckpoint(s)
	}
	var o outcome
	var err error
	switch os.Getenv(sideVariable) {
	case "":
		return compare(s)
	case "stock Gorgonia":
		s.report = ""
		o, err = train(stock, s)
	default:
		o, err = trainTidied(s)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(o)
}

func (s settings) load() (trainSet, testSet dataset, err error) {
	from := source{os.DirFS(s.data), s.data}
	if s.data == "" {
		from.FS, err = fs.Sub(sample, "sample")
	} else if info, statErr := os.Stat(s.data); statErr != nil || !info.IsDir() {
		err = fmt.Errorf("-data %s is not a folder", s.data)
	}
	if err == nil {
		trainSet, err = from.load("train")
	}
	if err == nil {
		testSet, err = from.load("t10k")
	}
	return trainSet, testSet, err
}

func compare(s settings) error {
	trainSet, testSet, err := s.load()
	if err != nil {
		return err
	}
	if s.report != "" { // find out now, not after two runs
		f, err := os.OpenFile(s.report, os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return fmt.Errorf("-report: %w", err)
		}
		_ = f.Close() // nothing was written
	}
	if s.gpu { // find out now whether there is one
		dev, err := s.open()
		if err != nil {
			return fmt.Errorf("-gpu: %w", err)
		}
		if err := dev.Close(); err != nil {
			return err
		}
	}
	fmt.Printf("Fashion-MNIST: %d images to train on, %d held out\n", len(trainSet.labels), len(testSet.labels))
	a, err := spawn("stock Gorgonia")
	if err != nil {
		return err
	}
	b, err := spawn("tensortidy")
	if err != nil {
		return err
	}
	printTable(a, b)
	verdict := fmt.Sprintf("The loss was the same to the last bit at all %d steps.", s.steps)
	if s.gpu {
		verdict, err = judgeGPU(a, b)
	} else {
		err = sameLosses(a.LossBits, b.LossBits)
	}
	if err != nil {
		return err
	}
	fmt.Printf("\n%s\n", verdict)
	if s.report != "" {
		fmt.Printf("The timeline is in %s. Recording it added to tensortidy's figures.\n", s.report)
	}
	return nil
}

// spawn trains on one side in a child process, so that the memory figures are that side's alone.
func spawn(side string) (o outcome, err error) {
	cmd, err := thisProgram(os.Args[1:]...)
	if err != nil {
		return o, err
	}
	fmt.Println(side)
	cmd.Env, cmd.Stderr = append(os.Environ(), sideVariable+"="+side), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return o, fmt.Errorf("the run on %s failed: %w", side, err)
	}
	err = json.Unmarshal(out, &o)
	return o, err
}

// thisProgram returns a command that runs this program again, under the same emulator if there is one.
func thisProgram(args ...string) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if path, err := exec.LookPath(emulator()); err == nil {
		return exec.Command(path, append([]string{program}, args...)...), nil
	}
	return exec.Command(program, args...), nil
}

// emulator returns the path of the qemu-user that runs this program, or "". qemu makes
// /proc/self/exe name the program, and leaves the link of a thread naming qemu itself.
func emulator() string {
	program, _ := os.Readlink("/proc/self/exe")
	running, _ := os.Readlink("/proc/thread-self/exe")
	if runtime.GOOS != "linux" || running == program {
		return ""
	}
	return running
}

func sameLosses(a, b []uint32) error {
	if len(a) != len(b) {
		return errors.New("the runs took different numbers of steps")
	}
	for i := range a {
		if a[i] != b[i] {
			return fmt.Errorf("the loss differs at step %d: %v on stock Gorgonia, %v on tensortidy", i+1, math.Float32frombits(a[i]), math.Float32frombits(b[i]))
		}
	}
	return nil
}

// Adam divides by each gradient's own size, so rounding grows from step to step, and only the first can be compared.
const (
	comparedSteps = 5
	tolerance     = 1e-3
	accuracySlack = 0.05
)

// judgeGPU checks that the first losses are near stock's, and that the accuracy is not much lower.
func judgeGPU(stock, gpu outcome) (string, error) {
	steps, worst := min(comparedSteps, len(stock.LossBits)), 0.0
	for i := range steps {
		want, got := float64(math.Float32frombits(stock.LossBits[i])), float64(math.Float32frombits(gpu.LossBits[i]))
		if worst = max(worst, math.Abs(got/want-1)); !(worst <= tolerance) {
			return "", fmt.Errorf("the loss at step %d is %.6g on stock Gorgonia and %.6g on the GPU, which differ by more than %g of it", i+1, want, got, tolerance)
		}
	}
	if gpu.Accuracy < stock.Accuracy-accuracySlack {
		return "", fmt.Errorf("the model did not learn on the GPU: its accuracy is %.1f%%, and stock's %.1f%%", 100*gpu.Accuracy, 100*stock.Accuracy)
	}
	return fmt.Sprintf("The first %d losses were within %.1e of stock's, where %g is allowed, and the accuracy is at most %g points below.",
		steps, worst, tolerance, 100*accuracySlack), nil
}

func printTable(a, b outcome) {
	fmt.Printf("\n%-20s %16s %16s %8s\n", "", "stock Gorgonia", "tensortidy", "ratio")
	row := func(name, format string, figure func(outcome) float64) {
		ratio := "-"
		if figure(a) > 0 {
			ratio = fmt.Sprintf("%.3f", figure(b)/figure(a))
		}
		fmt.Printf("%-20s %16s %16s %8s\n", name, fmt.Sprintf(format, figure(a)), fmt.Sprintf(format, figure(b)), ratio)
	}
	row("final loss", "%.8f", func(o outcome) float64 { return float64(math.Float32frombits(o.LossBits[len(o.LossBits)-1])) })
	row("held-out accuracy", "%.1f%%", func(o outcome) float64 { return 100 * o.Accuracy })
	row("time per step", "%.1f ms", func(o outcome) float64 { return o.Sample.Time.Seconds() * 1000 })
	row("heap bytes per step", "%.2f MiB", func(o outcome) float64 { return o.Sample.HeapBytes / (1 << 20) })
	row("GC cycles", "%.0f", func(o outcome) float64 { return float64(o.Sample.GCCycles) })
	if a.Sample.PeakRSS > 0 { // not every system reports it
		row("peak RSS", "%.1f MiB", func(o outcome) float64 { return float64(o.Sample.PeakRSS) / (1 << 20) })
	}
	if b.GPUPeak > 0 {
		fmt.Printf("%-20s %16s %12.1f MiB\n", "peak on the GPU", "-", float64(b.GPUPeak)/(1<<20))
	}
}
