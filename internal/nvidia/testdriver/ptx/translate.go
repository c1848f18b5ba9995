package ptx

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
)

// translator writes the C for a module. This file has its declarations and functions.
type translator struct {
	out       strings.Builder
	functions map[string]function // those declared so far
	scopes    []map[string]symbol // the module's, and then each open block's

	// These are of the function and the statement at hand.
	function   function
	labels     map[label]bool
	paramsSize int
	line       int
}

// symbol is what a name stands for.
type symbol struct {
	c       string // a C variable that holds its value, or an expression for its address
	typ     scalar
	inSpace string // the state space of that address, or empty if it holds a value
}

var specialRegisters = map[string]symbol{
	"%tid.x": {c: "machine.thread", typ: "u32"}, "%ntid.x": {c: "machine.threads", typ: "u32"},
	"%ctaid.x": {c: "machine.block", typ: "u32"}, "%nctaid.x": {c: "machine.blocks", typ: "u32"},
}

func translate(m module) string {
	t := translator{functions: map[string]function{}, scopes: []map[string]symbol{maps.Clone(specialRegisters)}}
	t.tables(m.variables)
	var kernels strings.Builder
	for _, f := range m.functions {
		t.function, t.functions[f.name] = f, f
		t.inScope(func() {
			if f.isKernel {
				kernels.WriteString(t.kernel(f))
			} else {
				t.deviceFunction(f)
			}
		})
	}
	t.printf("const struct kernel kernels[] = {\n%s{0}};", kernels.String())
	return t.out.String()
}

func (t *translator) printf(format string, args ...any) { fmt.Fprintf(&t.out, format+"\n", args...) }

func (t *translator) refuse(format string, args ...any) { refuse(t.line, format, args...) }

func (t *translator) inScope(write func()) {
	t.scopes = append(t.scopes, map[string]symbol{})
	write()
	t.scopes = t.scopes[:len(t.scopes)-1]
}

func (t *translator) define(v variable, s symbol) {
	scope := t.scopes[len(t.scopes)-1]
	if _, taken := scope[v.name]; taken {
		refuse(v.line, "%s is declared twice", v.name)
	}
	scope[v.name] = s
}

// identifier returns the C name for a PTX name. It is none of those in the headers.
func identifier(name string) string {
	if register, ok := strings.CutPrefix(name, "%"); ok {
		return "reg_" + register
	}
	return "ptx_" + name
}

// tables writes the module's global variables, which kernels may only read.
func (t *translator) tables(variables []variable) {
	var listed strings.Builder
	for _, v := range variables {
		if len(v.values) == 0 || v.typ.isFloat() {
			refuse(v.line, "%s is not a table of integers, as a global variable must be", v.name)
		}
		var values []string
		for _, n := range v.values {
			values = append(values, strconv.Itoa(n))
		}
		name := identifier(v.name)
		t.printf("static const _Alignas(%d) %s %s[%d] = {%s};", v.align, v.typ, name, v.length, strings.Join(values, ", "))
		t.define(v, symbol{c: "(u64)" + name, typ: "u64", inSpace: "global"})
		fmt.Fprintf(&listed, "{%s, %d}, ", name, v.size())
	}
	t.printf("const struct table tables[] = {%s{0}};", listed.String())
}

// The limits of struct kernel, and of a GPU.
const mostParams, mostParamsSize, mostThreads = 16, 4096, 1024

// kernel writes a function that runs one thread, and returns its element of the array of kernels.
func (t *translator) kernel(f function) string {
	var places strings.Builder
	t.paramsSize = 0
	for i, p := range f.params {
		offset := (t.paramsSize + p.align - 1) / p.align * p.align
		t.paramsSize = offset + p.size()
		if i == mostParams || t.paramsSize > mostParamsSize {
			refuse(p.line, "%s has over %d parameters, or over %d bytes of them", f.name, mostParams, mostParamsSize)
		}
		t.define(p, symbol{c: fmt.Sprintf("(FIRST_PARAM + %d)", offset), typ: "u64", inSpace: "param"})
		fmt.Fprintf(&places, "{%d, %d}, ", offset, p.size())
	}
	t.printf("static void %s(void) {\nu64 stack = FIRST_LOCAL;", identifier(f.name))
	t.body(f.body)
	t.printf("}")
	return fmt.Sprintf("{%q, %s, %d, {%s}},\n", f.name, identifier(f.name), cmp.Or(f.mostThreads, mostThreads), places.String())
}

// deviceFunction writes a function that takes the top of the thread's stack, and then its own parameters.
func (t *translator) deviceFunction(f function) {
	result, params := scalar("void"), []string{"u64 stack"}
	if f.result != nil {
		result = f.result.typ
	}
	for _, p := range f.params {
		params = append(params, t.value(p))
	}
	t.printf("static %s %s(%s)", result, identifier(f.name), strings.Join(params, ", "))
	if f.body == nil {
		t.printf(";")
		return
	}
	t.printf("{")
	if f.result != nil {
		t.declare(*f.result)
	}
	t.body(f.body)
	t.printf("%s\n}", t.ret())
}

func (t *translator) body(b block) {
	t.labels = map[label]bool{}
	t.findLabels(b)
	t.printf("pred carry = 0;")
	t.statement(b)
}

func (t *translator) findLabels(b block) {
	for _, s := range b {
		switch s := s.(type) {
		case label:
			t.labels[s] = true
		case block:
			t.findLabels(s)
		}
	}
}

func (t *translator) statement(s statement) {
	switch s := s.(type) {
	case block:
		t.printf("{")
		t.inScope(func() {
			for _, inner := range s {
				t.statement(inner)
			}
		})
		t.printf("}")
	case label:
		t.printf("%s:;", identifier(string(s)))
	case variable:
		t.declare(s)
	case instruction:
		t.line = s.line
		t.printf("%s // %d", t.guarded(s), s.line)
	}
}

// declare writes a variable of a function. It starts with every bit set, so that a read before any write shows.
func (t *translator) declare(v variable) {
	if v.space != "local" {
		t.printf("%s = %s;", t.value(v), reinterpret("-1", v.typ, "s64"))
		return
	}
	t.printf("u64 %s = push(&stack, %d, %d, %d);", identifier(v.name), v.size(), v.align, v.line)
	t.define(v, symbol{c: identifier(v.name), typ: "u64", inSpace: "local"})
}

// value defines a register, or a parameter of a call, as a C variable. It returns the declaration.
func (t *translator) value(v variable) string {
	if v.length != 1 {
		refuse(v.line, "%s is an array, which only a kernel's parameter may be", v.name)
	}
	t.define(v, symbol{c: identifier(v.name), typ: v.typ})
	return fmt.Sprint(v.typ, " ", identifier(v.name))
}
