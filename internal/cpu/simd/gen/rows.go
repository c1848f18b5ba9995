package main

import "fmt"

// rowLoops returns the assembly that reduces each row of a block of a softmax. A row is whole vectors long, and the next follows it.
//
// DI moves along the results, and SI along the rows, whose length in bytes is DX. CX counts the rows that are left.
func rowLoops() []byte {
	f := newFile()
	var symbols []string
	for _, f.size = range []int{4, 8} {
		symbols = append(symbols, lessGreatest(f), rowTotals(f))
	}
	f.table("loops", symbols)
	f.WriteString(`
// func overRows(entry uintptr, results, x unsafe.Pointer, rows, rowBytes int)
TEXT ·overRows(SB), NOSPLIT, $0-40
	MOVQ entry+0(FP), BX
	MOVQ results+8(FP), DI
	MOVQ x+16(FP), SI
	MOVQ rows+24(FP), CX
	MOVQ rowBytes+32(FP), DX
	LEAQ loops<>(SB), AX
	MOVQ (AX)(BX*8), BX
	CALL BX
	VZEROUPPER
	RET
`)
	return f.Bytes()
}

// lessGreatest writes the function that raises each result to its row's greatest number, and subtracts it from the row.
func lessGreatest(f *file) string {
	symbol := f.text(fmt.Sprint("lessGreatest", 8*f.size))
	f.line("row:")
	f.line("VBROADCASTS? (DI), Y0")
	reduceRow(f, "VMAXP?")
	f.line("XORL AX, AX")
	f.line("subtract:")
	f.line("VMOVUPS (SI)(AX*1), Y2")
	f.line("VSUBP? Y0, Y2, Y2")
	f.line("VMOVUPS Y2, (SI)(AX*1)")
	f.line("ADDQ $32, AX")
	f.line("CMPQ AX, DX")
	f.line("JLT subtract")
	nextRow(f)
	return symbol
}

// rowTotals writes the function that sets each result to the sum of its row.
func rowTotals(f *file) string {
	symbol := f.text(fmt.Sprint("rowTotals", 8*f.size))
	f.line("row:")
	f.line("VXORPS Y0, Y0, Y0")
	reduceRow(f, "VADDP?")
	nextRow(f)
	return symbol
}

// reduceRow folds a row into Y0, leaves the answer in every lane of that, and stores it. The accumulators
// take turns, so that their chains overlap. Each is the operand that VMAXP returns if either is a NaN.
func reduceRow(f *file, instruction string) {
	f.line("VMOVAPS Y0, Y1")
	f.line("XORL AX, AX")
	f.line("reduce:")
	for accumulator := range 2 {
		f.line("VMOVUPS (SI)(AX*1), Y2")
		f.line("%s Y%[2]d, Y2, Y%[2]d", instruction, accumulator)
		f.line("ADDQ $32, AX")
		f.line("CMPQ AX, DX")
		f.line("%s", []string{"JGE reduced", "JLT reduce"}[accumulator])
	}
	f.line("reduced:")
	f.line("%s Y1, Y0, Y0", instruction)
	swaps := []string{"VPERM2F128 $1, Y0, Y0, Y1", "VPERMILPS $0x4e, Y0, Y1", "VPERMILPS $0xb1, Y0, Y1"} // of 16, 8 and 4 bytes
	for _, swap := range swaps[:map[int]int{4: 3, 8: 2}[f.size]] {
		f.line("%s", swap)
		f.line("%s Y1, Y0, Y0", instruction)
	}
	f.line("VMOVS? X0, (DI)")
}

func nextRow(f *file) {
	f.line("ADDQ DX, SI")
	f.line("ADDQ $%d, DI", f.size)
	f.line("DECQ CX")
	f.line("JNZ row")
	f.line("RET")
}
