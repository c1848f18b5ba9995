package main

// columns writes addColumns. It takes a strip of eight columns at a time, and holds their
// float32 sums in Y0, their float64 sums in Y1 and Y2, and the sums of their absolute values in Y3 and Y4.
func columns(f *file) {
	f.size = 4
	f.printf("\n// func addColumns(sums *float32, wide, sizes *float64, x *float32, rowBytes uintptr, rows, strips int)\nTEXT ·addColumns(SB), NOSPLIT, $0-56\n")
	for i, argument := range [][2]string{{"sums", "DI"}, {"wide", "R8"}, {"sizes", "R9"}, {"x", "SI"}, {"rowBytes", "R10"}, {"rows", "R11"}, {"strips", "CX"}} {
		f.line("MOVQ %s+%d(FP), %s", argument[0], 8*i, argument[1])
	}
	f.line("VPCMPEQD Y7, Y7, Y7")
	f.line("VPSRLQ $1, Y7, Y7") // every bit but the sign
	addresses := []string{"(DI)", "(R8)", "32(R8)", "(R9)", "32(R9)"}
	f.line("strip:")
	for register, address := range addresses {
		f.line("VMOVUPS %s, Y%d", address, register)
	}
	f.line("MOVQ SI, DX")
	f.line("MOVQ R11, BX")
	f.line("row:")
	f.line("VADDPS (DX), Y0, Y0")
	for half := range 2 {
		f.line("VCVTPS2PD %d(DX), Y5", 16*half)
		f.line("VADDPD Y5, Y%[1]d, Y%[1]d", 1+half)
		f.line("VANDPD Y7, Y5, Y5")
		f.line("VADDPD Y5, Y%[1]d, Y%[1]d", 3+half)
	}
	f.line("ADDQ R10, DX")
	f.line("DECQ BX")
	f.line("JNZ row")
	for register, address := range addresses {
		f.line("VMOVUPS Y%d, %s", register, address)
	}
	f.line("ADDQ $32, SI")
	f.line("ADDQ $32, DI")
	f.line("ADDQ $64, R8")
	f.line("ADDQ $64, R9")
	f.line("DECQ CX")
	f.line("JNZ strip")
	f.line("VZEROUPPER")
	f.line("RET")
}
