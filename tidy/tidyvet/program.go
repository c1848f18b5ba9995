package tidyvet

import (
	"go/token"
	"iter"
	"strings"
)

// A function is what remains of a Go function once all that moves no reference is
// gone. It travels in facts, hence the exported fields, and is never written after
// lowering.
type function struct {
	Name     string // path.Func or path.Type.Method, with $1 and so on for literals
	Package  string
	Label    string // for messages
	Receiver string // path.Type
	ByValue  bool   // the receiver is not a pointer
	Inputs   int    // free variables and then parameters, in the registers from 1
	Yield    reg    // the parameter that is an iterator's yield
	LoopBody bool   // of a range over a function
	ForTidy  []kind // its results, if it has the type that Tidy or Do takes
	Blocks   []block
}

// declaration is the name of the top-level function that f is written in.
func (f *function) declaration() string {
	name, _, _ := strings.Cut(f.Name, "$")
	return name
}

func (f *function) literal() bool { return strings.Contains(f.Name, "$") }

func (f *function) writtenIn(outer *function) bool {
	return f == outer || strings.HasPrefix(f.Name, outer.Name+"$")
}

func (f *function) ops() iter.Seq[*op] {
	return func(yield func(*op) bool) {
		for _, b := range f.Blocks {
			for i := range b.Ops {
				if !yield(&b.Ops[i]) {
					return
				}
			}
		}
	}
}

// A reg is a register. Number 0 is always empty, and stands for every value that holds no reference.
type reg int32

// A block is a basic block. They are in reverse postorder.
type block struct {
	After int   // the Order of the last operation before it
	Phis  []op  // with an argument for each of From
	From  []int // predecessors
	Live  []reg // sorted: those that are read after the phis
	Ops   []op
	Edges []edge
}

type edge struct {
	To       int
	Failed   int  // the Order of a call that returned an error, if this edge is taken
	GivesUp  bool // it leads from an error straight to a return that other paths share
	NilScope reg  // a scope that is nil, if this edge is taken
}

type opcode uint8

const (
	opPhi      opcode = iota
	opAlloc           // Dst = new memory
	opGlobal          // Dst = the address of the variable Text
	opFunc            // Dst = Callee, with Args bound
	opBox             // Dst = Args[0], in an interface whose dynamic type is Text
	opAddress         // Dst = &Args[0].Path
	opField           // Dst = Args[0].Path
	opTuple           // Dst = Args
	opLoad            // Dst = Args[0].Path, through the pointer
	opStore           // Args[0].Path = Args[1], through the pointer
	opAppend          // Dst = append(Args[0], Args[1]...)
	opUse             // numbers are read or written through Args
	opSend            // Args[0] <- Args[1]
	opReceive         // Dst = <-Args[0]
	opWait            // block until one of the channels Args is ready
	opClose           // close(Args[0])
	opCall            // Dst = Callee(Args), or Func(Args)
	opGo              // as opCall
	opDefer           // as opCall
	opDeferred        // run the deferred calls
	opReturn          // return Args
)

type op struct {
	Code  opcode
	Order int // counts from 1 through the function
	Dst   reg
	Args  []reg
	Path  string
	Text  string // a name; for a store, its target in words; for a load, the field

	Tensor  bool // Dst is a tensor
	Clears  bool // a store of nil, a delete or a clear
	Failing bool // on a path that handles an error
	Waived  bool // a comment waives its line
	Checked bool // a return that counts as failing, but whose results are meant to be used
	Stops   bool // a return that ends a range over a function

	Last   []reg // those that nothing reads after this
	Unread bool  // nor does anything read Dst

	Call *callSpec

	pos token.Pos // only in the package that lowered it
}

// callSpec is what a call or a function value has besides its arguments.
type callSpec struct {
	Callee   callee
	Func     reg    // the function value, if Callee has no name
	Kinds    []kind // of the arguments
	Rest     []reg  // the variadic arguments, where they are written out
	RestOf   []kind
	Results  []kind
	Trait    trait // of the result
	Optional bool  // an Open whose variable may hold another scope, or none
}

type callee struct {
	Name   string
	Method string // set if Name is an interface's method
	Model  model
}

// A path leads from a value to a part of it. Each step ends in a slash.
const (
	elements = "[]/" // of a slice, array, map or channel
	keys     = "[k]/"
	skipped  = "-" // starts the step to a field that is tagged tidy:"-"
)

// byPointer is the Path of an opBox whose dynamic type is a pointer to Text.
const byPointer = "*"
