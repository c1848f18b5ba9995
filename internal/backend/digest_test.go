package backend

import (
	"fmt"
	"math"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// request is all that a digest is of.
type request struct {
	Job    Job
	Target ir.Capabilities
}

// fill gives every slice under v two elements, and every instruction the operation op.
func fill(v reflect.Value, op ir.Op) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), op)
	case reflect.Interface:
		inner := reflect.New(reflect.TypeOf(op)).Elem()
		fill(inner, nil)
		v.Set(inner)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(0), op)
		fill(v.Index(1), op)
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, op)
		}
	default:
	}
}

// vary changes each field, element and length under v in turn, and calls visit while that one is changed.
func vary(t *testing.T, v reflect.Value, path string, visit func(path string)) {
	old := reflect.New(v.Type()).Elem()
	old.Set(v)
	defer v.Set(old)
	switch {
	case v.Kind() == reflect.Pointer:
		vary(t, v.Elem(), path, visit)
		return
	case v.Kind() == reflect.Interface:
		inner := reflect.New(v.Elem().Type()).Elem()
		inner.Set(v.Elem())
		vary(t, inner, path, func(path string) {
			v.Set(inner)
			visit(path)
		})
		return
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			vary(t, value, path+"."+field.Name, visit)
		}
		return
	case v.Kind() == reflect.Array || v.Kind() == reflect.Slice:
		for i := range v.Len() {
			vary(t, v.Index(i), fmt.Sprintf("%s[%d]", path, i), visit)
		}
		if v.Kind() == reflect.Array {
			return
		}
		v.SetLen(1)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(-1 << (v.Type().Bits() - 1)) // the highest bit, which a narrower encoding would lose
	case v.CanUint():
		v.SetUint(1 << (v.Type().Bits() - 1))
	case v.CanFloat():
		v.SetFloat(math.Copysign(0, -1))
	default:
		t.Fatalf("%s is a %v, which digest.go cannot encode", path, v.Type())
	}
	visit(path)
}

func TestADigestDependsOnEveryFieldOfTheJobAndOfEveryOperation(t *testing.T) {
	seen := map[digest]string{}
	for kind := range ir.NumKinds {
		var r request
		note := func(path string) {
			key := digestOf(r.Job, r.Target)
			require.Empty(t, seen[key], "the digest ignores %s: add it in digest.go", path)
			seen[key] = path
		}
		fill(reflect.ValueOf(&r).Elem(), kind.Info().Zero)
		note(kind.String())
		vary(t, reflect.ValueOf(&r).Elem(), "in a job of "+kind.String()+"s, request", note)
		require.Equal(t, kind.String(), seen[digestOf(r.Job, r.Target)], "the same job has the same digest")
	}
	require.Greater(t, len(seen), 100*int(ir.NumKinds))
}

// recurrent returns a job of so many instructions, in the proportions of an unrolled recurrent network.
func recurrent(instrs int) Job {
	p := new(ir.Program)
	x := p.Temp(ir.Float32, []int{1, 8, 100})
	for i := range instrs {
		var e ir.Expr
		e.Results = []ir.Ref{e.Apply(ir.Tanh, e.Apply(ir.Mul, e.Input(0), e.Input(1)))}
		op, y := []ir.Op{ir.Map{Expr: e}, ir.Map{Expr: e}, ir.Product{}}[i%3], p.Temp(ir.Float32, x.Shape)
		p.Instrs = append(p.Instrs, p.NewInstr(op, []ir.View{y}, x, x))
		x = y
	}
	return Job{Program: p}
}

func TestADigestAllocatesNothingForAnInstruction(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector empties pools")
	}
	job := recurrent(300)
	require.LessOrEqual(t, testing.AllocsPerRun(10, func() { digestOf(job, ir.Capabilities{}) }), 1.0)
}

func BenchmarkDigest(b *testing.B) {
	job := recurrent(2800)
	b.ReportAllocs()
	for b.Loop() {
		digestOf(job, ir.Capabilities{})
	}
}
