package fake

import (
	"encoding/binary"
	"math"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// run computes in float64, which rounds the four operations and the square root
// to the same float32 as computing in float32 would.
func (c *context) run(k driver.Kernel, a driver.Args) {
	width := map[driver.Kernel]int64{driver.Map32: 4, driver.Map64: 8, driver.Fill: int64(a.Op)}[k]
	size := width * int64(a.Count)
	operand := func(p driver.Pointer) func(at int64) float64 {
		data, step := binary.LittleEndian.AppendUint64(nil, a.Scalar), int64(0)
		if p != 0 {
			data, step = c.bytes(p, size), 1
		}
		return func(at int64) float64 {
			if width == 4 {
				return float64(math.Float32frombits(binary.LittleEndian.Uint32(data[at*step:])))
			}
			return math.Float64frombits(binary.LittleEndian.Uint64(data[at*step:]))
		}
	}
	dst, x, y := c.bytes(a.Dst, size), operand(a.A), operand(a.B)
	for at := int64(0); at < size; at += width {
		bits := a.Scalar
		switch k {
		case driver.Map32:
			bits = uint64(math.Float32bits(float32(apply(a.Op, x(at), y(at)))))
		case driver.Map64:
			bits = math.Float64bits(apply(a.Op, x(at), y(at)))
		case driver.Fill:
		}
		copy(dst[at:at+width], binary.LittleEndian.AppendUint64(make([]byte, 0, 8), bits))
	}
}

func apply(op driver.Op, x, y float64) float64 {
	switch op {
	case driver.Add:
		return x + y
	case driver.Sub:
		return x - y
	case driver.Mul:
		return x * y
	case driver.Div:
		return x / y
	case driver.Neg:
		return -x
	case driver.Exp:
		return math.Exp(x)
	case driver.Tanh:
		return math.Tanh(x)
	default:
		return math.Sqrt(x)
	}
}
