package backendtest

import (
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// Encode returns the memory of a value of type t that holds numbers.
func Encode(t ir.Type, numbers []float64) []byte {
	raw := make([]byte, len(numbers)*int(t.Size), (len(numbers)*int(t.Size)+31)&^31)
	switch t {
	case ir.Float32:
		kernel.Convert(kernel.Elements[float32](raw), numbers)
	case ir.Float64:
		copy(kernel.Elements[float64](raw), numbers)
	case ir.Int32:
		kernel.Convert(kernel.Elements[int32](raw), numbers)
	case ir.Int64:
		kernel.Convert(kernel.Elements[int64](raw), numbers)
	case ir.Bool:
		kernel.NonZero(kernel.Elements[bool](raw), numbers)
	case ir.Float16, ir.BFloat16:
		format, patterns := narrowFormats[t], kernel.Elements[uint16](raw)
		for i, x := range numbers {
			patterns[i] = format.bits(x)
		}
	}
	return raw
}

// decode is the reverse of Encode, for the types that a result can have.
func decode(t ir.Type, raw []byte) []float64 {
	numbers := make([]float64, len(raw)/int(t.Size))
	switch t {
	case ir.Float32:
		kernel.Convert(numbers, kernel.Elements[float32](raw))
	case ir.Float64:
		copy(numbers, kernel.Elements[float64](raw))
	case ir.Int32:
		kernel.Convert(numbers, kernel.Elements[int32](raw))
	case ir.Int64:
		kernel.Convert(numbers, kernel.Elements[int64](raw))
	case ir.Bool:
		for i, b := range raw {
			numbers[i] = float64(b)
		}
	}
	return numbers
}
