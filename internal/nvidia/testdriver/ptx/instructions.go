package ptx

import (
	"fmt"
	"strconv"
	"strings"
)

// This file turns an instruction into a C statement.

func (t *translator) guarded(in instruction) string {
	c := t.instruction(in)
	switch {
	case in.guard == "":
		return c
	case in.isNegated:
		return fmt.Sprintf("if (!%s) { %s }", t.read(in.guard, "pred", exact), c)
	}
	return fmt.Sprintf("if (%s) { %s }", t.read(in.guard, "pred", exact), c)
}

func (t *translator) instruction(in instruction) string {
	switch in.opcode {
	case "ret":
		t.words(in, 0)
		return t.ret()
	case "bra", "bra.uni":
		return t.branch(t.words(in, 1)[0])
	case "call", "call.uni":
		return t.call(in)
	}
	if parts := accessPattern.FindStringSubmatch(in.opcode); parts != nil {
		return t.access(in, parts)
	}
	if in.opcode == "mov.b64" && len(in.operands) == 2 && len(in.operands[0].words)*len(in.operands[1].words) == 2 {
		return t.moveHalves(in.operands[0].words, in.operands[1].words)
	}
	f, ok := formByOpcode()[in.opcode]
	if !ok {
		t.refuse("unknown instruction %s", in.opcode)
	}
	return t.compute(in, f)
}

// words returns the operands of an instruction that takes so many names or numbers.
func (t *translator) words(in instruction, count int) (words []string) {
	for _, o := range in.operands {
		if !o.isAddress && len(o.words) == 1 {
			words = append(words, o.words[0])
		}
	}
	if len(words) != count || len(in.operands) != count {
		t.refuse("%s takes %d operands, each a name or a number", in.opcode, count)
	}
	return words
}

func (t *translator) compute(in instruction, f form) string {
	modifiers := strings.Split(in.opcode, ".")
	last := scalar(modifiers[len(modifiers)-1])
	named := map[string]scalar{"T": last, "W": last.withBits(2 * last.bits()), "D": scalar(modifiers[len(modifiers)-2])}
	var types []scalar
	for name := range strings.FieldsSeq(f.operands) {
		if typ, ok := named[name]; ok {
			name = string(typ)
		}
		types = append(types, scalar(name))
	}
	words, width := t.words(in, len(types)), fit(modifiers[0] == "cvt")
	pairs := []string{"$T", string(last), "$W", string(named["W"]), "$N", strconv.Itoa(last.bits())}
	for i := 1; i < len(words); i++ {
		pairs = append(pairs, "$"+strconv.Itoa(i), "("+t.read(words[i], types[i], width)+")")
	}
	value := strings.NewReplacer(pairs...).Replace(f.c)
	if copies := modifiers[0] == "mov" || modifiers[0] == "selp"; types[0] == "f32" && !copies {
		value = "canonical(" + value + ")"
	}
	return t.write(words[0], value, types[0], width)
}

// moveHalves splits 64 bits into two registers, or joins two. The low half comes first.
func (t *translator) moveHalves(to, from []string) string {
	if len(to) == 2 {
		whole := t.read(from[0], "b64", exact)
		return t.write(to[0], whole, "b32", exact) + " " + t.write(to[1], whole+" >> 32", "b32", exact)
	}
	return t.write(to[0], fmt.Sprintf("%s | (u64)%s << 32", t.read(from[0], "b32", exact), t.read(from[1], "b32", exact)), "b64", exact)
}

func (t *translator) branch(to string) string {
	if !t.labels[label(to)] {
		t.refuse("unknown label %s", to)
	}
	return "goto " + identifier(to) + ";"
}

func (t *translator) ret() string {
	if t.function.result == nil {
		return "return;"
	}
	return "return " + identifier(t.function.result.name) + ";"
}

// call takes the form "call (result), function, (arguments)".
func (t *translator) call(in instruction) string {
	if len(in.operands) != 3 || len(in.operands[0].words) != 1 || len(in.operands[1].words) != 1 {
		t.refuse("a call needs a result, a function and its arguments")
	}
	result, name, words := in.operands[0].words[0], in.operands[1].words[0], in.operands[2].words
	f := t.functions[name]
	if f.result == nil || len(f.params) != len(words) {
		t.refuse("no function %s takes %d arguments and gives a result", name, len(words))
	}
	args := []string{"stack"}
	for i, word := range words {
		args = append(args, t.read(word, f.params[i].typ, exact))
	}
	return t.write(result, fmt.Sprintf("%s(%s)", identifier(name), strings.Join(args, ", ")), f.result.typ, exact)
}
