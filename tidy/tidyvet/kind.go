package tidyvet

import (
	"go/types"
	"reflect"
	"slices"
)

// kind is what a run needs to know of a static type.
type kind uint8

const (
	kindNone    kind = iota // it cannot refer to a buffer: numbers, strings, errors, shapes
	kindTensor              // a tensor, or a gorgonia.Value
	kindNumbers             // a slice of numbers or a pointer to them, which may be a buffer's
	kindSealed              // a function or a channel, which a scope's walk cannot enter
	kindOther
	kindAny // kindOther as an argument of type any, which its callee may read by reflection
)

func kindOf(t types.Type) kind {
	switch typeName(t) {
	case "error", tensorPath + ".AP", tensorPath + ".Shape", tensorPath + ".Dtype", "context.Context", "time.Time":
		if _, pointer := t.Underlying().(*types.Pointer); !pointer {
			return kindNone
		}
	case tensorPath + ".Dense", tensorPath + ".Tensor", tensorPath + ".DenseTensor", tensorPath + ".View",
		gorgoniaPath + ".Value", cudaPath + ".Tensor":
		if _, pointer := t.Underlying().(*types.Pointer); !pointer || !types.IsInterface(elemOf(t)) {
			return kindTensor
		}
	}
	switch u := t.Underlying().(type) {
	case *types.Basic:
		if u.Kind() != types.UnsafePointer {
			return kindNone
		}
		return kindNumbers
	case *types.Pointer, *types.Slice:
		if numeric(elemOf(u)) {
			return kindNumbers
		}
	case *types.Array:
		if kindOf(u.Elem()) == kindNone {
			return kindNone
		}
	case *types.Struct:
		if !slices.ContainsFunc(slices.Collect(u.Fields()), refers) {
			return kindNone
		}
	case *types.Tuple:
		if !slices.ContainsFunc(slices.Collect(u.Variables()), refers) {
			return kindNone
		}
	case *types.Signature, *types.Chan:
		return kindSealed
	}
	return kindOther
}

func refers(v *types.Var) bool { return kindOf(v.Type()) != kindNone }

func numeric(t types.Type) bool {
	switch u := t.Underlying().(type) {
	case *types.Basic:
		return u.Kind() != types.UnsafePointer
	case *types.Array:
		return numeric(u.Elem())
	case *types.Interface:
		return coreOf(t) != u && numeric(coreOf(t))
	}
	return false
}

// holdsNothing reports whether what t points to, or each of its elements, can refer to no buffer.
func holdsNothing(t types.Type) bool {
	switch u := coreOf(t).(type) {
	case *types.Basic:
		return true
	case *types.Map:
		return kindOf(u.Key()) == kindNone && kindOf(u.Elem()) == kindNone
	}
	elem := elemOf(t)
	return elem != nil && (kindOf(elem) == kindNone || numeric(elem))
}

// coreOf is t's underlying type, or for a type parameter that of its constraint's first term.
func coreOf(t types.Type) types.Type {
	switch u := t.Underlying().(type) {
	case *types.Union:
		return coreOf(u.Term(0).Type())
	case *types.Interface:
		for embedded := range u.EmbeddedTypes() {
			if core := coreOf(embedded); !types.IsInterface(core) {
				return core
			}
		}
	}
	return t.Underlying()
}

func elemOf(t types.Type) types.Type {
	if u, ok := coreOf(t).(interface{ Elem() types.Type }); ok {
		return u.Elem()
	}
	return nil
}

// typeName is path.Name for a named type or a pointer to one, without type arguments.
func typeName(t types.Type) string {
	if p, ok := types.Unalias(t).(*types.Pointer); ok {
		t = p.Elem()
	}
	named, ok := types.Unalias(t).(*types.Named)
	if !ok {
		return ""
	}
	if named.Obj().Pkg() == nil {
		return named.Obj().Name()
	}
	return named.Obj().Pkg().Path() + "." + named.Obj().Name()
}

func nameOf(fn *types.Func) string {
	if recv := fn.Signature().Recv(); recv != nil {
		return typeName(recv.Type()) + "." + fn.Name()
	}
	if fn.Pkg() == nil {
		return fn.Name()
	}
	return fn.Pkg().Path() + "." + fn.Name()
}

// fieldOf returns the name of a field of the struct that t is or points to, and the path to it.
func fieldOf(t types.Type, index int) (name, path string) {
	if p, ok := coreOf(t).(*types.Pointer); ok {
		t = p.Elem()
	}
	s, ok := coreOf(t).(*types.Struct)
	if !ok || index >= s.NumFields() {
		return "", position(index)
	}
	name = s.Field(index).Name()
	if reflect.StructTag(s.Tag(index)).Get("tidy") == "-" {
		return name, skipped + name + "/"
	}
	return name, name + "/"
}

func resultKinds(sig *types.Signature) (kinds []kind) {
	for result := range sig.Results().Variables() {
		kinds = append(kinds, kindOf(result.Type()))
	}
	return kinds
}
