// Package pkgpath has the import paths of the libraries whose use the analysers check.
package pkgpath

import "strings"

// The roots of the libraries.
const (
	Tensor   = "gorgonia.org/tensor"
	Gorgonia = "gorgonia.org/gorgonia"
	Module   = "github.com/tensortidy/tensortidy"
)

// Below reports whether path is root or a package under it.
func Below(path, root string) bool { return path == root || strings.HasPrefix(path, root+"/") }

// IsLibrary reports whether a package, or its tests, is Gorgonia's or tensortidy's own. The analysers know what
// those do, and neither follow nor check their code. The examples and the bench are programs like any other.
func IsLibrary(path string) bool {
	path = strings.TrimSuffix(strings.TrimSuffix(path, ".test"), "_test")
	if Below(path, Module) {
		return !Below(path, Module+"/examples") && !Below(path, Module+"/bench") && !strings.Contains(path, "/testdata/")
	}
	return Below(path, Tensor) || Below(path, Gorgonia) || Below(path, "gorgonia.org/cu")
}
