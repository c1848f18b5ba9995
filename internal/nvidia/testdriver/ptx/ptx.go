// Package ptx translates PTX, the assembly language of NVIDIA's GPUs, into C, so that the test
// driver can run the very kernels that package cuda ships on the processor.
//
// Each instruction becomes one statement, and a kernel becomes a function that runs one thread.
// That is right only for threads that never talk to each other, so there is no shared memory,
// barrier, shuffle or atomic. The package knows little more than the instructions that our kernels
// use, and refuses any other. To add one, give it a row in forms and a case in the tests.
//
// The headers in the folder include give the C a GPU's arithmetic, and check every access to
// memory for its bounds, its alignment and a race with another thread.
package ptx

import (
	_ "embed"
	"fmt"
)

var (
	//go:embed include/machine.h
	machineHeader string
	//go:embed include/arithmetic.h
	arithmeticHeader string
	//go:embed include/memory.h
	memoryHeader string
)

// Translate returns one C file for a PTX module. It defines the array "kernels" of
// include/machine.h. It must be compiled with -fwrapv, -fno-strict-aliasing and -ffp-contract=off.
func Translate(source string) (c string, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case refusal:
			err = fmt.Errorf("ptx: line %d: %s", r.line, r.why)
		default:
			panic(r)
		}
	}()
	return machineHeader + arithmeticHeader + memoryHeader + translate(parse(source)), nil
}

// refusal is the panic that takes an error from deep in the parser or the translator up to Translate.
type refusal struct {
	line int
	why  string
}

func refuse(line int, format string, args ...any) {
	panic(refusal{line, fmt.Sprintf(format, args...)})
}
