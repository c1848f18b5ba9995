package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// value is a vector in a formula, named by the index of the step that computes it.
type value int

// step is one AVX2 instruction, before it has registers.
type step struct {
	// format has %[1]d for the number of its own register, and then those of its
	// operands. @ stands for the offset of its vector within one iteration of the loop.
	format   string
	operands []value
	shared   bool // it is the same for every vector
	inPlace  bool // it overwrites its first operand
	stride   int  // bytes from one vector to the next, for @
}

// formula is a function of vectors. The operands are at SI and DX, the result goes
// to DI, and AX counts the elements that are done.
type formula struct {
	*file
	steps []step
	lanes int
}

func (f *formula) push(s step) value {
	f.steps = append(f.steps, s)
	return value(len(f.steps) - 1)
}

// do adds an instruction. Its operands are in Intel's order, which is the reverse of Go's.
func (f *formula) do(name string, operands ...value) value {
	var registers []string
	for i := range slices.Backward(operands) {
		registers = append(registers, fmt.Sprintf("Y%%[%d]d", i+2))
	}
	return f.push(step{format: name + " " + strings.Join(append(registers, "Y%[1]d"), ", "), operands: operands})
}

func (f *formula) add(x, y value) value { return f.do("VADDP?", x, y) }
func (f *formula) sub(x, y value) value { return f.do("VSUBP?", x, y) }
func (f *formula) mul(x, y value) value { return f.do("VMULP?", x, y) }
func (f *formula) div(x, y value) value { return f.do("VDIVP?", x, y) }
func (f *formula) and(x, y value) value { return f.do("VANDP?", x, y) }
func (f *formula) or(x, y value) value  { return f.do("VORP?", x, y) }

// atMost and atLeast give x if it is a NaN.
func (f *formula) atMost(x, bound value) value  { return f.do("VMINP?", bound, x) }
func (f *formula) atLeast(x, bound value) value { return f.do("VMAXP?", bound, x) }

// unless gives x, or zero in the lanes of mask.
func (f *formula) unless(mask, x value) value { return f.do("VANDNP?", mask, x) }

// choose gives x in the lanes of mask, and y in the others.
func (f *formula) choose(mask, x, y value) value { return f.do("VBLENDVP?", y, x, mask) }

// fused gives x*y + z, rounded once.
func (f *formula) fused(x, y, z value) value {
	return f.push(step{format: "VFMADD213P? Y%[4]d, Y%[3]d, Y%[1]d", operands: []value{x, y, z}, inPlace: true})
}

// The quiet predicates of VCMPPS. Those with "not" hold for a NaN.
const (
	equal, notEqual, less, atLeast, greater, notAtLeast, notAtMost = 0, 4, 17, 29, 30, 25, 22
)

// is gives a mask of the lanes in which x and y satisfy the predicate.
func (f *formula) is(x value, predicate int, y value) value {
	return f.do(fmt.Sprintf("VCMPP? $%d,", predicate), x, y)
}

func (f *formula) signBit() value { return f.number(math.Copysign(0, -1)) }

func (f *formula) bitsOf(x float64) uint64 {
	if f.size == 4 {
		return uint64(math.Float32bits(float32(x)))
	}
	return math.Float64bits(x)
}

func (f *formula) number(x float64) value { return f.bits(f.bitsOf(x)) }

func (f *formula) bits(bits uint64) value {
	f.constants[fmt.Sprintf("%x", bits)] = true
	return f.push(step{format: fmt.Sprintf("VBROADCASTS? x%x<>(SB), Y%%[1]d", bits), shared: true})
}

// load reads the operand at a register, which is a vector or else one number to repeat.
func (f *formula) load(register string, isVector bool) value {
	if !isVector {
		return f.push(step{format: "VBROADCASTS? (" + register + "), Y%[1]d", shared: true})
	}
	return f.push(step{format: fmt.Sprintf("VMOVUPS @(%s)(AX*%d), Y%%[1]d", register, f.size), stride: 32})
}

func (f *formula) store(x value) {
	f.push(step{format: fmt.Sprintf("VMOVUPS Y%%[2]d, @(DI)(AX*%d)", f.size), operands: []value{x}, stride: 32})
}

// stopIf ends the loop before a vector in which mask has any lane.
func (f *formula) stopIf(mask value) {
	f.push(step{format: "VPTEST Y%[2]d, Y%[2]d; JNZ LEAVE", operands: []value{mask}})
}

// write writes the function. Its first loop takes as many vectors at once as the
// registers allow, so that their chains of instructions overlap.
func (f *formula) write(name string) string {
	symbol := f.text(name)
	for _, loop := range []struct {
		name, leave string
		widths      []int
	}{{"wide", "single", []int{4, 3, 2}}, {"narrow", "done", []int{1}}} {
		width, before, body := f.widest(loop.widths)
		for _, text := range before {
			f.line("%s", text)
		}
		f.line("%s:", loop.name)
		f.line("LEAQ %d(AX), BX", width*f.lanes)
		f.line("CMPQ BX, CX")
		f.line("JGT %s", loop.leave)
		for _, text := range body {
			f.line("%s", strings.ReplaceAll(text, "LEAVE", loop.leave))
		}
		f.line("MOVQ BX, AX")
		f.line("JMP %s", loop.name)
		f.line("%s:", loop.leave)
	}
	f.line("RET")
	return symbol
}

// widest returns the instructions for the first of widths whose vectors fit in the registers.
func (f *formula) widest(widths []int) (width int, before, body []string) {
	for _, width := range widths {
		for _, hoist := range []bool{true, false} {
			if before, body, ok := f.allocate(width, hoist); ok {
				return width, before, body
			}
		}
	}
	panic("a formula needs more registers than there are")
}

// allocate assigns registers for a loop over width vectors, and returns its instructions, or false if the registers
// run out. With hoist, the shared steps come before the loop.
func (f *formula) allocate(width int, hoist bool) (before, body []string, ok bool) {
	lastUse := make([]int, len(f.steps))
	for i, s := range f.steps {
		for _, operand := range s.operands {
			lastUse[operand] = i
		}
	}
	var taken [16]bool
	ok = true
	take := func() int {
		r := slices.Index(taken[:], false)
		ok = ok && r >= 0
		if ok {
			taken[r] = true
		}
		return max(r, 0)
	}
	registers := make([][]int, len(f.steps))
	share := func(i int, to *[]string) {
		registers[i] = slices.Repeat([]int{take()}, width)
		*to = append(*to, fmt.Sprintf(f.steps[i].format, registers[i][0]))
	}
	for i, s := range f.steps {
		if s.shared && hoist {
			share(i, &before)
			lastUse[i] = len(f.steps)
		}
	}
	for i, s := range f.steps {
		if s.shared {
			if !hoist {
				share(i, &body)
			}
			continue
		}
		for v := range width {
			release := func(operands []value) {
				for _, operand := range operands {
					if lastUse[operand] == i && (!f.steps[operand].shared || v == width-1) {
						taken[registers[operand][v]] = false
					}
				}
			}
			args := []any{0}
			for _, operand := range s.operands {
				args = append(args, registers[operand][v])
			}
			var own int
			switch {
			case !s.inPlace:
				release(s.operands)
				own = take()
			case lastUse[s.operands[0]] == i && !f.steps[s.operands[0]].shared:
				own = registers[s.operands[0]][v]
				release(s.operands)
			default:
				own = take()
				body = append(body, fmt.Sprintf("VMOVAPS Y%d, Y%d", args[1], own))
				release(s.operands)
			}
			args[0], registers[i], taken[own] = own, append(registers[i], own), lastUse[i] > i
			body = append(body, strings.ReplaceAll(fmt.Sprintf(s.format, args...), "@", fmt.Sprint(v*s.stride)))
		}
	}
	return before, body, ok
}
