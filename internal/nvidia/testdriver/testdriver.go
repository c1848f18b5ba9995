// Package testdriver controls the test libcuda.so.1 whose source is in the folder
// below. It finds the library's hooks at run time, so that a test binary also
// starts with NVIDIA's.
package testdriver

import "fmt"

// Loaded reports whether the process runs on the test library.
func Loaded() bool { return call("leaks", 0) >= 0 }

// Controls has the methods of the same names that the Go fake has.
type Controls struct{}

// FailIn makes the nth call from now fail.
func (Controls) FailIn(n int) (pending bool) { return call("fail_in", n) == 1 }

// MemoryCalls counts the allocations and frees so far.
func (Controls) MemoryCalls() int { return call("count", 1) }

// Audit lists the misuse since the last call, and whatever has not been given back.
func (Controls) Audit() (problems []string) {
	for _, what := range []string{"misuses", "leaks"} {
		if n := call(what, 0); n != 0 {
			problems = append(problems, fmt.Sprint(n, " ", what))
		}
	}
	return problems
}

// LastMisuse describes the latest misuse, such as a kernel's bad address or a race between its threads.
func LastMisuse() string {
	var text []byte
	for b := call("last_misuse", 0); b > 0; b = call("last_misuse", len(text)) {
		text = append(text, byte(b))
	}
	return string(text)
}

// Held counts the allocations, graphs and other things that have not been given back.
func Held() int { return call("leaks", 0) }

// Counts is what the driver was asked to do. A product of cuBLAS is one call, and one kernel.
type Counts struct {
	Calls, MemoryCalls int
	Kernels, Launches  int // all that ran, and those of them that were not in a graph
	Replays, Captures  int
	BytesUp, BytesDown int
	Binds              int
}

// Count returns what the whole process asks for while fn runs.
func Count(fn func()) (c Counts) {
	fields := []*int{&c.Calls, &c.MemoryCalls, &c.Kernels, &c.Launches, &c.Replays, &c.Captures, &c.BytesUp, &c.BytesDown, &c.Binds}
	for i, field := range fields {
		*field = call("count", i)
	}
	fn()
	for i, field := range fields {
		*field = call("count", i) - *field
	}
	return c
}

// Fault is a way for the driver to go wrong.
type Fault int

// The faults.
const (
	WrongBLAS Fault = -2 - iota
	WrongReplay
	RuinedCaptures
	NoKernelsRun // for counting what would take the processor too long
	NoBLAS
	wrongKernel
)

// Break has the driver go wrong until mend is called.
func Break(f Fault) (mend func()) {
	was := call("break", int(f))
	return func() { call("break", was) }
}

// BreakKernel has the kernel of that name give wrong numbers until mend is called.
func BreakKernel(name string) (mend func()) {
	callWithText("name_kernel", name)
	return Break(wrongKernel)
}

// SetCapacity gives each device so many bytes until restore is called.
func SetCapacity(bytes int) (restore func()) {
	was := call("capacity", bytes)
	return func() { call("capacity", was) }
}
