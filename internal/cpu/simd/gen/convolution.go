package main

import "fmt"

// convolution returns the assembly for direct convolutions.
func convolution() []byte {
	f := newFile()
	var tiles, samplers []string
	for _, set := range []vectorRegisters{{'Y', 32}, {'Z', 64}} {
		for _, f.size = range []int{4, 8} {
			for vectors := 1; vectors <= indexedVectors; vectors++ {
				tiles = append(tiles, indexedTile(f, set, vectors))
			}
		}
	}
	for _, f.size = range []int{4, 8} {
		samplers = append(samplers, sampler(f, 1), sampler(f, 2))
	}
	dispatcher(f, "indexedTiles", "IndexedTile", tiles)
	dispatcher(f, "sample", "Sampling", samplers)
	laneNumbers(f, 4)
	laneNumbers(f, 8)
	return f.Bytes()
}

// laneNumbers writes a vector that holds, in each 32 bits, the number of the element of the given size that they belong to.
func laneNumbers(f *file, size int) {
	f.WriteByte('\n')
	for i := range 8 {
		f.printf("DATA lanes%d<>+%d(SB)/4, $%d\n", size, 4*i, 4*i/size)
	}
	f.printf("GLOBL lanes%d<>(SB), RODATA, $32\n", size)
}

// broadcast repeats a 32-bit integer throughout a vector register. It overwrites AX.
func (f *file) broadcast(source string, register int) {
	f.line("MOVL %s, AX", source)
	f.line("VMOVD AX, X%d", register)
	f.line("VPBROADCASTD X%[1]d, Y%[1]d", register)
}

// dispatcher writes a Go function that calls one of the symbols, with a pointer to its arguments in DI.
func dispatcher(f *file, name, arguments string, symbols []string) {
	f.table(name+"Entries", symbols)
	f.printf("\n// func %[1]s(entry int, arguments *%[2]s)\nTEXT ·%[1]s(SB), NOSPLIT, $0-16\n", name, arguments)
	f.line("MOVQ entry+0(FP), BX")
	f.line("MOVQ arguments+8(FP), DI")
	f.line("LEAQ %sEntries<>(SB), AX", name)
	f.line("MOVQ (AX)(BX*8), BX")
	f.line("CALL BX")
	f.line("VZEROUPPER")
	f.line("RET")
}

// indexedRows and indexedVectors are the size of a whole indexed tile, as in package simd.
const indexedRows, indexedVectors = 4, 3

// vectorRegisters is the registers of an instruction set.
type vectorRegisters struct {
	letter byte // Y or Z
	bytes  int
}

func (r vectorRegisters) name(i int) string { return fmt.Sprintf("%c%d", r.letter, i) }

// indexedTile writes the loops over tiles of one width, and returns their symbol.
//
// R8 to R11 point at a tile's rows of A, and SI at its panel of B. R12 is the panel's distance from the first, in bytes, and
// R15 is the tile's first row. R13 is the end of the steps, and CX counts up to it. The sums are in the first 12 vector registers.
// Clearing a Y register clears all of its Z register.
func indexedTile(f *file, set vectorRegisters, vectors int) string {
	symbol := f.text(fmt.Sprintf("indexed%d%cx%d", 8*f.size, set.letter, vectors))
	sums, spare := indexedRows*vectors, set.name(15)
	eachSum := func(matrix, format string) { // format takes the sum's register and its offset from AX
		f.line("MOVQ IndexedTile_%sRow(DI), BX", matrix)
		f.line("MOVQ R15, AX")
		f.line("IMULQ BX, AX")
		f.line("ADDQ R12, AX")
		f.line("ADDQ IndexedTile_%s(DI), AX", matrix)
		for i := range sums {
			if i > 0 && i%vectors == 0 {
				f.line("ADDQ BX, AX")
			}
			f.line(format, set.name(i), i%vectors*set.bytes)
		}
	}
	f.line("IMUL3Q $Step__size, IndexedTile_Depth(DI), R14")
	f.line("MOVQ IndexedTile_Steps(DI), R13")
	f.line("ADDQ R14, R13")
	f.line("NEGQ R14")
	f.line("XORQ R15, R15")
	f.line("rows:")
	f.line("MOVQ IndexedTile_Starts(DI), AX")
	f.line("MOVQ IndexedTile_A(DI), BX")
	for row := range indexedRows {
		f.line("MOVQ %d(AX)(R15*8), CX", 8*row)
		f.line("LEAQ (BX)(CX*%d), R%d", f.size, 8+row)
	}
	f.line("MOVQ IndexedTile_Panels(DI), DX")
	f.line("XORQ R12, R12")

	f.line("panel:")
	prefetch(f)
	f.line("MOVQ IndexedTile_B(DI), SI")
	f.line("ADDQ R12, SI")
	f.line("MOVQ R14, CX")
	for i := range sums {
		f.line("VXORPS Y%[1]d, Y%[1]d, Y%[1]d", i)
	}

	f.line("PCALIGN $64")
	f.line("step:")
	f.line("MOVQ (R13)(CX*1), BX") // one load takes both of the step's offsets, since loads are the limit of narrow tiles
	f.line("MOVL BX, AX")
	f.line("SHRQ $32, BX")
	for v := range vectors {
		f.line("VMOVUPS %d(SI)(BX*%d), %s", v*set.bytes, f.size, set.name(12+v))
	}
	for i := range sums {
		if i%vectors == 0 {
			f.line("VBROADCASTS? (R%d)(AX*%d), %s", 8+i/vectors, f.size, spare)
		}
		f.line("VFMADD231P? %s, %s, %s", set.name(12+i%vectors), spare, set.name(i))
	}
	f.line("ADDQ $Step__size, CX")
	f.line("JNZ step")

	f.line("CMPQ IndexedTile_From(DI), $0")
	f.line("JEQ fromZero")
	eachSum("From", "VADDP? %[2]d(AX), %[1]s, %[1]s")
	f.line("JMP store")
	f.line("fromZero:")
	f.line("VXORPS Y15, Y15, Y15") // a fused sum can underflow to -0, and adding 0 corrects that
	for i := range sums {
		f.line("VADDP? %s, %[2]s, %[2]s", spare, set.name(i))
	}
	f.line("store:")
	eachSum("To", "VMOVUPS %[1]s, %[2]d(AX)")
	f.line("ADDQ $%d, R12", vectors*set.bytes)
	f.line("DECQ DX")
	f.line("JNZ panel")
	f.line("ADDQ $%d, R15", indexedRows)
	f.line("CMPQ R15, IndexedTile_Rows(DI)")
	f.line("JLT rows")
	f.line("RET")
	return symbol
}

// prefetch writes the code that takes one piece of an IndexedTile's Prefetch. It overwrites AX, BX, CX and SI.
func prefetch(f *file) {
	field := func(name string) string { return fmt.Sprintf("(IndexedTile_Prefetch+Prefetch_%s)(DI)", name) }
	f.line("MOVQ %s, SI", field("row"))
	f.line("CMPQ SI, %s", field("end"))
	f.line("JCC prefetched")
	f.line("MOVQ %s, AX", field("done"))
	f.line("MOVQ %s, BX", field("piece"))
	f.line("ADDQ AX, BX")
	f.line("line:")
	f.line("PREFETCHT1 (SI)(AX*1)")
	f.line("ADDQ $64, AX")
	f.line("CMPQ AX, BX")
	f.line("JLT line")
	f.line("MOVQ %s, CX", field("pitch"))
	f.line("ADDQ SI, CX")
	f.line("XORQ BX, BX")
	f.line("CMPQ AX, %s", field("length"))
	f.line("CMOVQGE CX, SI")
	f.line("CMOVQGE BX, AX")
	f.line("MOVQ SI, %s", field("row"))
	f.line("MOVQ AX, %s", field("done"))
	f.line("prefetched:")
}

// sampler writes the loops of a Sampling with the given step across, and returns their symbol.
//
// R8 and R9 point at a plane of the source and of the destination, and SI and DX at a row. R10 counts the planes
// down and R11 the rows. R12 is the source's row, and AX the offset in the destination's.
//
// Y0 holds the source's column for each lane. It and the width, in Y14, are offset by 2³¹, so that one signed comparison checks both ends.
func sampler(f *file, step int) string {
	symbol := f.text(fmt.Sprintf("sample%dBy%d", 8*f.size, step))
	f.broadcast("$0x80000000", 12)
	f.broadcast("Sampling_Left(DI)", 13)
	f.broadcast("Sampling_Width(DI)", 14)
	f.broadcast(fmt.Sprint("$", 32/f.size), 15)
	f.line("VPADDD lanes%d<>(SB), Y13, Y13", f.size)
	f.line("VPADDD Y12, Y13, Y13")
	f.line("VPADDD Y12, Y14, Y14")
	f.line("VXORPS Y12, Y12, Y12")
	f.line("MOVQ Sampling_Width(DI), R13")
	f.line("MOVQ Sampling_Top(DI), AX")
	f.line("IMULQ R13, AX")
	f.line("ADDQ Sampling_Left(DI), AX")
	f.line("MOVQ Sampling_src(DI), R8")
	f.line("LEAQ (R8)(AX*%d), R8", f.size)
	f.line("MOVQ Sampling_dst(DI), R9")
	f.line("MOVQ Sampling_Down(DI), R15")
	f.line("IMULQ R15, R13")
	f.line("IMUL3Q $%d, Sampling_Cols(DI), R14", f.size)
	f.line("MOVQ Sampling_Height(DI), BX")
	f.line("MOVQ Sampling_Planes(DI), R10")

	f.line("plane:")
	f.line("MOVQ R8, SI")
	f.line("MOVQ R9, DX")
	f.line("MOVQ Sampling_Rows(DI), R11")
	f.line("MOVQ Sampling_Top(DI), R12")
	f.line("row:")
	f.line("XORQ AX, AX")
	f.line("CMPQ R12, BX")
	f.line("JCC padding")
	f.line("VMOVDQA Y13, Y0")
	f.line("vector:")
	for i := range step {
		f.line("VPCMPGTD Y0, Y14, Y1")
		f.line("VMASKMOVPS %d(SI)(AX*%d), Y1, Y%d", 32*i, step, 2+i)
		f.line("VPADDD Y15, Y0, Y0")
	}
	if step == 2 { // keep the even elements
		f.line("VSHUFP? $%d, Y3, Y2, Y2", map[int]int{4: 0b10_00_10_00, 8: 0}[f.size])
		f.line("VPERMPD $%d, Y2, Y2", 0b11_01_10_00)
	}
	f.line("VMOVUPS Y2, (DX)(AX*1)")
	f.line("ADDQ $32, AX")
	f.line("CMPQ AX, R14")
	f.line("JLT vector")
	f.line("next:")
	f.line("LEAQ (SI)(R13*%d), SI", f.size)
	f.line("ADDQ R14, DX")
	f.line("ADDQ R15, R12")
	f.line("DECQ R11")
	f.line("JNZ row")
	f.line("MOVQ Sampling_SrcPlane(DI), AX")
	f.line("LEAQ (R8)(AX*%d), R8", f.size)
	f.line("MOVQ Sampling_DstPlane(DI), AX")
	f.line("LEAQ (R9)(AX*%d), R9", f.size)
	f.line("DECQ R10")
	f.line("JNZ plane")
	f.line("RET")

	f.line("padding:")
	f.line("VMOVUPS Y12, (DX)(AX*1)")
	f.line("ADDQ $32, AX")
	f.line("CMPQ AX, R14")
	f.line("JLT padding")
	f.line("JMP next")
	return symbol
}
