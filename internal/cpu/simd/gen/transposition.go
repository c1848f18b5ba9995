package main

// transposition writes the function that transposes pieces of as many rows as a vector has lanes, and 16 bytes of each row.
// It goes across the source from one piece to the next, or down it. Going down, it prefetches the rows of dst that a later call will write.
func transposition(f *file, size int) {
	f.size = size
	half := 16 / size
	f.printf("\n// func transpose%[1]d(dst, src unsafe.Pointer, dstRow, srcRow uintptr, turns int, goesDown bool)\nTEXT ·transpose%[1]d(SB), NOSPLIT, $0-41\n", 8*size)
	f.line("MOVQ dst+0(FP), DI")
	f.line("MOVQ src+8(FP), SI")
	f.line("MOVQ dstRow+16(FP), R8")
	f.line("MOVQ srcRow+24(FP), R9")
	f.line("MOVQ turns+32(FP), CX")
	f.line("LEAQ (R8)(R8*2), R10")
	f.line("LEAQ (R9)(R9*2), R11")
	f.line("CMPB goesDown+40(FP), $0")
	f.line("JNE down")

	f.line("across:")
	transposePiece(f, half)
	f.line("ADDQ $16, SI")
	f.line("LEAQ (DI)(R8*%d), DI", half)
	f.line("DECQ CX")
	f.line("JNZ across")
	f.line("VZEROUPPER")
	f.line("RET")

	f.line("down:")
	f.line("LEAQ (DI)(R8*8), AX")
	for i := range half {
		f.line("PREFETCHT0 %s", rowOf("AX", "R8", "R10", i))
	}
	transposePiece(f, half)
	f.line("LEAQ (SI)(R9*%d), SI", 2*half)
	f.line("ADDQ $32, DI")
	f.line("DECQ CX")
	f.line("JNZ down")
	f.line("VZEROUPPER")
	f.line("RET")
}

// transposePiece transposes the piece at SI, which is half a vector wide, to DI.
func transposePiece(f *file, half int) {
	f.line("LEAQ (SI)(R9*%d), DX", half)
	for i := range half {
		f.line("VMOVUPS %s, X%d", rowOf("SI", "R9", "R11", i), i)
		f.line("VINSERTF128 $1, %s, Y%[2]d, Y%[2]d", rowOf("DX", "R9", "R11", i), i)
	}
	for i := 0; i < half; i += 2 {
		f.line("VUNPCKLP? Y%d, Y%d, Y%d", i+1, i, 4+i)
		f.line("VUNPCKHP? Y%d, Y%d, Y%d", i+1, i, 5+i)
	}
	for i := range half {
		result := 4 + i
		if f.size == 4 {
			result = i
			f.line("VUNPCK%cPD Y%d, Y%d, Y%d", "LH"[i%2], 6+i/2, 4+i/2, result)
		}
		f.line("VMOVUPS Y%d, %s", result, rowOf("DI", "R8", "R10", i))
	}
}
