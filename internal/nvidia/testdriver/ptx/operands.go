package ptx

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// This file reads and writes operands. An instruction's type says how to take a register's
// bits, whatever type the register was declared with.

// fit is how wide a register may be for an instruction's type.
type fit bool

const (
	exact   fit = false
	orWider fit = true // as loads, stores and conversions allow for integers
)

func (t *translator) lookUp(name string) symbol {
	for _, scope := range slices.Backward(t.scopes) {
		if s, ok := scope[name]; ok {
			return s
		}
	}
	t.refuse("unknown name %s", name)
	return symbol{}
}

func (t *translator) checkWidth(name string, has, want scalar, f fit) {
	if has.bits() != want.bits() && (f == exact || has.bits() < want.bits() || has.isFloat() || want.isFloat()) {
		t.refuse("%s is a .%s, where a .%s is needed", name, has, want)
	}
}

// read returns a C expression of type as, for a number, a register or the address of a variable.
func (t *translator) read(word string, as scalar, f fit) string {
	if word[0] == '-' || '0' <= word[0] && word[0] <= '9' {
		return t.number(word, as)
	}
	s := t.lookUp(word)
	t.checkWidth(word, s.typ, as, f)
	return reinterpret(s.c, as, s.typ)
}

// write returns the statement that gives a register the value of a C expression, taken as the given type.
func (t *translator) write(name, value string, as scalar, f fit) string {
	s := t.lookUp(name)
	if _, isSpecial := specialRegisters[name]; isSpecial || s.inSpace != "" {
		t.refuse("%s cannot be written", name)
	}
	t.checkWidth(name, s.typ, as, f)
	return fmt.Sprintf("%s = %s;", s.c, reinterpret(fmt.Sprintf("(%s)(%s)", as, value), s.typ, as))
}

// number takes an integer, or the bits of a float in hexadecimal after "0f" or "0d".
func (t *translator) number(word string, as scalar) string {
	for prefix, float := range map[string]scalar{"0f": "f32", "0d": "f64"} {
		digits, found := strings.CutPrefix(word, prefix)
		if bits, err := strconv.ParseUint(digits, 16, float.bits()); found && err == nil {
			t.checkWidth(word, float, as, exact)
			return reinterpret(fmt.Sprintf("%#xull", bits), as, "u64")
		}
	}
	digits, isNegative := strings.CutPrefix(strings.TrimSuffix(word, "U"), "-")
	n, err := strconv.ParseUint(digits, 0, 64)
	if err != nil || as.isFloat() {
		t.refuse("%s is not a number of type .%s", word, as)
	}
	if isNegative {
		n = -n
	}
	return fmt.Sprintf("(%s)%#xull", as, n)
}

// reinterpret returns a C expression with the bits of another. Integers are cut or extended to fit.
func reinterpret(value string, to, from scalar) string {
	switch {
	case to == from:
		return value
	case to.isFloat():
		return fmt.Sprintf("%s_from_bits(%s)", to, value)
	case from.isFloat():
		return fmt.Sprintf("(%s)%s_bits(%s)", to, from, value)
	}
	return fmt.Sprintf("(%s)%s", to, value)
}
