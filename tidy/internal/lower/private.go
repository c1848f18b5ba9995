package lower

import (
	"fmt"
	"reflect"
	"unsafe"

	G "gorgonia.org/gorgonia"
)

// These fields are found by name and checked by type at start-up, against gorgonia v0.9.18.
var (
	// g.From gives the children too, but in time that grows with the graph.
	childrenOf = field[G.Node, G.Nodes]("children")
	groupOf    = field[G.Node, string]("group")
	// n.Name makes one up for a node that has none.
	nameOf = field[G.Node, string]("name")
	// G.UnsafeLet can neither unbind a value nor bind a result whose shape
	// differs from the inferred one, as the tape machine does.
	boundTo = field[G.Node, G.Value]("boundTo")
	// g.Roots would compute and cache an answer. A subgraph's is set when it is made.
	rootsOf = field[G.ExprGraph, G.Nodes]("roots")
	// A variable is listed once for each time that it was made.
	leavesOf = field[G.ExprGraph, G.Nodes]("leaves")

	// It lists a user once for each time that it was made, until g.To is called.
	usersOf = field[G.ExprGraph, map[*G.Node]G.Nodes]("to")

	dualPointer = dualPointerType()
)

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

// Bind gives n a value, and leaves its gradient.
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

// BindGradient binds a gradient to n itself. With nil, n reads its gradient's node again.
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

// typeName returns the name of an operation's type, if that is Gorgonia's own.
func typeName(op G.Op) string {
	t := reflect.TypeOf(op)
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.PkgPath() != "gorgonia.org/gorgonia" {
		return ""
	}
	return t.Name()
}

// fields reads the private fields of an operation or a solver by name. After one
// that is absent or of another kind, missing is set and the results mean nothing.
type fields struct {
	of      reflect.Value
	missing bool
}

func fieldsOf(v any) *fields { return &fields{of: reflect.Indirect(reflect.ValueOf(v))} }

func (f *fields) find(name string, kind reflect.Kind) (reflect.Value, bool) {
	v := f.of.FieldByName(name)
	f.missing = f.missing || v.Kind() != kind
	return v, v.Kind() == kind
}

func (f *fields) int(name string) int {
	if v, ok := f.find(name, reflect.Int); ok {
		return int(v.Int())
	}
	return 0
}

// enum reads an unsigned number of any width.
func (f *fields) enum(name string) int {
	if v := f.of.FieldByName(name); v.IsValid() && v.CanUint() {
		return int(v.Uint())
	}
	f.missing = true
	return 0
}

func (f *fields) float(name string) float64 {
	if v, ok := f.find(name, reflect.Float64); ok {
		return v.Float()
	}
	return 0
}

func (f *fields) bool(name string) bool {
	v, ok := f.find(name, reflect.Bool)
	return ok && v.Bool()
}

func (f *fields) ints(name string) []int {
	v, ok := f.find(name, reflect.Slice)
	if !ok || v.Type().Elem().Kind() != reflect.Int {
		f.missing = true
		return nil
	}
	list := make([]int, v.Len())
	for i := range list {
		list[i] = int(v.Index(i).Int())
	}
	return list
}

// address returns where a field of type T lies, for one that changes.
func address[T any](f *fields, name string) *T {
	v := f.of.FieldByName(name)
	if !v.CanAddr() || v.Type() != reflect.TypeFor[T]() {
		f.missing = true
		return new(T)
	}
	return (*T)(v.Addr().UnsafePointer())
}

// pointer reads a field of type *T.
func pointer[T any](f *fields, name string) *T {
	v, ok := f.find(name, reflect.Pointer)
	if !ok || v.Type() != reflect.TypeFor[*T]() {
		f.missing = true
		return nil
	}
	return (*T)(v.UnsafePointer())
}

// duals returns where a solver keeps its list of dual values.
func (f *fields) duals(name string) *[]*dual {
	v := f.of.FieldByName(name)
	if !v.CanAddr() || v.Type() != reflect.SliceOf(dualPointer) {
		f.missing = true
		return nil
	}
	return (*[]*dual)(v.Addr().UnsafePointer())
}

// writable returns a field that reflection may read and change.
func (f *fields) writable(name string, kind reflect.Kind) reflect.Value {
	v, ok := f.find(name, kind)
	if !ok || !v.CanAddr() {
		f.missing = true
		return reflect.Value{}
	}
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}
