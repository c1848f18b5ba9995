package ptx

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// accessPattern matches a load or a store. Its groups are the direction, the state space, the length of a vector, and the type.
var accessPattern = regexp.MustCompile(
	`^(ld|st)\.(global|global\.nc|volatile\.global|local|param)(?:\.v([24]))?\.(` + strings.ReplaceAll(storable, " ", "|") + `)$`)

// access translates a load or a store, given the groups of accessPattern.
func (t *translator) access(in instruction, parts []string) string {
	isStore, space, typ := parts[1] == "st", parts[2], scalar(parts[4])
	length, _ := strconv.Atoi(cmp.Or(parts[3], "1"))
	if len(in.operands) != 2 {
		t.refuse("%s takes 2 operands", in.opcode)
	}
	values, address := in.operands[0], in.operands[1]
	if isStore {
		values, address = address, values
	}
	if !address.isAddress || values.isAddress || len(values.words) != length {
		t.refuse("%s takes an address and %d values", in.opcode, length)
	}
	if base := address.words[0]; space == "param" && base[0] != '%' && t.lookUp(base).inSpace == "" {
		return t.accessArgument(values.words, address, typ, isStore)
	}
	var c strings.Builder
	fmt.Fprintf(&c, "{ %s *at = %s;", typ, t.locate(space, address, length*typ.bits()/8, isStore))
	for i, word := range values.words {
		if isStore {
			fmt.Fprintf(&c, " at[%d] = %s;", i, t.read(word, typ, orWider))
		} else {
			c.WriteString(" " + t.write(word, fmt.Sprintf("at[%d]", i), typ, orWider))
		}
	}
	return c.String() + " }"
}

// locate returns the call to include/memory.h that checks an access, and gives a pointer to its bytes.
func (t *translator) locate(space string, address operand, size int, isStore bool) string {
	at := fmt.Sprintf("%s + %d", t.read(address.words[0], "u64", exact), address.offset)
	kind := "LOAD"
	if isStore {
		kind = "STORE"
	}
	switch {
	case isStore && (space == "param" || space == "global.nc"):
		t.refuse(".%s memory cannot be written", space)
	case space == "param" && !t.function.isKernel:
		t.refuse("only a kernel's parameters have addresses")
	case space == "param":
		return fmt.Sprintf("in_params(%s, %d, %d, %d)", at, size, t.paramsSize, t.line)
	case space == "local":
		return fmt.Sprintf("in_stack(%s, %d, stack, %d)", at, size, t.line)
	case space == "volatile.global":
		kind += " | VOLATILE"
	}
	return fmt.Sprintf("in_global(%s, %d, %s, %d)", at, size, kind, t.line)
}

// accessArgument translates an access to an argument or the result of a call, which is a C variable.
func (t *translator) accessArgument(words []string, address operand, typ scalar, isStore bool) string {
	name := address.words[0]
	if len(words) != 1 || address.offset != 0 {
		t.refuse("%s must be read or written whole", name)
	}
	if isStore {
		return t.write(name, t.read(words[0], typ, orWider), typ, orWider)
	}
	return t.write(words[0], t.read(name, typ, orWider), typ, orWider)
}
