// Package architecture_test holds the module to the section "Packages" of docs/architecture.md.
// It parses the source itself, so it sees the files of every system and build tag, and needs no go command.
package architecture_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/tensortidy/tensortidy/"
	page   = "docs/architecture.md"
	stock  = "tidy/internal/stock"
)

func TestTheModuleFollowsTheTableOfPackages(t *testing.T) {
	for _, problem := range problemsOf(t, os.DirFS("../..")) {
		t.Error(problem)
	}
}

func TestEachBrokenRuleIsNamed(t *testing.T) {
	const table = "## Packages\n| packages | job |\n| --- | --- |\n| `examples/...` | |\n| `a`, `b` | not `c` |\n| `internal/compile/ir` | |\n" +
		"| `tracker` | |\n| `internal/...` | |\n\n## Next\n| `c` | |\n"
	importing := func(p string) string { return fmt.Sprintf("//go:build plan9\n\npackage p\nimport _ %q\n", p) }
	sound := map[string]string{
		page: table, "examples/e/e.go": importing(module + "a"), "a/a.go": importing(module + "tracker"),
		"b/b.go": importing("gorgonia.org/gorgonia"), "b/b_test.go": importing(module + "a"), "b/testdata/x.go": "not Go",
		"internal/compile/ir/ir.go": importing(module + "internal/x"), "tracker/t.go": "package p",
		"internal/x/x.go": importing(module + "internal/y"), "internal/y/y.go": "package p",
	}
	problemsWith := func(name, text string) []string {
		files := fstest.MapFS{}
		for name, text := range sound {
			files[name] = &fstest.MapFile{Data: []byte(text)}
		}
		files[name] = &fstest.MapFile{Data: []byte(text)}
		return problemsOf(t, files)
	}
	require.Empty(t, problemsWith(page, table))
	for _, c := range []struct{ file, text, want string }{
		{"c/c.go", "package c", "package c is in no row"},
		{"a/sub/s.go", "package sub", "package a/sub is in no row"},
		{"tracker/up.go", importing(module + "a"), "tracker/up.go imports a, which is not in a lower row"},
		{"a/beside.go", importing(module + "b"), "a/beside.go imports b, which is not in a lower row"},
		{page, strings.Replace(table, "`b`", "`b`, `gone`", 1), "lists gone, which has no package"},
		{page, strings.Replace(table, "`b`", "`b`, `a`", 1), "lists a twice"},
		{"examples/e/e_test.go", importing(module + "internal/x"), "examples/e/e_test.go imports internal/x"},
		{"internal/compile/ir/t.go", importing(module + "tracker"), "internal/compile/ir imports tracker"},
		{"internal/y/g.go", importing("gorgonia.org/tensor"), "internal/compile/ir imports internal/x imports internal/y imports gorgonia.org/tensor"},
		{"tracker/g.go", importing("gorgonia.org/cu"), "tracker imports gorgonia.org/cu"},
		{"b/f.go", "package p\nvar _ = v.FieldByName(`op`)", "b/f.go uses FieldByName"},
	} {
		problems := problemsWith(c.file, c.text)
		require.Len(t, problems, 1, c.want)
		require.Contains(t, problems[0], c.want)
	}
}

// problemsOf returns a message for each rule that the module in root breaks.
func problemsOf(t *testing.T, root fs.FS) []string {
	c := checker{rows: map[string]int{}, imports: map[string][]string{}}
	text, err := fs.ReadFile(root, page)
	require.NoError(t, err)
	c.readTable(string(text))
	require.NoError(t, c.readSource(root))
	c.checkListed()
	c.checkDirection()
	c.checkExamples()
	c.checkIndependence()
	c.checkPrivateFields()
	return c.problems
}

// checker names a package of this module by its folder, and any other by its import path.
type checker struct {
	rows     map[string]int      // by each name in the table
	imports  map[string][]string // by package, without those of its tests
	files    []file
	problems []string
}

type file struct {
	name, pkg string
	isTest    bool
	imports   []string
	syntax    *ast.File // of a test, only as far as its imports
}

func (c *checker) report(format string, args ...any) {
	c.problems = append(c.problems, fmt.Sprintf(format, args...))
}

func (c *checker) packages() []string { return slices.Sorted(maps.Keys(c.imports)) }

// readTable takes the names in backquotes from the first column.
func (c *checker) readTable(text string) {
	_, section, _ := strings.Cut(text, "## Packages")
	section, _, _ = strings.Cut(section, "\n#")
	quoted := regexp.MustCompile("`([^`]+)`")
	for row, cell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(section, -1) {
		for _, match := range quoted.FindAllStringSubmatch(cell, -1) {
			if _, isListed := c.rows[match[1]]; isListed {
				c.report("%s lists %s twice", page, match[1])
			}
			c.rows[match[1]] = row
		}
	}
}

// readSource parses the Go files, but for those that the go command ignores.
func (c *checker) readSource(root fs.FS) error {
	return fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		isIgnored := strings.HasPrefix(d.Name(), ".") || strings.HasPrefix(d.Name(), "_") || d.Name() == "testdata"
		switch {
		case d.IsDir() && isIgnored:
			return fs.SkipDir
		case d.IsDir() || isIgnored || path.Ext(name) != ".go":
			return nil
		}
		return c.readFile(root, name)
	})
}

func (c *checker) readFile(root fs.FS, name string) error {
	text, err := fs.ReadFile(root, name)
	if err != nil {
		return err
	}
	f := file{name: name, pkg: path.Dir(name), isTest: strings.HasSuffix(name, "_test.go")}
	mode := parser.SkipObjectResolution
	if f.isTest {
		mode |= parser.ImportsOnly
	}
	if f.syntax, err = parser.ParseFile(token.NewFileSet(), name, text, mode); err != nil {
		return err
	}
	for _, spec := range f.syntax.Imports {
		imported := strings.Trim(spec.Path.Value, "\"`")
		if strings.HasPrefix(imported, module) || isUnder(imported, "gorgonia.org") {
			f.imports = append(f.imports, strings.TrimPrefix(imported, module))
		}
	}
	c.files = append(c.files, f)
	if !f.isTest {
		c.imports[f.pkg] = append(c.imports[f.pkg], f.imports...)
	}
	return nil
}

func isUnder(pkg, folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") }

// entryFor returns the most specific name in the table that matches a package, or "".
func (c *checker) entryFor(pkg string) string {
	if _, ok := c.rows[pkg]; ok {
		return pkg
	}
	for folder := pkg; folder != "."; folder = path.Dir(folder) {
		if _, ok := c.rows[folder+"/..."]; ok {
			return folder + "/..."
		}
	}
	return ""
}

func (c *checker) checkListed() {
	isUsed := map[string]bool{}
	for _, pkg := range c.packages() {
		entry := c.entryFor(pkg)
		if entry == "" {
			c.report("package %s is in no row of the table in %s: add `%s` below all that import it, and above all that it imports", pkg, page, pkg)
		}
		isUsed[entry] = true
	}
	for _, entry := range slices.Sorted(maps.Keys(c.rows)) {
		if !isUsed[entry] {
			c.report("%s lists %s, which has no package: remove it, or correct its name", page, entry)
		}
	}
}

func (c *checker) checkDirection() {
	for _, f := range c.files {
		for _, imported := range f.imports {
			from, to := c.entryFor(f.pkg), c.entryFor(imported)
			if !f.isTest && from != "" && to != "" && from != to && c.rows[to] <= c.rows[from] {
				c.report("%s imports %s, which is not in a lower row of the table in %s (`%s` and `%s`): drop the import, or give `%s` a row above it",
					f.name, imported, page, from, to, f.pkg)
			}
		}
	}
}

func (c *checker) checkExamples() {
	for _, f := range c.files {
		for _, imported := range f.imports {
			if isUnder(f.pkg, "examples") && slices.Contains(strings.Split(imported, "/"), "internal") {
				c.report("%s imports %s, which a copy of the example in another module cannot: use a public package, or write it in the example", f.name, imported)
			}
		}
	}
}

func (c *checker) checkIndependence() {
	for _, pkg := range c.packages() {
		var chain string
		switch {
		case isUnder(pkg, "internal/compile"):
			chain = c.chainTo(pkg, map[string]bool{}, "gorgonia.org", "tracker")
		case pkg == "tracker":
			chain = c.chainTo(pkg, map[string]bool{}, "gorgonia.org")
		}
		if chain != "" {
			c.report("%s, which it must be independent of: see %s", chain, page)
		}
	}
}

// chainTo describes a chain of imports from pkg to a package under one of the folders, or returns "" if there is none.
func (c *checker) chainTo(pkg string, visited map[string]bool, folders ...string) string {
	if slices.ContainsFunc(folders, func(folder string) bool { return isUnder(pkg, folder) }) {
		return pkg
	}
	if visited[pkg] {
		return ""
	}
	visited[pkg] = true
	for _, imported := range c.imports[pkg] {
		if rest := c.chainTo(imported, visited, folders...); rest != "" {
			return pkg + " imports " + rest
		}
	}
	return ""
}

// checkPrivateFields looks for reflection's ways to a private field, in the packages that import package gorgonia.
func (c *checker) checkPrivateFields() {
	ways := []string{"FieldByName", "FieldByNameFunc", "FieldByIndex", "FieldByIndexErr", "NewAt", "UnsafeAddr"}
	for _, f := range c.files {
		if f.isTest || f.pkg == stock || !slices.Contains(c.imports[f.pkg], "gorgonia.org/gorgonia") {
			continue
		}
		for node := range ast.Preorder(f.syntax) {
			if s, ok := node.(*ast.SelectorExpr); ok && slices.Contains(ways, s.Sel.Name) {
				c.report("%s uses %s, and only %s may read Gorgonia's private fields: add an accessor there", f.name, s.Sel.Name, stock)
			}
		}
	}
}
