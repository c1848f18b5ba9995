// Package irtest helps to test the compiler with programs in text form. [Parse] reads what
// [ir.Program.String] writes, and [Golden] runs a transformation over files of inputs and expected outputs.
//
// Only tests import it.
package irtest

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Parse reads a program in the form that [ir.Program.String] describes. A # starts a comment, a
// term's name may be any word, and values may be numbered with gaps. It does not verify the program.
func Parse(text string) (_ *ir.Program, err error) {
	p := &parser{program: new(ir.Program), shapes: map[ir.ID][]int{}}
	var number int
	var line string
	defer func() {
		switch problem := recover().(type) {
		case nil:
		case syntaxError:
			err = fmt.Errorf("irtest: line %d: %s, in %q", number+1, problem, strings.TrimSpace(line))
		default:
			panic(problem)
		}
	}()
	for number, line = range strings.Split(text, "\n") {
		code, _, _ := strings.Cut(line, "#")
		p.tokens = tokenPattern.FindAllString(code, -1)
		p.line()
	}
	return p.program, nil
}

// MustParse returns the program in text, and ends the test if it cannot be parsed or is not valid.
func MustParse(t testing.TB, text string) *ir.Program {
	t.Helper()
	p, err := Parse(text)
	if err == nil {
		err = p.Verify()
	}
	if err != nil {
		t.Fatal(err)
	}
	return p
}

var (
	// A token is a number with its sign, a word, or any other one character.
	tokenPattern = regexp.MustCompile(`[-+]?(?:Inf\b|\d+(?:\.\d+)?(?:e[-+]?\d+)?)|\w+|\S`)
	valuePattern = regexp.MustCompile(`^v\d{1,6}$`)
)

// syntaxError is what the parser panics with, and Parse recovers.
type syntaxError string

func fail(format string, args ...any) { panic(syntaxError(fmt.Sprintf(format, args...))) }

type parser struct {
	program *ir.Program
	shapes  map[ir.ID][]int // of the values that are declared so far
	tokens  []string        // what remains of the line
}

// peek returns the token that is so far ahead, or "" past the end of the line.
func (p *parser) peek(ahead int) string {
	if ahead >= len(p.tokens) {
		return ""
	}
	return p.tokens[ahead]
}

func (p *parser) next() string {
	if len(p.tokens) == 0 {
		fail("the line ends too soon")
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

// accept takes the next token if it is the given one.
func (p *parser) accept(token string) bool {
	if p.peek(0) != token {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		fail("expected %q and found %q", token, p.peek(0))
	}
}

// list parses items with commas between them. The list is empty if the next token is end, which it leaves.
func list[T any](p *parser, end string, item func() T) (items []T) {
	for more := p.peek(0) != end; more; more = p.accept(",") {
		items = append(items, item())
	}
	return items
}

func (p *parser) integer() int {
	token := p.next()
	n, err := strconv.Atoi(token)
	if err != nil {
		fail("%q is not an integer", token)
	}
	return n
}

func (p *parser) line() {
	switch {
	case len(p.tokens) == 0:
	case p.accept("results"):
		p.program.Results = list(p, "", p.declaredID)
	case p.peek(1) == ":" && !slices.Contains(p.tokens, "="):
		id := p.declaration().Value
		value := &p.program.Values[id]
		value.External = p.accept("external")
		value.Zeroed = p.accept("zeroed")
	default:
		p.instr()
	}
	if len(p.tokens) > 0 {
		fail("unexpected %q", p.peek(0))
	}
}

func (p *parser) id() ir.ID {
	token := p.next()
	if !valuePattern.MatchString(token) {
		fail("%q is not a value", token)
	}
	n, _ := strconv.Atoi(token[1:])
	return ir.ID(n)
}

func (p *parser) declaredID() ir.ID {
	id := p.id()
	if _, ok := p.shapes[id]; !ok {
		fail("v%d is not declared", id)
	}
	return id
}

// declaration parses name: type[shape], and returns a view of the whole value.
func (p *parser) declaration() ir.View {
	id := p.id()
	if _, ok := p.shapes[id]; ok {
		fail("v%d is declared twice", id)
	}
	p.expect(":")
	t := p.elementType()
	p.expect("[")
	shape := list(p, "]", p.integer)
	p.expect("]")
	for len(p.program.Values) <= int(id) {
		p.program.Add(ir.Value{})
	}
	p.program.Values[id], p.shapes[id] = ir.Value{Type: t, Len: ir.Size(shape)}, shape
	return ir.Whole(id, shape)
}

// types has every type by its name. It comes from Type.String, so that a new class needs no change here.
var types = func() map[string]ir.Type {
	types := map[string]ir.Type{}
	for class := range ir.Class(32) {
		for _, size := range []uint8{16, 8, 4, 2, 1} {
			t := ir.Type{Class: class, Size: size}
			types[t.String()] = t
		}
	}
	types["none"], types["boxed"] = ir.Type{}, ir.Type{Class: ir.Boxed}
	return types
}()

func (p *parser) elementType() ir.Type {
	name := p.next()
	t, ok := types[name]
	if !ok {
		fail("%q is not a type", name)
	}
	return t
}

func (p *parser) view() ir.View {
	id := p.declaredID()
	if !p.accept("[") {
		return ir.Whole(id, p.shapes[id])
	}
	v := ir.Whole(id, list(p, "]", p.integer))
	if p.accept(":") {
		v.Strides = list(p, "]", p.integer)
	}
	p.expect("]")
	if strings.HasPrefix(p.peek(0), "+") || strings.HasPrefix(p.peek(0), "-") {
		v.Offset = p.integer()
	}
	return v
}

func (p *parser) output() ir.View {
	if p.peek(1) == ":" {
		return p.declaration()
	}
	return p.view()
}

// named returns the constant below limit whose String is name.
func named[T interface {
	~uint8
	fmt.Stringer
}](name string, limit T, what string) T {
	for constant := range uint8(limit) {
		if T(constant).String() == name {
			return T(constant)
		}
	}
	fail("%q is not %s", name, what)
	return 0
}

func (p *parser) instr() {
	var out []ir.View
	if valuePattern.MatchString(p.peek(0)) {
		out = list(p, "=", p.output)
		p.expect("=")
	}
	zero := named(p.next(), ir.NumKinds, "an instruction").Info().Zero
	var compute *ir.Type
	if p.accept(".") {
		compute = new(p.elementType())
	}
	p.expect("(")
	in := p.program.NewInstr(zero, out, list(p, ")", p.view)...)
	p.expect(")")
	if compute != nil {
		in.Compute = *compute
	}

	op := reflect.New(reflect.TypeOf(zero)).Elem()
	for len(p.tokens) > 0 {
		switch token := p.next(); token {
		case "fast":
			in.Fast = true
		case "recomputed":
			in.Recomputed = true
		case "@":
			in.Source = p.source()
		case "{":
			field(op, "Expr").Set(reflect.ValueOf(p.expr()))
		default:
			p.parameter(field(op, token))
		}
	}
	in.Op = op.Interface().(ir.Op)
	p.program.Instrs = append(p.program.Instrs, in)
}

func (p *parser) source() ir.Source {
	if p.accept("none") {
		return ir.NoSource
	}
	source := ir.Source(p.integer())
	if !p.accept(".") {
		return source
	}
	p.expect("backward")
	return source.Backward()
}

func field(op reflect.Value, name string) reflect.Value {
	f := op.FieldByName(name)
	if !f.IsValid() {
		fail("%v has no parameter %q", op.Type(), name)
	}
	return f
}

// parameter parses what follows a parameter's name, which is nothing for a bool.
func (p *parser) parameter(to reflect.Value) {
	if to.Kind() == reflect.Bool {
		to.SetBool(true)
		return
	}
	p.expect("=")
	p.literal(to)
}

func (p *parser) literal(to reflect.Value) {
	if to.Kind() == reflect.Array {
		p.expect("[")
		for i := range to.Len() {
			if i > 0 {
				p.expect(",")
			}
			p.literal(to.Index(i))
		}
		p.expect("]")
		return
	}
	token := p.next()
	if to.Kind() == reflect.Uint8 { // an enum, by name
		for constant := range uint64(256) {
			to.SetUint(constant)
			if fmt.Sprint(to) == token {
				return
			}
		}
	} else if _, err := fmt.Sscan(token, to.Addr().Interface()); err == nil {
		return
	}
	fail("%q is not a value of type %v", token, to.Type())
}

// expr parses an expression after its opening brace.
func (p *parser) expr() (e ir.Expr) {
	names := map[string]ir.Ref{}
	var term func() ir.Ref
	term = func() ir.Ref {
		token := p.next()
		if token == "$" {
			return e.Input(p.integer())
		}
		if r, ok := names[token]; ok {
			return r
		}
		if x, err := strconv.ParseFloat(token, 64); err == nil {
			return e.Constant(x)
		}
		f := named(token, ir.NumFuncs, "a function or a term")
		p.expect("(")
		args := list(p, ")", term)
		p.expect(")")
		if len(args) != f.Arity() {
			fail("%v takes %d operands", f, f.Arity())
		}
		return e.Apply(f, args...)
	}
	for p.peek(1) == "=" {
		name := p.next()
		p.expect("=")
		names[name] = term()
		p.expect(";")
	}
	results := list(p, "}", term)
	p.expect("}")
	e.Results = results
	return e
}
