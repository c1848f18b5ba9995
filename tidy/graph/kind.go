package graph

import (
	"reflect"

	G "gorgonia.org/gorgonia"
)

// kind says how the machine runs a node.
type kind uint8

const (
	// foreign is an operation that may keep or overwrite its operands, or keep
	// what it allocates. It gets copies that belong to the collector.
	foreign kind = iota
	variable
	constant
	random
	read
	assign
	binary      // elementwise, so it may overwrite an operand at its last use
	unary       // the same, and it keeps a lazy transposition
	product     // hands a lazy transposition to BLAS
	permutation // has a route of its own
	general     // allocates through its operand's engine, or little

	// These allocate on the heap unless they are given a target.
	targetLikeOperand // zeroed, with the first operand's shape
	targetInferred    // wholly overwritten, with the shape that it infers
)

var kinds = map[string]kind{
	"constantScalar": constant, "constantTensor": constant, "randomOp": random,
	"readOp": read, "letOp": assign, "sizeOp": general,
	"elemBinOp": binary, "elemUnaryOp": unary, "linAlgBinOp": product, "transposeOp": permutation,

	"softmaxOp": targetLikeOperand, "softmaxDiffOp": targetLikeOperand, "sliceIncrOp": targetLikeOperand,
	"GroupNormOp": targetLikeOperand, "dtConvOp": targetLikeOperand,
	"im2colOp": targetInferred, "col2imOp": targetInferred,

	"tensordotOp": general, "minBetween": general, "maxBetween": general, "maxOp": general, "sumOp": general,
	"maxPoolOp": general, "maxPoolDiffOp": general, "avgPoolOp": general, "avgPoolDiffOp": general, "globalAveragePoolOp": general,
	"BatchNormOp": general, "batchnormDiffOp": general, "groupNormDiffOp": general, "dropoutOp": general, "dropoutDiffOp": general,
	"atOp": general, "repeatOp": general, "sliceOp": general, "concatOp": general, "reshapeOp": general, "Iop": general,
	"upsampleOp": general, "upsampleDiffOp": general, "byIndicesOp": general, "byIndicesOpDiffOp": general, "diagFlatOp": general,
}

// shapeOperands counts the leading operands of which an operation reads only the
// shape and dtype. The backward pass has many, and they would keep activations alive.
var shapeOperands = map[string]int{
	"sizeOp": 1, "sliceIncrOp": 1, "softmaxDiffOp": 1, "maxPoolDiffOp": 2, "avgPoolDiffOp": 2,
}

// opName returns the type name of a node's operation, if that is Gorgonia's own.
func opName(n *G.Node) string {
	t := reflect.TypeOf(n.Op())
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.PkgPath() != "gorgonia.org/gorgonia" {
		return ""
	}
	return t.Name()
}

func kindOf(n *G.Node) kind {
	if n.Op() == nil {
		return variable
	}
	return kinds[opName(n)]
}

// isGiven reports whether a node has its value before the run.
func (k kind) isGiven() bool { return k == variable || k == constant }

func (k kind) isStatement() bool { return k == read || k == assign }
