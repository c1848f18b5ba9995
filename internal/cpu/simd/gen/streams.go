package main

import "fmt"

// This file has the loops that read a matrix once, as fast as memory allows: those that multiply it by a vector, and the one that packs it.
//
// A function that multiplies has its stream at DI. AX and BX move along the first and the fifth row of a group, and R8 and R9
// hold 1 and 3 times the distance between rows. SI and DX move along x and y, and CX counts the vectors that are left in a row.

// streamRows is the height of a whole group, as the constant of that name in package simd is.
const streamRows = 8

// storage is a type in which a matrix may lie, with the instructions that take a vector of it, at %[1]s, to the register %[2]s.
type storage struct {
	name       string
	size, wide int // bytes of an element, as it is stored and as it is computed with
	load       []string
}

// storages is in the order of package simd's constants.
var storages = []storage{
	{"Float32", 4, 4, []string{"VMOVUPS %[1]s, %[2]s"}},
	{"Float64", 8, 8, []string{"VMOVUPS %[1]s, %[2]s"}},
	{"Float16", 2, 4, []string{"VCVTPH2PS %[1]s, %[2]s"}},
	{"BFloat16", 2, 4, []string{"VPMOVZXWD %[1]s, %[2]s", "VPSLLD $16, %[2]s, %[2]s"}},
}

// stream is a loop over a group of rows.
type stream struct {
	*file
	storage
	rows int
}

func streams() []byte {
	out := newFile()
	var symbols []string
	for _, stored := range storages {
		out.size = stored.wide
		for _, rows := range []int{1, streamRows} {
			s := stream{out, stored, rows}
			symbols = append(symbols, s.addRows(false), s.addRows(true), s.dots())
		}
	}
	out.table("loops", symbols)
	out.WriteString(`
// func streamRowsOf(entry uintptr, s *stream)
TEXT ·streamRowsOf(SB), NOSPLIT, $0-16
	MOVQ entry+0(FP), R11
	MOVQ s+8(FP), DI
	LEAQ loops<>(SB), AX
	MOVQ (AX)(R11*8), R11
	MOVQ stream_matrix(DI), AX
	MOVQ stream_row(DI), R8
	LEAQ (R8)(R8*2), R9
	LEAQ (AX)(R8*4), BX
	MOVQ stream_x(DI), SI
	MOVQ stream_y(DI), DX
	MOVQ stream_vectors(DI), CX
	CALL R11
	VZEROUPPER
	RET
`)
	panelCopy(out)
	return out.Bytes()
}

// loop writes the loop over a row's vectors. use consumes each row's vector, which is in Y15.
func (s stream) loop(before func(), use func(row int), after func()) {
	vectorBytes := 32 / s.wide * s.storage.size
	s.line("vector:")
	before()
	for row := range s.rows {
		for _, instruction := range s.load {
			s.line(instruction, rowOf([]string{"AX", "BX"}[row/4], "R8", "R9", row%4), "Y15")
		}
		use(row)
	}
	after()
	s.line("ADDQ $%d, AX", vectorBytes)
	s.line("ADDQ $%d, BX", vectorBytes)
	s.line("DECQ CX")
	s.line("JNZ vector")
}

// addRows writes the function that adds each row to y in turn, times its element of x.
func (s stream) addRows(fused bool) string {
	symbol := s.text(fmt.Sprint("addRows", s.name, "x", s.rows, map[bool]string{true: "Fused"}[fused]))
	for row := range s.rows {
		s.line("VBROADCASTS? %d(SI), Y%d", row*s.wide, row)
	}
	s.loop(func() { s.line("VMOVUPS (DX), Y8") }, func(row int) {
		if fused {
			s.line("VFMADD231P? Y15, Y%d, Y8", row)
			return
		}
		s.line("VMULP? Y15, Y%d, Y15", row)
		s.line("VADDP? Y15, Y8, Y8")
	}, func() {
		s.line("VMOVUPS Y8, (DX)")
		s.line("ADDQ $32, DX")
	})
	s.line("RET")
	return symbol
}

// dots writes the function that adds the products of x and each row to that row's vector of partial sums in y.
func (s stream) dots() string {
	symbol := s.text(fmt.Sprint("dots", s.name, "x", s.rows))
	for row := range s.rows {
		s.line("VMOVUPS %d(DX), Y%d", 32*row, row)
	}
	s.loop(func() { s.line("VMOVUPS (SI), Y8") }, func(row int) { s.line("VFMADD231P? Y15, Y8, Y%d", row) }, func() { s.line("ADDQ $32, SI") })
	for row := range s.rows {
		s.line("VMOVUPS Y%d, %d(DX)", row, 32*row)
	}
	s.line("RET")
	return symbol
}

// panelCopy writes copyPanels, which prefetches some rows ahead.
func panelCopy(f *file) {
	f.WriteString(`
// func copyPanels(dst, src unsafe.Pointer, srcRow, panelRow uintptr, rows, panels int)
TEXT ·copyPanels(SB), NOSPLIT, $0-48
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ srcRow+16(FP), R8
	MOVQ panelRow+24(FP), R9
	MOVQ rows+32(FP), R10
	LEAQ -1(R10), R11
	IMULQ R9, R11
row:
	MOVQ SI, AX
	MOVQ DI, DX
	MOVQ panels+40(FP), CX
panel:
	MOVQ R9, BX
line:
	PREFETCHT0 (AX)(R8*8)
	VMOVUPS (AX), Y0
	VMOVUPS 32(AX), Y1
	VMOVUPS Y0, (DX)
	VMOVUPS Y1, 32(DX)
	ADDQ $64, AX
	ADDQ $64, DX
	SUBQ $64, BX
	JNZ line
	ADDQ R11, DX
	DECQ CX
	JNZ panel
	ADDQ R8, SI
	ADDQ R9, DI
	DECQ R10
	JNZ row
	VZEROUPPER
	RET
`)
}
