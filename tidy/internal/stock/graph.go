// Package stock reads and writes the private fields of Gorgonia's graphs, operations and solvers. No other package does.
//
// It is written against gorgonia v0.9.18. The fields of graphs and nodes are checked by name and type at start-up, and
// another layout is a panic. A field of an operation or a solver is checked when it is read, so that the caller can fall
// back on Gorgonia's own code.
package stock

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

var (
	children = field[G.Node, G.Nodes]("children")
	shape    = field[G.Node, tensor.Shape]("shape")
	group    = field[G.Node, string]("group")
	name     = field[G.Node, string]("name")
	boundTo  = field[G.Node, G.Value]("boundTo")
	roots    = field[G.ExprGraph, G.Nodes]("roots")
	leaves   = field[G.ExprGraph, G.Nodes]("leaves")
	users    = field[G.ExprGraph, map[*G.Node]G.Nodes]("to")

	dualPointer = dualPointerType()
)

// Children returns n's operands. g.From gives them too, but in time that grows with the graph.
func Children(n *G.Node) G.Nodes { return *children(n) }

// Shape returns the shape that Gorgonia inferred for n, which the caller must neither change nor keep. n.Shape copies it.
func Shape(n *G.Node) []int { return *shape(n) }

// Group returns the name of the group that Gorgonia has put n in.
func Group(n *G.Node) string { return *group(n) }

// Name returns the name that n was given, or "". n.Name makes one up for a node that has none.
func Name(n *G.Node) string { return *name(n) }

// Roots returns the roots that a subgraph was made with. g.Roots would compute and cache an answer of its own.
func Roots(g *G.ExprGraph) G.Nodes { return *roots(g) }

// Leaves lists g's variables, with a repeat for each time that Gorgonia merged an equal node into one.
func Leaves(g *G.ExprGraph) G.Nodes { return *leaves(g) }

// Users lists the nodes that have n as an operand, with a repeat for each time that Gorgonia merged an equal node into one.
// Calling g.To removes those repeats from the graph.
func Users(g *G.ExprGraph, n *G.Node) G.Nodes { return (*users(g))[n] }

// field returns an accessor for the field of S that has the given name. It panics unless there is one of type F.
func field[S, F any](name string) func(*S) *F {
	f, ok := reflect.TypeFor[S]().FieldByName(name)
	if !ok || f.Type != reflect.TypeFor[F]() {
		panic(wrongVersion(reflect.TypeFor[S](), name))
	}
	return func(s *S) *F { return (*F)(unsafe.Add(unsafe.Pointer(s), f.Offset)) }
}

func wrongVersion(t reflect.Type, name string) string {
	return fmt.Sprintf("graph: %v has no field %s as in gorgonia.org/gorgonia v0.9.18: require that version", t, name)
}

// dual mirrors Gorgonia's dualValue: a value with its gradient, or a solver's two states.
type dual struct{ value, d G.Value }

// dualPointerType returns the private type *dualValue, which it finds in a solver's cache. It panics unless dual mirrors that.
func dualPointerType() reflect.Type {
	solver := reflect.TypeFor[G.AdamSolver]()
	cache, ok := solver.FieldByName("cache")
	if !ok || cache.Type.Kind() != reflect.Slice || !mirrors[dual](cache.Type.Elem(), "Value", "d") {
		panic(wrongVersion(solver, "cache"))
	}
	return cache.Type.Elem()
}

// mirrors reports whether pointer leads to a struct with M's fields, under the given names.
func mirrors[M any](pointer reflect.Type, names ...string) bool {
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct || pointer.Elem().NumField() != len(names) {
		return false
	}
	for i, name := range names {
		if f := pointer.Elem().Field(i); f.Name != name || f.Type != reflect.TypeFor[M]().Field(i).Type {
			return false
		}
	}
	return true
}

// dualOf returns n's dual value, or nil if it has none.
func dualOf(n *G.Node) *dual {
	if v := *boundTo(n); reflect.TypeOf(v) == dualPointer {
		return (*dual)(reflect.ValueOf(v).UnsafePointer())
	}
	return nil
}

// Unbind takes away n's value and its own gradient. It writes nothing if there are none, so it does not race with a reader then.
func Unbind(n *G.Node) {
	if bound := boundTo(n); *bound != nil {
		*bound = nil
	}
}

// Bind gives n a value, and leaves its gradient. Unlike G.UnsafeLet, and like the tape
// machine, it takes a value whose shape differs from the inferred one.
func Bind(n *G.Node, v G.Value) {
	if d := dualOf(n); d != nil {
		d.value = v
	} else {
		*boundTo(n) = v
	}
}

// OwnGradient returns the gradient that is bound to n itself, or nil if there is none.
func OwnGradient(n *G.Node) G.Value {
	if d := dualOf(n); d != nil {
		return d.d
	}
	return nil
}

// BindGradient binds a gradient to n itself. With nil it removes that, and n.Grad reads the node n.Deriv again.
func BindGradient(n *G.Node, gradient G.Value) {
	switch d := dualOf(n); {
	case gradient == nil:
		*boundTo(n) = n.Value()
	case d != nil:
		d.d = gradient
	default:
		*boundTo(n) = reflect.NewAt(dualPointer.Elem(), unsafe.Pointer(&dual{*boundTo(n), gradient})).Interface().(G.Value)
	}
}

// OpType returns the name of the type of n's operation if that is Gorgonia's own, and otherwise "".
func OpType(n *G.Node) string {
	t := reflect.TypeOf(n.Op())
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if known, ok := opTypes.Load(t); ok {
		return known.(string)
	}
	var name string
	if t != nil && t.PkgPath() == "gorgonia.org/gorgonia" {
		name = t.Name()
	}
	opTypes.Store(t, name)
	return name
}

// opTypes caches OpType by reflect.Type, since a survey asks it a dozen times for each node.
var opTypes sync.Map

// IsConstant reports whether n is a constant, as gorgonia.NewConstant makes.
func IsConstant(n *G.Node) bool {
	kind := OpType(n)
	return kind == "constantScalar" || kind == "constantTensor"
}
