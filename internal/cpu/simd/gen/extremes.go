package main

// extremes returns the assembly that finds where each row of a matrix has its least or greatest element.
func extremes() []byte {
	f := newFile()
	leastOfRows(f, 4)
	leastOfRows(f, 8)
	return f.Bytes()
}

// leastOfRows writes least32 or least64. They search for a minimum, after flipping the signs if the caller wants a maximum.
// Each lane keeps its least element so far in Y0, and that element's position in Y1. Positions are floats, so
// that one horizontal minimum serves both. Y2 marks the lanes that have met a NaN or -Inf.
func leastOfRows(f *file, size int) {
	f.size = size
	lanes := 32 / size
	f.printf("\n// func least%[1]d(dst *int, x, constants unsafe.Pointer, rows, cols int)\nTEXT ·least%[1]d(SB), NOSPLIT, $0-40\n", 8*size)
	for i, argument := range [][2]string{{"dst", "DI"}, {"x", "SI"}, {"constants", "DX"}, {"rows", "CX"}, {"cols", "R8"}} {
		f.line("MOVQ %s+%d(FP), %s", argument[0], 8*i, argument[1])
	}
	const sign, minusInf, step, lastStart, firstPositions = "Y9", "Y10", "Y11", "Y12", "Y13" // the fields of a searchConstants
	const lastPositions = "Y14"
	for i, register := range []string{sign, minusInf, step, lastStart} {
		f.line("VBROADCASTS? %d(DX), %s", i*size, register)
	}
	f.line("VMOVUPS %d(DX), %s", 4*size, firstPositions)
	f.line("VADDP? %s, %s, %s", firstPositions, lastStart, lastPositions)
	f.line("LEAQ -%d(R8), R9", lanes)

	const notGreater = 0x1a // which a NaN is too
	takeVector := func(index, positions string) {
		f.line("VXORP? (SI)(%s*%d), %s, Y4", index, size, sign)
		f.line("VCMPP? $%d, Y0, Y4, Y5", less)
		f.line("VMINP? Y0, Y4, Y0")
		f.line("VBLENDVP? Y5, %s, Y1, Y1", positions)
		f.line("VCMPP? $%d, %s, Y4, Y4", notGreater, minusInf)
		f.line("VORP? Y4, Y2, Y2")
	}
	f.line("row:")
	f.line("VXORP? (SI), %s, Y0", sign)
	f.line("VMOVAPS %s, Y1", firstPositions)
	f.line("VCMPP? $%d, %s, Y0, Y2", notGreater, minusInf)
	f.line("VMOVAPS %s, Y3", firstPositions)
	f.line("MOVQ $%d, AX", lanes)
	f.line("JMP test")
	f.line("vector:")
	f.line("VADDP? %s, Y3, Y3", step)
	takeVector("AX", "Y3")
	f.line("ADDQ $%d, AX", lanes)
	f.line("test:")
	f.line("CMPQ AX, R9")
	f.line("JLT vector")
	takeVector("R9", lastPositions) // the last vector may overlap the one before

	// Of the lanes that hold the least element, the answer is the least position.
	f.line("VMOVAPS Y0, Y4")
	spreadMinimum(f, "Y4")
	f.line("VCMPP? $%d, Y4, Y0, Y0", equal)
	f.line("VADDP? %s, %s, Y4", step, lastPositions) // beyond every position
	f.line("VBLENDVP? Y0, Y1, Y4, Y1")
	spreadMinimum(f, "Y1")
	f.line("VCVTTS?2SIQ X1, AX")
	f.line("VMOVMSKP? Y2, BX")
	f.line("NEGQ BX")
	f.line("SARQ $63, BX") // -1 if any lane is marked
	f.line("ORQ BX, AX")
	f.line("MOVQ AX, (DI)")
	f.line("ADDQ $8, DI")
	f.line("LEAQ (SI)(R8*%d), SI", size)
	f.line("DECQ CX")
	f.line("JNZ row")
	f.line("VZEROUPPER")
	f.line("RET")
}

// spreadMinimum sets every lane of a register to the least of them. It overwrites Y5.
func spreadMinimum(f *file, register string) {
	swaps := []string{"VPERM2F128 $1, %[1]s, %[1]s, Y5", "VPERMILPS $0x4e, %s, Y5"}
	if f.size == 4 {
		swaps = append(swaps, "VPERMILPS $0xb1, %s, Y5")
	}
	for _, swap := range swaps {
		f.line(swap, register)
		f.line("VMINP? Y5, %[1]s, %[1]s", register)
	}
}
