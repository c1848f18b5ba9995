package ptx

import (
	"strconv"
	"strings"
)

// This file has the syntax tree.

type module struct {
	variables []variable
	functions []function
}

// function is a kernel, or a function that kernels call.
type function struct {
	name        string
	isKernel    bool
	params      []variable
	result      *variable
	mostThreads int   // in a block, or 0 for no limit of its own
	body        block // nil in a prototype
}

// A statement is a block, a label, a variable or an instruction.
type statement interface{ isStatement() }

type (
	block []statement
	label string
)

// variable declares a register, a parameter or an array.
type variable struct {
	line   int
	space  string // "reg", "param", "local" or "global"
	name   string
	typ    scalar
	align  int
	length int   // in elements
	values []int // what a global array holds
}

func (v variable) size() int { return v.length * v.typ.bits() / 8 }

type instruction struct {
	line      int
	guard     string // the predicate that it depends on, if any
	isNegated bool   // it runs when the guard is false
	opcode    string // with all its modifiers and types, such as "mul.wide.u32"
	operands  []operand
}

// operand is one name or number, a list of them in braces or parentheses, or an address in brackets.
type operand struct {
	words     []string
	isAddress bool
	offset    int // of an address
}

func (block) isStatement()       {}
func (label) isStatement()       {}
func (variable) isStatement()    {}
func (instruction) isStatement() {}

// scalar is a PTX type without its dot, such as "u32". The C type has the same name.
type scalar string

const (
	integers = "s16 u16 s32 u32 s64 u64"
	untyped  = "b16 b32 b64"
	floats   = "f32 f64"
	storable = "b8 s8 u8 " + integers + " " + untyped + " " + floats
)

func (t scalar) isAmong(types string) bool { return strings.Contains(" "+types+" ", " "+string(t)+" ") }

func (t scalar) isFloat() bool { return t[0] == 'f' }

func (t scalar) bits() int {
	if t == "pred" {
		return 1
	}
	bits, _ := strconv.Atoi(string(t[1:]))
	return bits
}

func (t scalar) withBits(bits int) scalar { return t[:1] + scalar(strconv.Itoa(bits)) }
