// Package waiver reads the "//tidyvet:ignore reason" comments, which every analyser of the command obeys.
package waiver

import (
	"go/ast"
	"go/token"
	"regexp"
	"strings"

	"golang.org/x/tools/go/analysis"
)

// Prefix begins a waiver.
const Prefix = "//tidyvet:ignore"

// pattern captures the reason. A line has one comment, so a waiver may follow another tool's directive.
var pattern = regexp.MustCompile(`^(?://\w+:.*\s)??// ?tidyvet:ignore(\s.*)?$`)

type line struct {
	file   string
	number int
}

func lineOf(fset *token.FileSet, pos token.Pos) line {
	p := fset.Position(pos)
	return line{p.Filename, p.Line}
}

// Lines are the lines of a package that comments waive.
type Lines struct {
	fset  *token.FileSet
	lines map[line]bool

	// Bare are the comments that give no reason, and so waive nothing.
	Bare []token.Pos
}

// Cover reports whether the line of pos is waived.
func (w *Lines) Cover(pos token.Pos) bool { return len(w.lines) > 0 && w.lines[lineOf(w.fset, pos)] }

// Read finds the waivers of a package.
func Read(pass *analysis.Pass) *Lines {
	w := &Lines{fset: pass.Fset, lines: map[line]bool{}}
	for _, file := range pass.Files {
		for _, group := range file.Comments {
			for _, comment := range group.List {
				match := pattern.FindStringSubmatch(comment.Text)
				if match == nil {
					continue
				}
				if reason := strings.Fields(match[1]); len(reason) == 0 || reason[0] == "//" {
					w.Bare = append(w.Bare, comment.Pos())
					continue
				}
				at := lineOf(pass.Fset, comment.Pos())
				if !hasCode(pass.Fset, file, at) {
					at = lineOf(pass.Fset, group.End())
					at.number++
				}
				w.add(file, at)
			}
		}
	}
	return w
}

// add waives a line, and the other lines of a statement that goes on over it and has no block inside.
func (w *Lines) add(file *ast.File, at line) {
	w.lines[at] = true
	for node := range ast.Preorder(file) {
		if _, ok := node.(ast.Stmt); !ok {
			continue
		}
		first, last := lineOf(w.fset, node.Pos()), lineOf(w.fset, node.End())
		if first.file == at.file && first.number <= at.number && at.number <= last.number && !hasBlock(node) {
			for n := first.number; n <= last.number; n++ {
				w.lines[line{at.file, n}] = true
			}
		}
	}
}

func hasBlock(statement ast.Node) bool {
	for node := range ast.Preorder(statement) {
		switch node.(type) {
		case *ast.BlockStmt, *ast.CaseClause, *ast.CommClause:
			return true
		}
	}
	return false
}

func hasCode(fset *token.FileSet, file *ast.File, at line) bool {
	for node := range ast.Preorder(file) {
		switch node.(type) {
		case *ast.Comment, *ast.CommentGroup:
		default:
			if lineOf(fset, node.Pos()) == at || lineOf(fset, node.End()) == at {
				return true
			}
		}
	}
	return false
}
