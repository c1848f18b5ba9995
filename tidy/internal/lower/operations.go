package lower

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// operation is what is known of one of Gorgonia's types of operation.
type operation struct {
	name   string             // of the function that builds it
	decode func(decoder) rule // nil if it always goes through Do

	// hasState says that its Do leaves something for its gradient's, so that one of
	// the two cannot be lowered without the other.
	hasState bool
	// takesBoxed says that its rule is given operands that are no dense tensors too, since it has no Do to fall back on.
	takesBoxed bool
}

// operationOf returns what is known of n's operation, which is nothing if that is a user's.
func operationOf(n *G.Node) operation {
	if row, ok := layerOperation(n); ok {
		return row
	}
	return operations[stock.OpType(n)]
}

// isUsers reports whether n's operation is neither Gorgonia's nor package nn's.
func isUsers(n *G.Node) bool { return stock.OpType(n) == "" && !nnop.Is(n) }

// decoder reads the parameters of an operation, from which a decode function makes its rule. If Missing is then set, the operation goes through Do.
type decoder struct {
	*stock.Fields
	op    G.Op
	graph *Graph
}

// always is the decoder of an operation with no parameter.
func always(r rule) func(decoder) rule { return func(decoder) rule { return r } }

// operations has a row for each of Gorgonia's types of operation, by the name of the type.
var operations map[string]operation

// The rules refer to the table, so it cannot be the variable's initial value.
func init() {
	operations = map[string]operation{
		"constantScalar": {name: "constant"},
		"constantTensor": {name: "constant"},
		"readOp":         {name: "Read"},
		"letOp":          {name: "Set"},
		"yoloOp":         {name: "YOLOv3"},
		"yoloDiffOp":     {name: "YOLOv3"},

		"elemBinOp":   {decode: decodeElementwise},
		"elemUnaryOp": {decode: decodeElementwise},
		"minBetween":  {name: "MinBetween", decode: always(binary(ir.Min))},
		"maxBetween":  {name: "MaxBetween", decode: always(binary(ir.Max))},
		"dtConvOp":    {name: "ConvType", decode: always(convType)},

		"Iop":            {name: "Iop", decode: always(identity)},
		"atOp":           {name: "At", decode: decodeAt},
		"sizeOp":         {name: "SizeOf", decode: decodeSize},
		"repeatOp":       {name: "Broadcast", decode: decodeRepeat},
		"reshapeOp":      {name: "Reshape", decode: decodeReshape},
		"transposeOp":    {name: "Transpose", decode: decodeTranspose},
		"sliceOp":        {name: "Slice", decode: decodeSlice},
		"sliceIncrOp":    {name: "Slice", decode: decodeSliceGradient},
		"concatOp":       {name: "Concat", decode: decodeConcat},
		"diagFlatOp":     {name: "DiagFlat", decode: always(diagFlat)},
		"upsampleOp":     {name: "Upsample2D", decode: decodeUpsample},
		"upsampleDiffOp": {name: "Upsample2D", decode: decodeUpsampleGradient},

		"byIndicesOp":       {name: "ByIndices", decode: decodeByIndices},
		"byIndicesOpDiffOp": {name: "ByIndices", decode: decodeByIndicesGradient},

		"sumOp":               {name: "Sum", decode: decodeSum},
		"maxOp":               {name: "Max", decode: decodeMax},
		"globalAveragePoolOp": {name: "GlobalAveragePool2D", decode: always(globalAveragePool)},
		"softmaxOp":           {name: "SoftMax", decode: decodeSoftMax},
		"softmaxDiffOp":       {name: "SoftMax", decode: decodeSoftMax},

		"linAlgBinOp": {name: "Mul", decode: decodeProduct},
		"tensordotOp": {name: "Tensordot", decode: decodeTensordot},

		"im2colOp":      {name: "Im2Col", decode: decodeUnfold},
		"col2imOp":      {name: "Im2Col", decode: decodeRefold},
		"maxPoolOp":     {name: "MaxPool2D", decode: decodeMaxPool, hasState: true},
		"maxPoolDiffOp": {name: "MaxPool2D", decode: always(maxPoolGradient), hasState: true},
		"avgPoolOp":     {name: "AveragePool2D", decode: decodeMeanPool, hasState: true},
		"avgPoolDiffOp": {name: "AveragePool2D", decode: decodeMeanPoolGradient, hasState: true},

		"BatchNormOp":     {name: "BatchNorm", decode: decodeBatchNorm, hasState: true},
		"batchnormDiffOp": {name: "BatchNorm", decode: decodeBatchNorm, hasState: true},
		"GroupNormOp":     {name: "GroupNorm", decode: decodeGroupNorm, hasState: true},
		"groupNormDiffOp": {name: "GroupNorm", decode: decodeGroupNorm, hasState: true},

		"randomOp":      {name: "random node", decode: decodeRandom},
		"dropoutOp":     {name: "Dropout", decode: decodeDropout, hasState: true},
		"dropoutDiffOp": {name: "Dropout", decode: decodeDropout, hasState: true},

		// These call Do, and correct what it takes or gives.
		"sparsemaxOp":     {name: "Sparsemax", decode: decodeSparsemax},
		"sparsemaxDiffOp": {name: "Sparsemax", decode: always(sparsemaxGradient)},

		// These are calls of our own code.
		"ctcLossOp":     {name: "CTCLoss", decode: decodeCTC},
		"ctcLossDiffOp": {name: "CTCLoss", decode: decodeCTC},
	}
}
