package tidyvet_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/checker"
	"golang.org/x/tools/go/packages"

	_ "github.com/tensortidy/tensortidy/tidy/graph" // so that a change to it or to tidy is not met with a cached result
	"github.com/tensortidy/tensortidy/tidy/tidyvet"
)

// TestReportsWhatIsWantedAndNothingElse runs on each package in testdata. There, a
// comment such as
//
//	// want `pattern`
//
// is on each line that must be reported, with a pattern for each report.
func TestReportsWhatIsWantedAndNothingElse(t *testing.T) {
	// SanityCheck sends each fact through its encoding, as go vet does.
	graph, err := checker.Analyze([]*analysis.Analyzer{tidyvet.Analyzer}, load(t), &checker.Options{SanityCheck: true})
	require.NoError(t, err)
	for _, action := range graph.Roots {
		t.Run(action.Package.Name, func(t *testing.T) {
			require.NoError(t, action.Err)
			wanted := wants(action.Package)
			for _, d := range action.Diagnostics {
				p := action.Package.Fset.Position(d.Pos)
				line := fmt.Sprintf("%s:%d", p.Filename, p.Line)
				i := slices.IndexFunc(wanted[line], func(pattern *regexp.Regexp) bool { return pattern.MatchString(d.Message) })
				if i < 0 {
					t.Errorf("%s: unwanted: %s", line, d.Message)
					continue
				}
				wanted[line] = slices.Delete(wanted[line], i, i+1)
			}
			for _, line := range slices.Sorted(maps.Keys(wanted)) {
				for _, pattern := range wanted[line] {
					t.Errorf("%s: missing: %s", line, pattern)
				}
			}
		})
	}
}

func TestAnalyzerIsValid(t *testing.T) {
	assert.NoError(t, analysis.Validate([]*analysis.Analyzer{tidyvet.Analyzer}))
}

// load takes the real tidy and Gorgonia from the build cache, where analysistest
// would check their types from source. They have no facts to give.
func load(t *testing.T) []*packages.Package {
	roots, err := packages.Load(&packages.Config{Mode: packages.LoadSyntax | packages.NeedModule, Dir: "testdata/cases"}, "./...")
	require.NoError(t, err)
	require.NotEmpty(t, roots)
	for _, pkg := range roots {
		require.Empty(t, pkg.Errors)
		maps.DeleteFunc(pkg.Imports, func(_ string, imported *packages.Package) bool { return !slices.Contains(roots, imported) })
	}
	return roots
}

var quoted = regexp.MustCompile("`([^`]*)`")

func wants(pkg *packages.Package) map[string][]*regexp.Regexp {
	wanted := map[string][]*regexp.Regexp{}
	for _, file := range pkg.Syntax {
		for _, group := range file.Comments {
			for _, comment := range group.List {
				_, patterns, _ := strings.Cut(comment.Text, "// want ")
				p := pkg.Fset.Position(comment.Pos())
				line := fmt.Sprintf("%s:%d", p.Filename, p.Line)
				for _, match := range quoted.FindAllStringSubmatch(patterns, -1) {
					wanted[line] = append(wanted[line], regexp.MustCompile(match[1]))
				}
			}
		}
	}
	return wanted
}
