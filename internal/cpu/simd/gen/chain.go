package main

import (
	"fmt"
	"slices"
	"strings"
)

// A chain keeps the value so far in Y0 to Y7, and R8 to R15 hold the columns of those vectors. DI is the row, and DX points to
// the present step. Each step ends by jumping to the next one's code, and the one after the last returns.
const chainVectors = 8

// chainForms are the entries that each operation has in the table, in the order of simd.Form.
var chainForms = []string{"WithVector", "WithNumber", "OfVector", "OfNumber", "OfItself"}

// chain returns the assembly of the steps of a chain, and of the loops around them.
func chain() []byte {
	out := newFile()
	out.size = 4
	end := out.text("end")
	out.line("RET")
	symbols := slices.Repeat([]string{end}, 2*len(chainForms)) // for operation zero
	for _, op := range operations {
		for _, form := range chainForms {
			symbols = append(symbols, op.writeStep(out, form, 4), op.writeStep(out, form, 8))
		}
	}
	out.table("steps", symbols)
	chainLoops(out, 4)
	chainLoops(out, 8)
	out.writeConstants()
	return out.Bytes()
}

// writeStep writes op's step for a form and a size of float, and returns its symbol, or "" if there is no such step.
func (op operation) writeStep(out *file, form string, size int) string {
	hasForm := op.binary != nil || op.unary != nil && form == "OfItself" || op.name == "Write" && form == "WithVector" ||
		op.name == "Read" && strings.HasPrefix(form, "With")
	if !op.chains || !hasForm {
		return ""
	}
	out.size = size
	f, symbol := &formula{file: out}, out.text(fmt.Sprint(op.name, form, 8*size))
	soFar := f.push(step{})
	operand := soFar
	if form != "OfItself" {
		out.line("MOVQ step_row(DX), SI")
		out.line("IMULQ DI, SI")
		out.line("ADDQ step_operand(DX), SI")
	}
	switch {
	case op.name == "Write":
		f.push(step{format: "VMOVUPS Y%[1]d, @"})
	case strings.HasSuffix(form, "Vector"):
		operand = f.push(step{format: "VMOVUPS @, Y%[1]d"})
	case strings.HasSuffix(form, "Number"):
		operand = f.push(step{format: "VBROADCASTS? (SI), Y%[1]d", shared: op.name != "Read"})
	}
	switch {
	case op.unary != nil:
		op.unary(f, soFar)
	case op.binary != nil && strings.HasPrefix(form, "With"):
		op.binary(f, soFar, operand)
	case op.binary != nil:
		op.binary(f, operand, soFar)
	}
	f.writeForEachVector()
	out.line("ADDQ $step__size, DX")
	out.line("MOVQ step_code(DX), AX")
	out.line("JMP AX")
	return symbol
}

// writeForEachVector writes a short formula once for each vector of a chain. The formula's first
// step stands for that vector, and its last one replaces it. Each of the others has a register of its own.
func (f *formula) writeForEachVector() {
	for vector := range chainVectors {
		register := func(v value) int {
			if v == 0 || int(v) == len(f.steps)-1 {
				return vector
			}
			return chainVectors + int(v)
		}
		for i, s := range f.steps {
			if i == 0 || s.shared && vector > 0 {
				continue
			}
			args := []any{register(value(i))}
			for _, operand := range s.operands {
				args = append(args, register(operand))
			}
			f.line("%s", strings.ReplaceAll(fmt.Sprintf(s.format, args...), "@", fmt.Sprintf("(SI)(R%d*%d)", 8+vector, f.size)))
		}
	}
}

// chainLoops writes the function that runs a chain's steps on each row, eight vectors at a time.
// Vectors that would pass the end of the row move back, and repeat some work. They never move
// back into the eight before, whose results may have overwritten their operands.
func chainLoops(f *file, size int) {
	f.size = size
	lanes := 32 / size
	f.printf("\n// func chain%[1]d(steps, end *step, rows, cols int)\nTEXT ·chain%[1]d(SB), NOSPLIT, $0-32\n", 8*size)
	f.line("XORL DI, DI")
	f.line("MOVQ cols+24(FP), CX")
	f.line("SUBQ $%d, CX", lanes) // the column of a row's last vector
	f.line("LEAQ steps<>(SB), BX")
	f.line("MOVQ steps+0(FP), DX")
	f.line("resolve:")
	f.line("MOVQ step_code(DX), AX")
	f.line("MOVQ (BX)(AX*8), AX")
	f.line("MOVQ AX, step_code(DX)")
	f.line("ADDQ $step__size, DX")
	f.line("CMPQ DX, end+8(FP)")
	f.line("JLS resolve")
	f.line("row:")
	f.line("XORL R8, R8")
	f.line("vectors:")
	for v := 1; v < chainVectors; v++ {
		f.line("LEAQ %d(R8), R%d", v*lanes, 8+v)
	}
	f.line("LEAQ %d(R15), AX", lanes)
	f.line("CMPQ AX, CX")
	f.line("JLE run")
	f.line("CMPQ R15, CX")
	f.line("CMOVQLT R14, R15") // less than a vector would be left, so leave one more
	for v := 1; v < chainVectors; v++ {
		f.line("CMPQ R%d, CX", 8+v)
		f.line("CMOVQGT CX, R%d", 8+v)
	}
	f.line("run:")
	f.line("MOVQ steps+0(FP), DX")
	f.line("MOVQ step_code(DX), AX")
	f.line("CALL AX")
	f.line("LEAQ %d(R15), R8", lanes)
	f.line("CMPQ R15, CX")
	f.line("JLT vectors")
	f.line("INCQ DI")
	f.line("CMPQ DI, rows+16(FP)")
	f.line("JLT row")
	f.line("VZEROUPPER")
	f.line("RET")
}
