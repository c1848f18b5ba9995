package main

// widenings writes widenFloat16 and widenBFloat16. Every processor that has AVX2 and FMA has F16C, which the first needs.
func widenings(f *file) {
	f.size = 4
	widening(f, "widenFloat16", "VCVTPH2PS (SI), Y0")
	widening(f, "widenBFloat16", "VPMOVZXWD (SI), Y0", "VPSLLD $16, Y0, Y0")
}

// widening writes a loop around the instructions that take eight elements at SI to Y0.
func widening(f *file, name string, load ...string) {
	f.printf("\n// func %[1]s(dst *float32, src *uint16, vectors int)\nTEXT ·%[1]s(SB), NOSPLIT, $0-24\n", name)
	f.line("MOVQ dst+0(FP), DI")
	f.line("MOVQ src+8(FP), SI")
	f.line("MOVQ vectors+16(FP), CX")
	f.line("vector:")
	for _, instruction := range load {
		f.line("%s", instruction)
	}
	f.line("VMOVUPS Y0, (DI)")
	f.line("ADDQ $16, SI")
	f.line("ADDQ $32, DI")
	f.line("DECQ CX")
	f.line("JNZ vector")
	f.line("VZEROUPPER")
	f.line("RET")
}
