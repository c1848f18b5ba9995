//go:build tidycuda && linux

package testdriver

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

static long call(const char *name, long argument) {
	long (*hook)(long) = (long (*)(long))dlsym(RTLD_DEFAULT, name);
	return hook ? hook(argument) : -1;
}
*/
import "C"

import "unsafe"

func call(name string, argument int) int {
	text := C.CString("tidy_test_" + name)
	defer C.free(unsafe.Pointer(text))
	return int(C.call(text, C.long(argument)))
}

func callWithText(name, argument string) {
	text := C.CString(argument)
	defer C.free(unsafe.Pointer(text))
	call(name, int(uintptr(unsafe.Pointer(text))))
}
