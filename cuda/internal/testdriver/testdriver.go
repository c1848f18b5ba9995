//go:build tidycuda && linux

// Package testdriver controls the test libcuda.so.1 whose source is in the folder
// below. It finds the library's hooks at run time, so that a test binary also
// starts with NVIDIA's.
package testdriver

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

static int call(const char *name, int argument) {
	int (*hook)(int) = (int (*)(int))dlsym(RTLD_DEFAULT, name);
	return hook ? hook(argument) : -1;
}
*/
import "C"

import (
	"fmt"
	"unsafe"
)

func call(name string, argument int) int {
	text := C.CString("tidy_test_" + name)
	defer C.free(unsafe.Pointer(text))
	return int(C.call(text, C.int(argument)))
}

// Loaded reports whether the process runs on the test library.
func Loaded() bool { return call("leaks", 0) >= 0 }

// Controls has the methods of the same names that the Go fake has.
type Controls struct{}

// FailIn makes the nth call from now fail.
func (Controls) FailIn(n int) (pending bool) { return call("fail_in", n) == 1 }

// MemoryCalls counts the allocations and frees so far.
func (Controls) MemoryCalls() int { return call("memory_calls", 0) }

// Audit lists the misuse since the last call, and whatever has not been given back.
func (Controls) Audit() (problems []string) {
	for _, what := range []string{"misuses", "leaks"} {
		if n := call(what, 0); n != 0 {
			problems = append(problems, fmt.Sprint(n, " ", what))
		}
	}
	return problems
}
