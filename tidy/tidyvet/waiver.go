package tidyvet

import (
	"go/ast"
	"go/token"
	"strings"

	"golang.org/x/tools/go/analysis"
)

const waiverPrefix = "//tidyvet:ignore"

type line struct {
	file   string
	number int
}

func lineOf(fset *token.FileSet, pos token.Pos) line {
	p := fset.Position(pos)
	return line{p.Filename, p.Line}
}

// waivers returns the lines that comments waive, and a finding for each such comment that gives no reason.
func waivers(pass *analysis.Pass) (waived map[line]bool, bare []finding) {
	waived = map[line]bool{}
	for _, file := range pass.Files {
		for _, group := range file.Comments {
			for _, comment := range group.List {
				words := strings.Fields(comment.Text)
				if words[0] != waiverPrefix {
					continue
				}
				if len(words) == 1 || words[1] == "//" {
					bare = append(bare, finding{pos: comment.Pos(), category: "waiver", message: waiverMessage})
					continue
				}
				at := lineOf(pass.Fset, comment.Pos())
				if !hasCode(pass.Fset, file, at) {
					at = lineOf(pass.Fset, group.End())
					at.number++
				}
				waived[at] = true
			}
		}
	}
	return waived, bare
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
