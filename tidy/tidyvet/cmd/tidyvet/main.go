// Command tidyvet reports tensors that outlive their scope, and other mistakes of ownership.
//
//	go run github.com/tensortidy/tensortidy/tidy/tidyvet/cmd/tidyvet ./...
//	go vet -vettool=$(which tidyvet) ./...
//
// docs/tidyvet.md lists its reports.
package main

import (
	"golang.org/x/tools/go/analysis/singlechecker"

	"github.com/tensortidy/tensortidy/tidy/tidyvet"
)

func main() { singlechecker.Main(tidyvet.Analyzer) }
