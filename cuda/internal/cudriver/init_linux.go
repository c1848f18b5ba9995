//go:build tidycuda

package cudriver

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>

static int called, first;

// Package cu calls cuInit as it starts, and ends the process if that fails, as it
// does on a machine that has the driver and no visible GPU. The linker binds that
// call to this function, which keeps the first result for initError instead.
__attribute__((visibility("hidden"))) int cuInit(unsigned flags) {
	int (*real)(unsigned) = (int (*)(unsigned))dlsym(RTLD_NEXT, "cuInit");
	int result = real ? real(flags) : 3;
	if (called) return result;
	called = 1;
	first = result;
	return 0;
}

static int firstResult(void) { return first; }
*/
import "C"

import (
	"fmt"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

func initError() error {
	if code := C.firstResult(); code != 0 {
		return fmt.Errorf("cuInit failed with %w", driver.Code(code))
	}
	return nil
}
