package tidyvet

import (
	"go/types"
	"regexp"
	"slices"
	"strings"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
)

const (
	tensorPath   = pkgpath.Tensor
	gorgoniaPath = pkgpath.Gorgonia
	tidyPath     = pkgpath.Module + "/tidy"
	graphPath    = tidyPath + "/graph"
	nnPath       = tidyPath + "/nn"
	cudaPath     = pkgpath.Module + "/cuda"
)

// A model stands for the body of a function that is not followed. A receiver is
// the first argument.
type model uint8

const (
	modelNone model = iota

	// The standard library.
	modelExit     // does not return
	modelPut      // stores its other arguments in the first
	modelGet      // returns what was put in its first argument
	modelRemove   // takes something out of its first argument
	modelCopy     // returns a collection or an iterator with its arguments' elements
	modelEdit     // as modelCopy, but a slice of numbers stays in its memory
	modelChunk    // returns an iterator over pieces of its first argument
	modelCopyInto // gives its first argument the elements of the second
	modelCallBack // may call its function arguments before it returns
	modelSpawn    // calls its last argument on another goroutine
	modelWait     // waits for goroutines

	// Tensors.
	modelInspect     // reads no data
	modelRead        // reads its arguments, and keeps none
	modelView        // returns a view of its arguments
	modelData        // as modelView, but gives a number for a scalar
	modelConvert     // as modelView if it is unsafe, and otherwise copies
	modelNew         // tidy.New
	modelPlain       // tensor.New
	modelAllocate    // returns a new buffer, whatever its operands are
	modelOperation   // returns a new buffer if its first operand is tracked
	modelReduce      // as modelOperation, and gives a scalar if it is given no axes
	modelMaterialize // as modelOperation on a view, and returns any other tensor itself
	modelIntoFirst   // returns its first argument
	modelIntoSecond
	modelIntoThird
	modelBacking // an option that gives a tensor its memory
	modelReuse   // an option that names an operation's result
	modelUnsafe  // the option that makes the first operand the result
	modelKeep
	modelTrack
	modelParent
	modelDefer

	// Graphs.
	modelNode     // returns a node or a machine
	modelBind     // binds a value to a node
	modelRun      // runs a machine
	modelValue    // Node.Value
	modelBareStep // a solver's Step

	// What ends the life of a buffer.
	modelTidy
	modelDo
	modelOpen
	modelClose
	modelSweep
	modelOwn
	modelDispose
	modelFreeVars
)

func (m model) concernsTensors() bool { return m >= modelInspect }
func (m model) endsLives() bool       { return m >= modelTidy }

var models = func() map[string]model {
	all := map[string]model{}
	add := func(m model, prefix, names string) {
		for name := range strings.FieldsSeq(names) {
			all[prefix+"."+name] = m
		}
	}
	add(modelExit, "os", "Exit")
	add(modelExit, "runtime", "Goexit")
	for _, prefix := range []string{"log", "log.Logger", "testing.common", "testing.TB"} {
		add(modelExit, prefix, "Fatal Fatalf Fatalln Panic Panicf Panicln FailNow Skip Skipf SkipNow")
	}
	for _, prefix := range []string{"sync.Map", "sync.Pool", "sync/atomic.Value", "sync/atomic.Pointer", "container/list.List"} {
		add(modelPut, prefix, "Store Swap CompareAndSwap LoadOrStore Put PushBack PushFront InsertBefore InsertAfter")
		add(modelGet, prefix, "Load")
		add(modelRemove, prefix, "Delete LoadAndDelete CompareAndDelete Clear Remove Init")
	}
	add(modelCopy, "slices", "Clone Concat Repeat Collect Sorted SortedFunc SortedStableFunc All Values Backward")
	add(modelCopy, "maps", "Clone Collect All Keys Values")
	add(modelEdit, "slices", "AppendSeq Clip Compact CompactFunc Delete DeleteFunc Grow Insert Replace")
	add(modelChunk, "slices", "Chunk")
	add(modelCopyInto, "maps", "Copy Insert")
	add(modelCallBack, "sync", "Once.Do Map.Range")
	add(modelSpawn, "sync", "WaitGroup.Go")
	add(modelSpawn, "golang.org/x/sync/errgroup", "Group.Go Group.TryGo")
	add(modelSpawn, "github.com/sourcegraph/conc", "WaitGroup.Go")
	add(modelSpawn, "time", "AfterFunc")
	add(modelSpawn, "context", "AfterFunc")
	add(modelWait, "sync", "WaitGroup.Wait")
	add(modelWait, "golang.org/x/sync/errgroup", "Group.Wait")
	add(modelWait, "github.com/sourcegraph/conc", "WaitGroup.Wait")
	add(modelRead, "fmt", "Print Printf Println Sprint Sprintf Sprintln Errorf")
	add(modelRead, "log", "Print Printf Println")
	add(modelView, "bytes", "NewReader NewBuffer")
	add(modelView, "gonum.org/v1/gonum/mat", "NewDense NewVecDense NewSymDense Dense.T Dense.Slice Dense.RowView Dense.ColView Dense.RawRowView")

	add(modelTidy, tidyPath, "Tidy")
	add(modelTidy, tidyPath+"/inspect", "Profile")
	add(modelDo, tidyPath, "Do")
	add(modelOpen, tidyPath, "Open")
	add(modelClose, tidyPath, "Scope.Close")
	add(modelSweep, tidyPath, "Scope.Sweep")
	add(modelOwn, tidyPath, "Scope.Own")
	add(modelDefer, tidyPath, "Scope.Defer")
	add(modelDispose, tidyPath, "Dispose")
	add(modelFreeVars, tidyPath, "FreeVars")
	add(modelRemove, tidyPath, "FreeKeys FreeValues")
	add(modelKeep, tidyPath, "Keep")
	add(modelTrack, tidyPath, "Track")
	add(modelParent, tidyPath, "Parent")
	add(modelNew, tidyPath, "New")
	add(modelInspect, tidyPath, "Disposed")
	add(modelAllocate, cudaPath, "Download MatMul Device.New Device.Upload")
	add(modelRead, cudaPath, "Tensor.Data") // a copy on the host

	add(modelPlain, tensorPath, "New NewDense Ones I FromMat64 FromArrowArray FromArrowTensor CS.Dense")
	add(modelConvert, tensorPath, "ToMat64")
	add(modelBacking, tensorPath, "WithBacking AsFortran")
	add(modelReuse, tensorPath, "WithReuse WithIncr")
	add(modelUnsafe, tensorPath, "UseUnsafe")
	add(modelIntoSecond, tensorPath, "RepeatReuse")
	add(modelIntoThird, tensorPath, "FMA")
	add(modelInspect, tensorPath, "ReturnTensor")

	add(modelIntoFirst, gorgoniaPath, "Copy ZeroValue Must")
	add(modelOperation, gorgoniaPath, "CloneValue")
	add(modelBind, gorgoniaPath, "Let UnsafeLet NodeFromAny NewConstant WithValue tapeMachine.Let")
	add(modelRun, gorgoniaPath, "VM.RunAll tapeMachine.RunAll lispMachine.RunAll")
	add(modelRun, graphPath, "Machine.RunAll Machine.Run")
	add(modelValue, gorgoniaPath, "Node.Value")
	return all
}()

// tensorMembers go by name alone, since package tensor has each as a function or
// on several types and interfaces.
var tensorMembers = map[string]model{
	"Slice": modelView, "SliceInto": modelView, "Narrow": modelView, "ShallowClone": modelView,
	"Data": modelData, "Clone": modelOperation, "Materialize": modelMaterialize,
	"Sum": modelReduce, "Max": modelReduce, "Min": modelReduce,
	"Shape": modelInspect, "Strides": modelInspect, "Dims": modelInspect, "Size": modelInspect, "Dtype": modelInspect,
	"Info": modelInspect, "Engine": modelInspect, "IsScalar": modelInspect, "IsView": modelInspect, "DataOrder": modelInspect,
}

// tensorMethod is the model of a tensor's method that is called through an interface of the user's.
func tensorMethod(name string, result kind) model {
	switch {
	case tensorMembers[name] != modelNone:
		return tensorMembers[name]
	case result == kindNumbers && dataAccessor.MatchString(name):
		return modelView
	case result == kindTensor:
		return modelOperation
	}
	return modelNone
}

var dataAccessor = regexp.MustCompile(`^(Bool|Int|Uint|Float|Complex)\d*s$`)

func modelOf(fn *types.Func) model {
	if m, ok := models[nameOf(fn)]; ok {
		return m
	}
	if isSolverStep(fn) {
		return modelBareStep
	}
	if fn.Pkg() == nil || !pkgpath.IsLibrary(fn.Pkg().Path()) {
		return modelNone
	}
	path, sig := fn.Pkg().Path(), fn.Signature()
	var receiver string
	if sig.Recv() != nil {
		receiver = typeName(sig.Recv().Type())
	}
	result := types.Type(types.Typ[types.Invalid])
	if sig.Results().Len() > 0 {
		result = sig.Results().At(0).Type()
	}
	switch {
	case receiver == tensorPath+".AP" || receiver == tensorPath+".Shape":
		return modelInspect
	case path == tensorPath+"/native", path == tensorPath+"/internal/storage" && kindOf(result) == kindNumbers:
		return modelView
	case path == tensorPath || path == cudaPath || receiver == gorgoniaPath+".Value":
		if m, ok := tensorMembers[fn.Name()]; ok {
			return m
		}
		if kindOf(result) == kindTensor {
			return modelOperation
		}
	case isGraphPart(result):
		return modelNode
	}
	return modelRead
}

func isSolverStep(fn *types.Func) bool {
	sig := fn.Signature()
	if fn.Name() != "Step" || sig.Recv() == nil || sig.Params().Len() != 1 {
		return false
	}
	params, ok := sig.Params().At(0).Type().Underlying().(*types.Slice)
	return ok && typeName(params.Elem()) == gorgoniaPath+".ValueGrad"
}

// insideTensor reports whether t is, or points to, one of the structs that make up a tensor.Dense.
func insideTensor(t types.Type) bool {
	return slices.Contains([]string{tensorPath + ".Dense", tensorPath + ".array", tensorPath + "/internal/storage.Header"}, typeName(t))
}
