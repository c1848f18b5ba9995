package main

import "fmt"

// pooling returns the assembly that reduces many float32s to one: max pooling, and sums in float64.
func pooling() []byte {
	f := newFile()
	f.size = 4
	dispatcher(f, "maxPool", "Pooling", []string{maxPoolRow(f, 1), maxPoolRow(f, 2)})
	laneNumbers(f, 4)
	sumInFloat64(f)
	return f.Bytes()
}

// maxPoolRow writes the loops for a row of places with the given stride, and returns their symbol.
//
// R8 is the first place of a vector, and R9 the column at which its window starts. R10 is the position at which a row of the
// window starts, and SI points there. BX is a column of the window. Y0 and Y1 hold the maxima and their positions.
// The maxima start as NaNs, since any element replaces a NaN. Columns are offset by 2³¹, as in a sampler.
func maxPoolRow(f *file, stride int) string {
	symbol := f.text(fmt.Sprint("maxPoolBy", stride))
	const evenLanes, inOrder = 0b10_00_10_00, 0b11_01_10_00 // the first leaves pairs of lanes out of order, and the second mends that
	f.line("VMOVDQU lanes4<>(SB), Y15")
	f.broadcast("$0x80000000", 14)
	f.broadcast("Pooling_Width(DI)", 13)
	f.line("VPADDD Y14, Y13, Y13")
	f.line("VPADDD Y15, Y14, Y14")
	f.line("VPCMPEQD Y12, Y12, Y12")
	f.line("VMOVDQA Y15, Y10") // the distance of each lane's window from the first
	if stride == 2 {
		f.broadcast("$8", 11)
		f.line("VPADDD Y15, Y15, Y10")
		f.line("VPERMPD $%d, Y10, Y10", inOrder)
	}
	f.line("XORQ R8, R8")
	f.line("MOVQ Pooling_Left(DI), R9")

	f.line("vector:")
	f.line("VMOVDQA Y12, Y0")
	f.line("VMOVDQA Y12, Y1")
	f.broadcast("R9", 9)
	f.line("VPADDD Y14, Y9, Y9")
	f.line("MOVQ Pooling_first(DI), R10")
	f.line("ADDQ R9, R10")
	f.line("MOVQ Pooling_rows(DI), CX")
	f.line("JMP counted")
	f.line("row:")
	f.line("MOVQ Pooling_plane(DI), SI")
	f.line("LEAQ (SI)(R10*4), SI")
	f.line("VMOVDQA Y9, Y2") // the columns that are loaded
	f.broadcast("R10", 3)
	f.line("VPADDD Y10, Y3, Y3") // the positions of the elements
	f.line("XORQ BX, BX")
	f.line("tap:")
	f.line("VPCMPGTD Y2, Y13, Y4")
	f.line("VMASKMOVPS (SI)(BX*4), Y4, Y5")
	if stride == 2 {
		f.line("VPADDD Y11, Y2, Y6")
		f.line("VPCMPGTD Y6, Y13, Y6")
		f.line("VMASKMOVPS 32(SI)(BX*4), Y6, Y7")
		f.line("VSHUFPS $%d, Y6, Y4, Y4", evenLanes)
		f.line("VSHUFPS $%d, Y7, Y5, Y5", evenLanes)
	}
	const greater, unordered = 0x1e, 3
	f.line("VCMPPS $%d, Y0, Y5, Y6", greater)
	f.line("VCMPPS $%d, Y0, Y0, Y7", unordered)
	f.line("VORPS Y7, Y6, Y6")
	f.line("VANDPS Y4, Y6, Y6")
	f.line("VBLENDVPS Y6, Y5, Y0, Y0")
	f.line("VBLENDVPS Y6, Y3, Y1, Y1")
	f.line("VPSUBD Y12, Y2, Y2")
	f.line("VPSUBD Y12, Y3, Y3")
	f.line("INCQ BX")
	f.line("CMPQ BX, Pooling_Cols(DI)")
	f.line("JLT tap")
	f.line("ADDQ Pooling_Width(DI), R10")
	f.line("counted:")
	f.line("DECQ CX")
	f.line("JGE row")

	f.broadcast("$0xff7fffff", 2) // the least finite number
	f.line("VBLENDVPS Y1, Y2, Y0, Y0")
	if stride == 2 {
		f.line("VPERMPD $%d, Y0, Y0", inOrder)
		f.line("VPERMPD $%d, Y1, Y1", inOrder)
	}
	store := func(instruction, label string) {
		f.line("MOVQ Pooling_dst(DI), AX")
		f.line(instruction+", (AX)(R8*4)", "Y0")
		f.line("MOVQ Pooling_winners(DI), AX")
		f.line("TESTQ AX, AX")
		f.line("JZ %s", label)
		f.line(instruction+", (AX)(R8*4)", "Y1")
		f.line("%s:", label)
	}
	f.line("MOVQ Pooling_Places(DI), DX")
	f.line("SUBQ R8, DX")
	f.line("CMPQ DX, $8")
	f.line("JLT partial")
	store("VMOVUPS %s", "stored")
	f.line("ADDQ $8, R8")
	f.line("ADDQ $%d, R9", 8*stride)
	f.line("CMPQ DX, $8")
	f.line("JGT vector")
	f.line("RET")
	f.line("partial:")
	f.broadcast("DX", 2)
	f.line("VPCMPGTD Y15, Y2, Y2")
	store("VMASKMOVPS %s, Y2", "done")
	f.line("RET")
	return symbol
}

// sumInFloat64 writes the function of that name. It takes 16 elements a turn, into four vectors of sums.
func sumInFloat64(f *file) {
	f.printf("\n// func sumInFloat64(x *float32, turns int) float64\nTEXT ·sumInFloat64(SB), NOSPLIT, $0-24\n")
	f.line("MOVQ x+0(FP), SI")
	f.line("MOVQ turns+8(FP), CX")
	for i := range 4 {
		f.line("VXORPS Y%[1]d, Y%[1]d, Y%[1]d", i)
	}
	f.line("turn:")
	for i := range 4 {
		f.line("VCVTPS2PD %d(SI), Y4", 16*i)
		f.line("VADDPD Y4, Y%[1]d, Y%[1]d", i)
	}
	f.line("ADDQ $64, SI")
	f.line("DECQ CX")
	f.line("JNZ turn")
	f.line("VADDPD Y1, Y0, Y0")
	f.line("VADDPD Y3, Y2, Y2")
	f.line("VADDPD Y2, Y0, Y0")
	f.line("VEXTRACTF128 $1, Y0, X1")
	f.line("VADDPD X1, X0, X0")
	f.line("VHADDPD X0, X0, X0")
	f.line("VMOVSD X0, ret+16(FP)")
	f.line("VZEROUPPER")
	f.line("RET")
}
