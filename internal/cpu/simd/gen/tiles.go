package main

import "fmt"

// A tile's function has its Tile at DI. SI and DX are the tile's place in A and C,
// and R8, R9 and R10 hold 1, 3 and 5 times A's row. Within a segment, which is at
// R13, AX and BX move through A and B by R11 and R12, and CX counts down. R14 is
// the top of the stack, and R15 moves through the next strip of A, to prefetch it.

// tile is one shape of accumulators. The vectors of a row of B follow them, and
// then an element of A and a product.
type tile struct {
	*file
	register      byte // Y or Z
	bytes         int  // of a register
	rows, vectors int
	fused         bool
	isWidest      bool // it takes a whole panel
}

// mostRows and mostVectors size the table, as the constants of those names in package simd do.
const mostRows, mostVectors = 6, 4

// tiles returns the assembly of the tiles, for every instruction set, type and shape.
func tiles() []byte {
	out := newFile()
	var symbols []string
	for _, set := range []struct {
		register       byte
		bytes, vectors int
	}{{'Y', 32, 2}, {'Z', 64, 4}} {
		for _, fused := range []bool{false, true} {
			for _, out.size = range []int{4, 8} {
				for i := range mostRows * mostVectors {
					t := tile{out, set.register, set.bytes, 1 + i/mostVectors, 1 + i%mostVectors, fused, 1+i%mostVectors == set.vectors}
					if t.vectors > set.vectors || t.rows > 1 && t.rows%2 == 1 {
						symbols = append(symbols, "")
					} else {
						symbols = append(symbols, t.write())
					}
				}
			}
		}
	}
	out.table("shapes", symbols)
	out.WriteString(`
// func tiles(entry uintptr, t *Tile)
TEXT ·tiles(SB), NOSPLIT, $0-16
	MOVQ entry+0(FP), BX
	MOVQ t+8(FP), DI
	LEAQ shapes<>(SB), AX
	MOVQ (AX)(BX*8), BX
	MOVQ Tile_A(DI), SI
	MOVQ Tile_C(DI), DX
	MOVQ DX, Tile_c(DI)
	MOVQ Tile_Stack(DI), R14
	MOVQ Tile_ARow(DI), R8
	LEAQ (R8)(R8*2), R9
	LEAQ (R8)(R8*4), R10
	CALL BX
	VZEROUPPER
	RET
`)
	return out.Bytes()
}

func (t tile) name(i int) string { return fmt.Sprintf("%c%d", t.register, i) }

// each visits the accumulators.
func (t tile) each(visit func(register string, i int)) {
	for i := range t.rows * t.vectors {
		visit(t.name(i), i)
	}
}

func (t tile) clear(register string) {
	t.line("%s %[2]s, %[2]s, %[2]s", map[byte]string{'Y': "VXORPS", 'Z': "VPXORD"}[t.register], register)
}

// inC writes a load or a store for each accumulator. format takes the register and its offset in a row of C.
func (t tile) inC(format string) {
	t.line("MOVQ DX, AX")
	t.each(func(register string, i int) {
		if i > 0 && i%t.vectors == 0 {
			t.line("ADDQ Tile_CRow(DI), AX")
		}
		t.line(format, register, i%t.vectors*t.bytes)
	})
}

// when writes code that runs if the segment has a flag.
func (t tile) when(flag string, write func()) {
	t.line("TESTB $const_%s, Segment_Flags(R13)", flag)
	t.line("JZ not%s", flag)
	write()
	t.line("not%s:", flag)
}

// write writes the tile's function, and returns its symbol.
func (t tile) write() string {
	symbol := t.text(fmt.Sprintf("tile%d%c%dx%d%s", 8*t.size, t.register, t.rows, t.vectors, map[bool]string{true: "Fused"}[t.fused]))
	frame := t.rows * t.vectors * t.bytes
	t.line("strip:")
	t.line("IMUL3Q $%d, R8, R15", t.rows)
	t.line("ADDQ SI, R15")
	t.line("MOVQ Tile_c(DI), DX")
	t.line("MOVQ $0, Tile_panel(DI)")
	t.line("tile:")
	t.prefetchC()
	t.line("MOVQ Tile_Segments(DI), R13")
	t.when("Zero", func() { t.each(func(r string, _ int) { t.clear(r) }) })
	t.when("Load", func() { t.inC("VMOVUPS %[2]d(AX), %[1]s") })
	t.line("segment:")
	for _, operand := range [][3]string{{"A", "AX", "R11"}, {"B", "BX", "R12"}} {
		t.line("MOVL Segment_First(R13), %s", operand[1])
		t.line("MOVL Segment_Step(R13), %s", operand[2])
		t.line("IMULQ Tile_%sStep(DI), %s", operand[0], operand[1])
		t.line("IMULQ Tile_%sStep(DI), %s", operand[0], operand[2])
	}
	t.line("ADDQ SI, AX")
	t.line("ADDQ Tile_B(DI), BX")
	t.line("ADDQ Tile_panel(DI), BX")
	t.line("MOVL Segment_Count(R13), CX")
	if !t.fused {
		t.when("Push", func() {
			t.each(func(r string, i int) { t.line("VMOVUPS %s, %d(R14)", r, i*t.bytes) })
			t.line("ADDQ $%d, R14", frame)
			t.iteration(true)
			t.line("JZ summed")
		})
	}
	if t.fused && t.rows == mostRows && t.isWidest {
		t.unrolled()
	}
	t.line("turn:")
	t.iteration(false)
	t.line("TESTB $(const_prefetchEvery-1), CX")
	t.line("JNZ turn")
	t.prefetchA()
	t.line("TESTL CX, CX")
	t.line("JNZ turn")
	t.line("summed:")
	if t.fused { // a fused sum can underflow to -0
		zero := t.name(t.rows * t.vectors)
		t.clear(zero)
		t.each(func(r string, _ int) { t.line("VADDP? %s, %[2]s, %[2]s", zero, r) })
	} else {
		t.line("MOVBLZX Segment_Pops(R13), CX")
		t.line("pop:")
		t.line("DECL CX")
		t.line("JS popped")
		t.line("SUBQ $%d, R14", frame)
		t.each(func(r string, i int) { t.line("VADDP? %d(R14), %[2]s, %[2]s", i*t.bytes, r) })
		t.line("JMP pop")
		t.line("popped:")
		t.line("ADDQ $Segment__size, R13")
		t.line("TESTB $const_Last, (Segment_Flags-Segment__size)(R13)")
		t.line("JZ segment")
	}
	t.inC("VMOVUPS %[1]s, %[2]d(AX)")
	t.line("ADDQ $%d, DX", t.vectors*t.bytes)
	t.line("MOVQ Tile_panel(DI), BX")
	t.line("ADDQ Tile_BPanel(DI), BX")
	t.line("MOVQ BX, Tile_panel(DI)")
	t.line("CMPQ BX, Tile_endOfPanels(DI)")
	t.line("JNE tile")
	t.line("IMUL3Q $%d, Tile_CRow(DI), AX", t.rows)
	t.line("ADDQ AX, Tile_c(DI)")
	t.line("IMUL3Q $%d, R8, AX", t.rows)
	t.line("ADDQ AX, SI")
	t.line("DECQ Tile_strips(DI)")
	t.line("JNZ strip")
	t.line("RET")
	return symbol
}

// unrolled writes a loop with fewer instructions for dense rows of A and a packed panel. Any other segment goes on to the plain one.
func (t tile) unrolled() {
	const turns = 4
	t.line("CMPQ R11, $%d", t.size)
	t.line("JNE turn")
	t.line("CMPQ R12, $%d", t.vectors*t.bytes)
	t.line("JNE turn")
	t.line("TESTB $%d, CX", turns-1)
	t.line("JNZ turn")
	t.line("unrolled:")
	for i := range turns {
		t.products(false, i*t.size, i*t.vectors*t.bytes)
	}
	t.line("ADDQ $%d, AX", turns*t.size)
	t.line("ADDQ $%d, BX", turns*t.vectors*t.bytes)
	t.line("SUBL $%d, CX", turns)
	t.line("TESTB $(const_prefetchEvery-1), CX")
	t.line("JNZ unrolled")
	t.prefetchA()
	t.line("TESTL CX, CX")
	t.line("JNZ unrolled")
	t.line("JMP summed")
}

// prefetchA fetches a little of each row of the next strip.
func (t tile) prefetchA() {
	for _, row := range rowsOfA[:t.rows] {
		t.line("PREFETCHT0 (R15)%s", row)
	}
	t.line("ADDQ Tile_prefetchStep(DI), R15")
}

// prefetchC fetches the tile of C that lies below this one.
func (t tile) prefetchC() {
	t.line("MOVQ Tile_CRow(DI), BX")
	t.line("IMUL3Q $%d, BX, AX", t.rows)
	for range t.rows {
		for line := 0; line < t.vectors*t.bytes; line += 64 {
			t.line("PREFETCHT0 %d(DX)(AX*1)", line)
		}
		t.line("ADDQ BX, AX")
	}
}

// rowsOfA are the ends of the addresses of a tile's rows of A.
var rowsOfA = [mostRows]string{"", "(R8*1)", "(R8*2)", "(R9*1)", "(R8*4)", "(R10*1)"}

// iteration writes the code for one value of k, which ends by counting down. If fresh, the accumulators start from its products.
func (t tile) iteration(fresh bool) {
	t.products(fresh, 0, 0)
	t.line("ADDQ R11, AX")
	t.line("ADDQ R12, BX")
	t.line("DECL CX")
}

// products writes the arithmetic for one value of k, whose elements lie at these distances from AX and BX.
func (t tile) products(fresh bool, inA, inB int) {
	first := t.rows * t.vectors
	a, product := t.name(first+t.vectors), t.name(first+t.vectors+1)
	for v := range t.vectors {
		t.line("VMOVUPS %d(BX), %s", inB+v*t.bytes, t.name(first+v))
	}
	t.each(func(sum string, i int) {
		if i%t.vectors == 0 {
			t.line("VBROADCASTS? %d(AX)%s, %s", inA, rowsOfA[i/t.vectors], a)
		}
		switch b := t.name(first + i%t.vectors); {
		case fresh:
			t.line("VMULP? %s, %s, %s", b, a, sum)
		case t.fused:
			t.line("VFMADD231P? %s, %s, %s", b, a, sum)
		default:
			t.line("VMULP? %s, %s, %s", b, a, product)
			t.line("VADDP? %s, %[2]s, %[2]s", product, sum)
		}
	})
}
