package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// operation describes an elementwise operation. One of binary, unary, custom and fold is set, unless only a chain has it.
type operation struct {
	name, doc string
	binary    func(f *formula, x, y value) value
	unary     func(f *formula, x value) value
	custom    func(f *formula) // it loads and stores for itself
	fold      string           // the instruction with which it accumulates vectors into one
	only32    bool             // it is for float32 alone
	chains    bool             // it can be a step of a chain
}

func comparison(predicate int) func(f *formula, x, y value) value {
	return func(f *formula, x, y value) value { return f.and(f.is(x, predicate, y), f.number(1)) }
}

var operations = []operation{
	{name: "Add", chains: true, binary: (*formula).add},
	{name: "Sub", chains: true, binary: (*formula).sub},
	{name: "Mul", chains: true, binary: (*formula).mul},
	{name: "Div", chains: true, binary: (*formula).div},
	{name: "Min", chains: true, binary: (*formula).atMost},
	{name: "Max", chains: true, binary: (*formula).atLeast},
	{name: "Lt", chains: true, binary: comparison(less)},
	{name: "Lte", chains: true, binary: func(f *formula, x, y value) value { return comparison(atLeast)(f, y, x) }},
	{name: "Gt", chains: true, binary: comparison(greater)},
	{name: "Gte", chains: true, binary: comparison(atLeast)},
	{name: "Eq", chains: true, binary: comparison(equal)},
	{name: "Ne", chains: true, binary: comparison(notEqual)},
	{name: "Where", chains: true, binary: func(f *formula, x, y value) value { return f.and(f.is(x, notEqual, f.number(0)), y) }},

	{name: "Neg", chains: true, unary: func(f *formula, x value) value { return f.do("VXORP?", x, f.signBit()) }},
	{name: "Abs", chains: true, unary: func(f *formula, x value) value { return f.unless(f.signBit(), x) }},
	{name: "Sign", unary: func(f *formula, x value) value {
		return f.choose(f.is(x, greater, f.number(0)), f.number(1), f.choose(f.is(x, less, f.number(0)), f.number(-1), x))
	}},
	{name: "Sqrt", chains: true, unary: func(f *formula, x value) value { return f.do("VSQRTP?", x) }},

	{name: "Exp", doc: "of float32s, with stock's bits; it stops at a vector with a NaN or anything over 88", only32: true, unary: func(f *formula, x value) value {
		f.stopIf(f.is(x, notAtMost, f.number(88)))
		return f.stockExp(x)
	}},
	{name: "Tanh", doc: "likewise, but it never stops early", only32: true, unary: (*formula).stockTanh},
	{name: "Sigmoid", doc: "likewise; it stops at a vector whose rounding it cannot be sure of", only32: true, custom: (*formula).stockSigmoid},

	{name: "FastExp", unary: (*formula).fastExp},
	{name: "FastLog", unary: (*formula).fastLog},
	{name: "FastTanh", unary: (*formula).fastTanh},
	{name: "FastSigmoid", unary: (*formula).fastSigmoid},
	{name: "FastNormalCDF", doc: "of float32s", only32: true, custom: (*formula).fastNormalCDF},
	{name: "AddProduct", doc: "adds a times b to dst, and rounds once", binary: func(f *formula, x, y value) value { return f.fused(x, y, f.load("DI", true)) }},

	{name: "spread", custom: func(f *formula) { f.store(f.load("SI", false)) }},
	{name: "fromBools", custom: func(f *formula) {
		bools := f.push(step{format: "VPMOVZXB! @(SI)(AX*1), Y%[1]d", stride: f.lanes})
		f.store(f.and(f.do("VPCMPGT!", bools, f.bits(0)), f.number(1)))
	}},
	{name: "toBools", custom: func(f *formula) {
		ones := f.do(fmt.Sprintf("VPSRL! $%d,", 8*f.size-1), f.is(f.load("SI", true), notEqual, f.number(0)))
		const halves = "VEXTRACTI128 $1, Y%[2]d, X15; VPACKUSDW X15, X%[2]d, X%[1]d; "
		const bytes = "VPACKUSWB X%[1]d, X%[1]d, X%[1]d; "
		f.push(step{format: halves + forType(f, bytes+"VMOVQ", bytes+bytes+"VMOVD") + " X%[1]d, @(DI)(AX*1)", operands: []value{ones}, stride: f.lanes})
	}},

	{name: "Greatest", doc: "folds a's vectors into the one of dst, ignoring NaNs", fold: "VMAXP?"},
	{name: "Total", doc: "likewise, by adding them in any order", fold: "VADDP?"},

	{name: "Read", doc: "starts a Chain's value from its operand", chains: true},
	{name: "Write", doc: "copies a Chain's value to its operand", chains: true},
}

// forms are the three entries that each operation has in the table: for two vectors, a vector and a number, and a number and a vector.
var forms = []string{"", "ByNumber", "OfNumber"}

// operationNames returns the source of ops_gen.go.
func operationNames() []byte {
	var b strings.Builder
	var binary, chained []string
	b.WriteString(banner + "package simd\n\n// The operations. Those that ir.Func has too mean the same.\nconst (\n")
	for i, op := range operations {
		b.WriteString(op.name)
		if op.binary != nil {
			binary = append(binary, "1<<"+op.name)
		}
		if op.chains {
			chained = append(chained, "1<<"+op.name)
		}
		if i == 0 {
			b.WriteString(" Op = iota + 1")
		}
		if op.doc != "" {
			b.WriteString(" // " + op.doc)
		}
		b.WriteByte('\n')
	}
	b.WriteString(")\n\n// binaryOps has a bit for each operation that takes two operands.\nconst binaryOps uint64 = " + strings.Join(binary, " | ") + "\n")
	b.WriteString("\n// chainOps has a bit for each that can be a step of a Chain.\nconst chainOps uint64 = " + strings.Join(chained, " | ") + "\n")
	return []byte(b.String())
}

// lanes returns the assembly of the elementwise operations.
func lanes() []byte {
	out := newFile()
	symbols := make([]string, 2*len(forms)) // for operation zero
	for _, op := range operations {
		for form := range forms {
			symbols = append(symbols, op.write(out, form, 4), op.write(out, form, 8))
		}
	}
	out.table("operations", symbols)
	out.WriteString(`
// func lanes(entry uintptr, dst, a, b unsafe.Pointer, n int) int
TEXT ·lanes(SB), NOSPLIT, $0-48
	MOVQ entry+0(FP), BX
	MOVQ dst+8(FP), DI
	MOVQ a+16(FP), SI
	MOVQ b+24(FP), DX
	MOVQ n+32(FP), CX
	LEAQ operations<>(SB), AX
	MOVQ (AX)(BX*8), BX
	XORL AX, AX
	CALL BX
	VZEROUPPER
	MOVQ AX, ret+40(FP)
	RET
`)
	transposition(out, 4)
	transposition(out, 8)
	columns(out)
	widenings(out)
	out.writeConstants()
	return out.Bytes()
}

// write writes op's function for a form and a size of float, and returns its symbol, or "" if there is no such function.
func (op operation) write(out *file, form, size int) string {
	if form > 0 && op.binary == nil || size == 8 && op.only32 {
		return ""
	}
	out.size = size
	f, name := &formula{file: out, lanes: 32 / size}, fmt.Sprint(op.name, forms[form], 8*size)
	switch {
	case op.binary != nil:
		f.store(op.binary(f, f.load("SI", form != 2), f.load("DX", form != 1)))
	case op.unary != nil:
		f.store(op.unary(f, f.load("SI", true)))
	case op.custom != nil:
		op.custom(f)
	case op.fold != "":
		return fold(out, name, op.fold)
	default:
		return ""
	}
	return f.write(name)
}

// fold writes a function that accumulates vectors into the one at DI, four at a time and then one at a time.
// The accumulator is the operand that VMAXP returns if either is a NaN.
func fold(f *file, name, instruction string) string {
	symbol, lanes := f.text(name), 32/f.size
	f.line("VMOVUPS (DI), Y0")
	for _, width := range []int{4, 1} {
		f.line("loop%d:", width)
		f.line("LEAQ %d(AX), BX", width*lanes)
		f.line("CMPQ BX, CX")
		f.line("JGT done%d", width)
		for v := range width {
			f.line("VMOVUPS %d(SI)(AX*%d), Y1", 32*v, f.size)
			f.line("%s Y0, Y1, Y0", instruction)
		}
		f.line("MOVQ BX, AX")
		f.line("JMP loop%d", width)
		f.line("done%d:", width)
	}
	f.line("VMOVUPS Y0, (DI)")
	f.line("RET")
	return symbol
}

// writeConstants writes the numbers that the file's formulas use.
func (f *file) writeConstants() {
	f.WriteByte('\n')
	for _, bits := range slices.Sorted(maps.Keys(f.constants)) {
		f.printf("DATA x%[1]s<>(SB)/8, $0x%[1]s\nGLOBL x%[1]s<>(SB), RODATA|NOPTR, $8\n", bits)
	}
}
