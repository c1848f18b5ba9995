package stock

import "reflect"

// Fields reads the private fields of an operation or a solver by name. Read all that you need, and then check Missing.
type Fields struct {
	of      reflect.Value
	Missing bool // a field was absent or of another type, so the results must not be used
}

// FieldsOf returns a reader of the fields of v, which is a struct or a pointer to one.
func FieldsOf(v any) *Fields { return &Fields{of: reflect.Indirect(reflect.ValueOf(v))} }

// Reset makes f a reader of v's fields.
func (f *Fields) Reset(v any) { *f = Fields{of: reflect.Indirect(reflect.ValueOf(v))} }

// find returns a field, and whether it exists and is of the given kind.
func (f *Fields) find(name string, kind reflect.Kind) (reflect.Value, bool) {
	v := f.of.FieldByName(name)
	f.Missing = f.Missing || v.Kind() != kind
	return v, v.Kind() == kind
}

// Int reads an int.
func (f *Fields) Int(name string) int {
	if v, ok := f.find(name, reflect.Int); ok {
		return int(v.Int())
	}
	return 0
}

// Enum reads an unsigned number of any width.
func (f *Fields) Enum(name string) int {
	if v := f.of.FieldByName(name); v.IsValid() && v.CanUint() {
		return int(v.Uint())
	}
	f.Missing = true
	return 0
}

// Float reads a float64.
func (f *Fields) Float(name string) float64 {
	if v, ok := f.find(name, reflect.Float64); ok {
		return v.Float()
	}
	return 0
}

// Bool reads a bool.
func (f *Fields) Bool(name string) bool {
	v, ok := f.find(name, reflect.Bool)
	return ok && v.Bool()
}

// Ints returns a copy of a slice of ints.
func (f *Fields) Ints(name string) []int {
	v, ok := f.find(name, reflect.Slice)
	if !ok || v.Type().Elem().Kind() != reflect.Int {
		f.Missing = true
		return nil
	}
	list := make([]int, v.Len())
	for i := range list {
		list[i] = int(v.Index(i).Int())
	}
	return list
}

// Address returns a pointer to a field of type T, for a caller that writes it or follows its changes.
// f must come from a pointer.
func Address[T any](f *Fields, name string) *T {
	v := f.of.FieldByName(name)
	if !v.CanAddr() || v.Type() != reflect.TypeFor[T]() {
		f.Missing = true
		return new(T)
	}
	return (*T)(v.Addr().UnsafePointer())
}

// Pointer reads a field of type *T.
func Pointer[T any](f *Fields, name string) *T {
	v, ok := f.find(name, reflect.Pointer)
	if !ok || v.Type() != reflect.TypeFor[*T]() {
		f.Missing = true
		return nil
	}
	return (*T)(v.UnsafePointer())
}

// duals returns a pointer to the field in which a solver keeps its list of dual values.
func (f *Fields) duals(name string) *[]*dual {
	v := f.of.FieldByName(name)
	if !v.CanAddr() || v.Type() != reflect.SliceOf(dualPointer) {
		f.Missing = true
		return nil
	}
	return (*[]*dual)(v.Addr().UnsafePointer())
}

// writable returns a field that reflection may read and change.
func (f *Fields) writable(name string, kind reflect.Kind) reflect.Value {
	v, ok := f.find(name, kind)
	if !ok || !v.CanAddr() {
		f.Missing = true
		return reflect.Value{}
	}
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}
