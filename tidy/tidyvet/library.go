package tidyvet

import (
	"cmp"
	"fmt"
	"go/types"
	"maps"
	"slices"

	"golang.org/x/tools/go/analysis"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
)

// fact is what a package tells those that import it. A driver passes on only the
// facts of direct imports, so it includes what its functions call elsewhere.
type fact struct {
	Tensors   bool // it depends on Gorgonia or tensortidy
	Functions []*function
	Fields    []fieldTrait
}

type fieldTrait struct {
	Field string
	Trait trait
}

// AFact implements analysis.Fact.
func (*fact) AFact() {}

// String implements fmt.Stringer.
func (f *fact) String() string { return fmt.Sprintf("%d functions", len(f.Functions)) }

// library is every function that one package can follow.
type library struct {
	tensors   bool
	functions map[string]*function
	methods   map[string][]*function // by receiver
	fields    map[string]trait
}

func importLibrary(pass *analysis.Pass) *library {
	lib := &library{functions: map[string]*function{}, methods: map[string][]*function{}, fields: map[string]trait{}}
	for _, pkg := range pass.Pkg.Imports() {
		var f fact
		pass.ImportPackageFact(pkg, &f)
		lib.tensors = lib.tensors || f.Tensors || pkgpath.IsLibrary(pkg.Path())
		for _, fn := range f.Functions {
			lib.add(fn)
		}
		for _, field := range f.Fields {
			lib.noteField(field.Field, field.Trait)
		}
	}
	return lib
}

func (l *library) add(fn *function) {
	if l.functions[fn.Name] != nil {
		return
	}
	l.functions[fn.Name] = fn
	if fn.Receiver != "" {
		l.methods[fn.Receiver] = append(l.methods[fn.Receiver], fn)
	}
}

// noteField records one assignment to a field. It has a trait only if all agree.
func (l *library) noteField(field string, t trait) {
	if before, ok := l.fields[field]; ok && before != t {
		t = traitUnknown
	}
	l.fields[field] = t
}

// callees returns the functions that fn names, and the methods of what it puts in interfaces.
func (l *library) callees(fn *function) (all []*function) {
	for o := range fn.ops() {
		if o.Code == opBox {
			all = append(all, l.methods[o.Text]...)
		} else if o.Call != nil && l.functions[o.Call.Callee.Name] != nil {
			all = append(all, l.functions[o.Call.Callee.Name])
		}
	}
	return all
}

// reaching returns the functions from which a call with such a model can be reached.
func (l *library) reaching(wanted func(model) bool) map[*function]bool {
	var direct []*function
	callers := map[*function][]*function{}
	for _, fn := range l.functions {
		for _, called := range l.callees(fn) {
			callers[called] = append(callers[called], fn)
		}
		for o := range fn.ops() {
			if o.Call != nil && wanted(o.Call.Callee.Model) {
				direct = append(direct, fn)
				break
			}
		}
	}
	return closure(direct, func(fn *function) []*function { return callers[fn] })
}

func closure(start []*function, next func(*function) []*function) map[*function]bool {
	seen := map[*function]bool{}
	for len(start) > 0 {
		fn := start[0]
		start = start[1:]
		if !seen[fn] {
			seen[fn] = true
			start = append(start, next(fn)...)
		}
	}
	return seen
}

// export returns the functions that an importer of pkg can come to call.
func (l *library) export(pkg *types.Package, own []*function) *fact {
	var start []*function
	names := map[string]bool{}
	seen := map[types.Type]bool{}
	for _, name := range pkg.Scope().Names() {
		if obj := pkg.Scope().Lookup(name); obj.Exported() {
			names[pkg.Path()+"."+name] = true
			eachNamed(obj.Type(), seen, func(t *types.Named) { start = append(start, l.methods[typeName(t)]...) })
		}
	}
	for _, fn := range own {
		if names[fn.Name] {
			start = append(start, fn)
		}
	}
	f := &fact{Tensors: l.tensors}
	f.Functions = slices.SortedFunc(maps.Keys(closure(start, l.callees)), func(a, b *function) int { return cmp.Compare(a.Name, b.Name) })
	for _, field := range slices.Sorted(maps.Keys(l.fields)) {
		f.Fields = append(f.Fields, fieldTrait{field, l.fields[field]})
	}
	return f
}

// eachNamed visits the named types that a holder of a t can get a value of.
func eachNamed(t types.Type, seen map[types.Type]bool, visit func(*types.Named)) {
	if seen[t] {
		return
	}
	seen[t] = true
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		visit(t)
		for arg := range t.TypeArgs().Types() {
			eachNamed(arg, seen, visit)
		}
		eachNamed(t.Origin().Underlying(), seen, visit)
		for method := range t.Origin().Methods() {
			if method.Exported() {
				eachNamed(method.Type(), seen, visit)
			}
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() || field.Embedded() {
				eachNamed(field.Type(), seen, visit)
			}
		}
	case *types.Signature:
		for result := range t.Results().Variables() {
			eachNamed(result.Type(), seen, visit)
		}
	case interface{ Elem() types.Type }:
		eachNamed(t.Elem(), seen, visit)
	}
}
