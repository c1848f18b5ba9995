package main

// The registers of a strip of a depthwise convolution. Y0 to Y8 hold the filter, and the sums of the rows of results in progress follow.
const (
	stripSum   = 9  // of the first row in progress
	stripSpare = 12 // and the two after it: masks at stride 1, pixels at stride 2
	stripPixel = 15
)

// depthwise returns the assembly of the 3 by 3 depthwise convolutions.
func depthwise() []byte {
	f := newFile()
	f.size = 4
	f.WriteByte('\n')
	for lane := range 8 {
		f.printf("DATA lane<>+%d(SB)/4, $%d\n", 4*lane, lane)
	}
	f.printf("GLOBL lane<>(SB), RODATA|NOPTR, $32\n")
	depthwiseStrip(f, 1)
	depthwiseStrip(f, 2)
	return f.Bytes()
}

// depthwiseStrip writes the function that computes a strip for one stride. It walks down each plane, loads each row
// of pixels once, and adds it to every row of results that needs it. Masked loads give zeros for the padding on either side.
//
// SI and DI are the present rows of pixels and results, and R8, R9 and R10 the present plane's pixels, results and filter.
// BX and R14 are the pixels and the results to prefetch.
func depthwiseStrip(f *file, stride int) {
	f.printf("\n// func depthwise%[1]d(s *strip)\nTEXT ·depthwise%[1]d(SB), NOSPLIT, $160-8\n", stride)
	f.line("MOVQ s+0(FP), AX")
	stripMasks(f, stride)
	for _, field := range [][2]string{{"pixels", "R8"}, {"results", "R9"}, {"filters", "R10"}, {"planes", "R11"}, {"pixelRow", "R12"}, {"resultRow", "R13"}, {"pixelsAhead", "BX"}, {"resultsAhead", "R14"}} {
		f.line("MOVQ strip_%s(AX), %s", field[0], field[1])
	}
	f.line("ADDQ R8, BX")
	f.line("ADDQ R9, R14")

	f.line("plane:")
	for tap := range 9 {
		f.line("VBROADCASTSS %d(R10), Y%d", 4*tap, tap)
	}
	f.line("MOVQ R8, SI")
	f.line("ADDQ strip_corner(AX), SI")
	f.line("MOVQ R9, DI")
	f.line("MOVQ R9, DX")
	f.line("ADDQ strip_lastWhole(AX), DX")
	f.line("MOVQ strip_rows(AX), CX")
	f.line("VXORPS Y%[1]d, Y%[1]d, Y%[1]d", stripSum)
	f.line("CMPB strip_padsTop(AX), $0")
	f.line("JNE primed")
	stripRow(f, stride, 0)
	f.line("primed:")
	f.line("ADDQ R12, SI")
	if stride == 1 {
		stripRow(f, stride, 1, 0)
		f.line("ADDQ R12, SI")
	}

	f.line("row:")
	f.line("PREFETCHT0 (R14)")
	f.line("ADDQ $32, R14")
	f.line("PREFETCHT0 (BX)")
	if stride == 2 {
		f.line("PREFETCHT0 64(BX)")
		stripRow(f, stride, 1)
		f.line("ADDQ R12, SI")
	}
	f.line("ADDQ $%d, BX", 32*stride*stride)
	f.line("DECQ CX")
	f.line("JNZ below")
	f.line("CMPB strip_padsBottom(AX), $0")
	f.line("JNE finished")
	f.line("below:")
	stripRow(f, stride, map[int][]int{1: {2, 1, 0}, 2: {2, 0}}[stride]...)
	f.line("ADDQ R12, SI")
	f.line("finished:")
	if stride == 2 {
		f.line("VPERMPD $0xd8, Y%[1]d, Y%[1]d", stripSum) // the shuffles leave pairs of columns out of order
	}
	f.line("CMPQ DI, DX")
	f.line("JHI partial")
	f.line("VMOVUPS Y%d, (DI)", stripSum)
	f.line("stored:")
	for sum := range 3 - stride {
		f.line("VMOVAPS Y%d, Y%d", stripSum+sum+1, stripSum+sum)
	}
	f.line("ADDQ R13, DI")
	f.line("TESTQ CX, CX")
	f.line("JNZ row")

	f.line("ADDQ strip_nextPixels(AX), R8")
	f.line("ADDQ strip_nextResults(AX), R9")
	f.line("ADDQ strip_nextFilter(AX), R10")
	f.line("DECQ R11")
	f.line("JNZ plane")
	f.line("VZEROUPPER")
	f.line("RET")

	f.line("partial:")
	f.line("VMOVUPS 128(SP), Y%d", stripPixel)
	f.line("VMASKMOVPS Y%d, Y%d, (DI)", stripSum, stripPixel)
	f.line("JMP stored")
}

// stripLoads has, for each stride, the columns at which a row's loads begin, from the window's first.
var stripLoads = map[int][]int{1: {0, 1, 2}, 2: {0, 8, 1, 9}}

// stripMasks writes the code that finds which lanes of each load are inside the plane. The masks go to the
// frame, followed by that of a row of results, and at stride 1 to registers too.
func stripMasks(f *file, stride int) {
	f.line("VPBROADCASTD strip_width(AX), Y1")
	for i, column := range stripLoads[stride] {
		f.line("MOVL strip_column(AX), BX")
		f.line("ADDL $%d, BX", column)
		f.line("VMOVD BX, X0")
		f.line("VPBROADCASTD X0, Y0")
		f.line("VPADDD lane<>(SB), Y0, Y0")
		f.line("VPCMPGTD Y0, Y1, Y2")
		f.line("VPANDN Y2, Y0, Y%d", stripSpare+i) // only the sign bits count, and a negative column clears its own
		f.line("VMOVUPS Y%d, %d(SP)", stripSpare+i, 32*i)
	}
	f.line("VPBROADCASTD strip_columns(AX), Y1")
	f.line("VPCMPGTD lane<>(SB), Y1, Y1")
	f.line("VMOVUPS Y1, 128(SP)")
}

// stripRow writes the code that multiplies the row of pixels at SI by some rows of the filter, and adds each product
// to the next of the sums. The filter's first row starts its sum.
func stripRow(f *file, stride int, filterRows ...int) {
	load := func(i, to int) {
		mask := stripSpare + i
		if stride == 2 {
			mask = to
			f.line("VMOVUPS %d(SP), Y%d", 32*i, mask)
		}
		f.line("VMASKMOVPS %d(SI), Y%d, Y%d", 4*stripLoads[stride][i], mask, to)
	}
	for across := range 3 {
		if stride == 1 {
			load(across, stripPixel)
		} else {
			if across < 2 { // the third tap takes the odd elements of the loads of which the second takes the even ones
				load(2*across, stripSpare)
				load(2*across+1, stripSpare+1)
			}
			f.line("VSHUFPS $%#x, Y%d, Y%d, Y%d", []int{0x88, 0x88, 0xdd}[across], stripSpare+1, stripSpare, stripPixel)
		}
		for i, down := range filterRows {
			if down == 0 && across == 0 {
				f.line("VXORPS Y%[1]d, Y%[1]d, Y%[1]d", stripSum+i)
			}
			f.line("VFMADD231PS Y%d, Y%d, Y%d", 3*down+across, stripPixel, stripSum+i)
		}
	}
}
