package tidyvet

import (
	"go/ast"
	"go/types"

	"golang.org/x/tools/go/analysis"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/waiver"
)

// Analyzer reports tensors, views and data slices that outlive their scope or are
// used once disposed, scopes that are never closed, and calls that are unsafe in
// a scope. The comment "//tidyvet:ignore reason" waives the statement on its line,
// or on the next if it stands alone.
var Analyzer = &analysis.Analyzer{
	Name: "tidyvet",
	Doc: `report tensors that outlive their scope

It follows what is made in a tidy.Tidy or tidy.Do function, or after tidy.Open,
through views, data slices and helpers. It reports what leaves the scope without
being kept, copied or returned; a use after Sweep, Dispose or Close; an Open with
no Close; a solver's Step or a yield in a scope; and tensor.UsePool.

To waive a report, put "//tidyvet:ignore reason" on its line or the line above.`,
	Run:       analyse,
	FactTypes: []analysis.Fact{new(fact)},
}

func analyse(pass *analysis.Pass) (any, error) {
	if pkgpath.IsLibrary(pass.Pkg.Path()) {
		return nil, nil
	}
	lib := importLibrary(pass)
	if !lib.tensors && !inWorkspace(pass.Module) {
		return nil, nil
	}
	waived := waiver.Read(pass)
	own := lowerPackage(pass, lib, waived)
	pass.ExportPackageFact(lib.export(pass.Pkg, own))
	if lib.tensors {
		report(pass, waived, append(usesOfPool(pass), check(pass, lib, own)...))
	}
	return nil, nil
}

// inWorkspace reports whether m is the user's own code, where a helper can hold
// a data slice without importing Gorgonia.
func inWorkspace(m *analysis.Module) bool {
	return m != nil && m.Version == "" && m.Path != "" && m.Path != "std" && m.Path != "cmd"
}

func usesOfPool(pass *analysis.Pass) (found []finding) {
	for _, file := range pass.Files {
		for node := range ast.Preorder(file) {
			id, ok := node.(*ast.Ident)
			if !ok || id.Name != "UsePool" {
				continue
			}
			if fn, ok := pass.TypesInfo.Uses[id].(*types.Func); ok && nameOf(fn) == tensorPath+".UsePool" {
				found = append(found, finding{pos: id.Pos(), category: "pool", message: poolMessage})
			}
		}
	}
	return found
}
