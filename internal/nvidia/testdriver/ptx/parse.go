package ptx

import (
	"strconv"
	"strings"
)

type parser struct{ scanner }

func parse(source string) (m module) {
	p := parser{scan(source)}
	p.expect(".version")
	p.next()
	p.expect(".target")
	p.word()
	p.expect(".address_size")
	p.expect("64")
	for p.peek() != "" {
		p.accept(".visible")
		switch p.peek() {
		case ".entry", ".func":
			m.functions = append(m.functions, p.function())
		case ".global":
			m.variables = append(m.variables, p.variable())
			p.expect(";")
		default:
			p.unknownDirective()
		}
	}
	return m
}

func (p *parser) unknownDirective() { refuse(p.line(), "unknown directive %s", p.peek()) }

func (p *parser) function() function {
	f := function{isKernel: p.next() == ".entry"}
	if !f.isKernel && p.accept("(") {
		f.result = new(p.parameter())
		p.expect(")")
	}
	f.name = p.word()
	p.expect("(")
	f.params = list(&p.scanner, p.parameter, ")")
	for strings.HasPrefix(p.peek(), ".") {
		switch {
		case p.accept(".maxntid"):
			f.mostThreads = p.number()
			for p.accept(",") {
				f.mostThreads *= p.number()
			}
		case p.accept(".minnctapersm"): // a hint for the allocation of registers
			p.number()
		default:
			p.unknownDirective()
		}
	}
	if f.isKernel || !p.accept(";") {
		f.body = p.block()
	}
	return f
}

func (p *parser) parameter() variable {
	if p.peek() != ".param" {
		p.unexpected(`".param"`)
	}
	return p.variable()
}

// variable reads a declaration such as ".global .align 4 .b8 table[2] = {1, 2}".
func (p *parser) variable() variable {
	v := variable{line: p.line(), space: p.next()[1:], length: 1}
	if p.accept(".align") {
		v.align = p.number()
	}
	v.typ = p.scalar(storable)
	v.align = max(v.align, v.size())
	v.name = p.word()
	if p.accept("[") {
		v.length = p.number()
		p.expect("]")
	}
	if v.space == "global" && p.accept("=") {
		p.expect("{")
		v.values = list(&p.scanner, p.number, "}")
	}
	return v
}

func (p *parser) scalar(allowed string) scalar {
	name, isDirective := strings.CutPrefix(p.peek(), ".")
	if !isDirective || !scalar(name).isAmong(allowed) {
		refuse(p.line(), "unknown type %s", p.peek())
	}
	p.next()
	return scalar(name)
}

// registers reads a declaration such as ".reg .b32 %low, %r<2>", which declares %low, %r0 and %r1.
func (p *parser) registers() (all block) {
	p.expect(".reg")
	v := variable{line: p.line(), space: "reg", typ: p.scalar("pred " + storable), length: 1}
	for isFirst := true; isFirst || p.accept(","); isFirst = false {
		name := p.word()
		if !p.accept("<") {
			v.name = name
			all = append(all, v)
			continue
		}
		for i := range p.number() {
			v.name = name + strconv.Itoa(i)
			all = append(all, v)
		}
		p.expect(">")
	}
	return all
}

func (p *parser) block() block {
	p.expect("{")
	b := block{}
	for !p.accept("}") {
		switch text := p.peek(); {
		case text == "{":
			b = append(b, p.block())
		case text == ".reg":
			b = append(b, p.registers()...)
			p.expect(";")
		case text == ".local" || text == ".param":
			b = append(b, p.variable())
			p.expect(";")
		case p.accept(".pragma"): // a hint for the optimiser
			p.next()
			p.expect(";")
		case strings.HasPrefix(text, "."):
			p.unknownDirective()
		default:
			b = append(b, p.labelOrInstruction())
		}
	}
	return b
}

func (p *parser) labelOrInstruction() statement {
	in := instruction{line: p.line()}
	if p.accept("@") {
		in.isNegated = p.accept("!")
		in.guard = p.word()
	}
	in.opcode = p.word()
	if in.guard == "" && p.accept(":") {
		return label(in.opcode)
	}
	in.operands = list(&p.scanner, p.operand, ";")
	return in
}

func (p *parser) operand() operand {
	switch {
	case p.accept("{"):
		return operand{words: list(&p.scanner, p.word, "}")}
	case p.accept("("):
		return operand{words: list(&p.scanner, p.word, ")")}
	case p.accept("["):
		address := operand{words: []string{p.word()}, isAddress: true}
		if p.accept("+") {
			address.offset = p.number()
		}
		p.expect("]")
		return address
	}
	return operand{words: []string{p.word()}}
}
