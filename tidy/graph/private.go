package graph

import (
	"fmt"
	"reflect"
	"unsafe"

	G "gorgonia.org/gorgonia"
)

// This file holds every use of Gorgonia's unexported fields. Each is found by
// name and checked by type at start-up, against gorgonia v0.9.18.
var (
	// g.From gives the children too, but in time that grows with the graph.
	childrenOf = field[G.Node, G.Nodes]("children")
	groupOf    = field[G.Node, string]("group")
	// G.UnsafeLet can neither unbind a gradient nor bind a result whose shape
	// differs from the inferred one, as the tape machine does.
	boundTo = field[G.Node, G.Value]("boundTo")
	// g.Roots would compute and cache an answer. A subgraph's is set when it is made.
	rootsOf = field[G.ExprGraph, G.Nodes]("roots")
)

func field[S, F any](name string) func(*S) *F {
	f, ok := reflect.TypeFor[S]().FieldByName(name)
	if !ok || f.Type != reflect.TypeFor[F]() {
		panic(fmt.Sprintf("graph: %v has no field %s as in gorgonia.org/gorgonia v0.9.18: require that version", reflect.TypeFor[S](), name))
	}
	return func(s *S) *F { return (*F)(unsafe.Add(unsafe.Pointer(s), f.Offset)) }
}

// readTarget returns where a G.Read statement stores its value.
func readTarget(op G.Op) *G.Value {
	return (*G.Value)(reflect.ValueOf(op).FieldByName("into").UnsafePointer())
}

// transposeAxes returns the permutation of a G.Transpose operation.
func transposeAxes(op G.Op) []int {
	pattern := reflect.ValueOf(op).FieldByName("pattern")
	return unsafe.Slice((*int)(pattern.UnsafePointer()), pattern.Len())
}

// dual is the value that holds a gradient beside it.
type dual interface {
	SetValue(G.Value) error
	SetDeriv(G.Value) error
}

func isDual(n *G.Node) bool {
	_, ok := (*boundTo(n)).(dual)
	return ok
}

func bind(n *G.Node, v G.Value) {
	if d, ok := (*boundTo(n)).(dual); ok {
		_ = d.SetValue(v) // it checks nothing
	} else {
		*boundTo(n) = v
	}
}
