// Command tidyvet reports tensors that outlive their scope and other mistakes of ownership,
// and calls from which Gorgonia builds a wrong graph.
//
//	go run github.com/tensortidy/tensortidy/tidy/tidyvet/cmd/tidyvet ./...
//	go vet -vettool=$(which tidyvet) ./...
//
// docs/tidyvet.md lists its reports.
package main

import (
	"flag"
	"fmt"
	"os"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/multichecker"

	"github.com/tensortidy/tensortidy/tidy/tidyvet"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/builder"
)

var analyzers = []*analysis.Analyzer{tidyvet.Analyzer, builder.Analyzer}

func main() {
	flag.Usage = usage
	multichecker.Main(analyzers...)
}

// usage answers -h, for which multichecker would list only the flags.
func usage() {
	fmt.Fprint(os.Stderr, "Usage: tidyvet [-flag] [package]\n\n")
	for _, a := range analyzers {
		fmt.Fprintf(os.Stderr, "%s: %s\n\n", a.Name, a.Doc)
	}
	fmt.Fprintln(os.Stderr, "Flags:")
	flag.PrintDefaults()
}
