// Command ptxcc is the test driver's compiler. It turns a PTX module into a shared library for this
// processor, and prints the library's path, or else why it cannot.
//
//	ptxcc CACHE FILE
//
// It keeps libraries in the folder CACHE, since a large one takes the C compiler, $CC or cc, many seconds.
package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver/ptx"
)

// With -march=native, a fused multiply-add is one instruction where the processor has it.
var flags = strings.Fields(`-std=gnu11 -O2 -march=native -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno
	-fPIC -shared -Wl,-Bsymbolic -x c`)

func main() {
	if len(os.Args) != 3 {
		fmt.Println("usage: ptxcc CACHE FILE")
		os.Exit(2)
	}
	library, err := build(os.Args[1], os.Args[2])
	if err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	fmt.Print(library)
}

func build(cache, file string) (library string, err error) {
	source, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	c, err := ptx.Translate(string(source))
	if err != nil {
		return "", err
	}
	// The predefined macros tell one compiler, and one processor, from another.
	macros, err := compile("", "-dM", "-E")
	if err != nil {
		return "", err
	}
	library = filepath.Join(cache, fmt.Sprintf("%x.so", sha256.Sum256(fmt.Append(nil, flags, macros, c))))
	if _, err := os.Stat(library); err == nil {
		return library, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	partial := fmt.Sprint(library, ".", os.Getpid()) // another process may be building the same library
	if _, err := compile(c, "-o", partial, "-lm"); err != nil {
		return "", err
	}
	return library, os.Rename(partial, library)
}

// compile runs the C compiler on some source, and returns what it prints.
func compile(c string, args ...string) (string, error) {
	cmd := exec.Command(cmp.Or(os.Getenv("CC"), "cc"), slices.Concat(flags, []string{"-"}, args)...)
	cmd.Stdin = strings.NewReader(c)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("the C compiler failed: %w\n%s", err, out)
	}
	return string(out), nil
}
