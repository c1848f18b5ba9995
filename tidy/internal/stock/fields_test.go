package stock

import (
	"testing"

	"github.com/stretchr/testify/require"
)

type sampleOp struct {
	axis  int
	kind  uint8
	rate  float64
	isOn  bool
	along []int
	sizes []int32
	count *int
}

func TestFieldsReadsPrivateFieldsByName(t *testing.T) {
	op := &sampleOp{axis: -2, kind: 7, rate: 0.25, isOn: true, along: []int{1, 3}, count: new(int)}
	f := FieldsOf(op)
	require.Equal(t, []any{-2, 7, 0.25, true}, []any{f.Int("axis"), f.Enum("kind"), f.Float("rate"), f.Bool("isOn")})
	f.Ints("along")[0] = 9
	require.Equal(t, []int{1, 3}, f.Ints("along"), "it is a copy")
	require.Same(t, op.count, Pointer[int](f, "count"))
	require.Same(t, &op.axis, Address[int](f, "axis"))
	require.False(t, f.Missing)
}

func TestAFieldThatIsAbsentOrOfAnotherTypeIsMissing(t *testing.T) {
	for name, read := range map[string]func(*Fields){
		"absent":             func(f *Fields) { f.Int("depth") },
		"int":                func(f *Fields) { f.Int("kind") },
		"enum":               func(f *Fields) { f.Enum("axis") },
		"float":              func(f *Fields) { f.Float("axis") },
		"bool":               func(f *Fields) { f.Bool("kind") },
		"a slice's elements": func(f *Fields) { f.Ints("sizes") },
		"pointer":            func(f *Fields) { Pointer[int64](f, "count") },
		"address":            func(f *Fields) { *Address[int64](f, "kind") = 1 },
	} {
		op := &sampleOp{sizes: []int32{1}}
		f := FieldsOf(op)
		read(f)
		f.Int("axis")
		require.True(t, f.Missing, name)
		require.Zero(t, op.kind, name)
	}
}
