package backendtest

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func TestTheNarrowFormatsHaveTheirKnownNumbers(t *testing.T) {
	for typ, numbers := range map[ir.Type]map[uint16]float64{
		ir.Float16:  {0x0001: 0x1p-24, 0x0400: 0x1p-14, 0x3c00: 1, 0xc100: -2.5, 0x7bff: 65504, 0xfc00: math.Inf(-1)},
		ir.BFloat16: {0x0001: 0x1p-133, 0x0080: 0x1p-126, 0x3f80: 1, 0xc049: -3.140625, 0x7f7f: 0x1.fep127, 0x7f80: math.Inf(1)},
	} {
		f := narrowFormats[typ]
		for bits, x := range numbers {
			assert.Equal(t, x, f.number(bits), "the %v %#04x", typ, bits)
		}
		for bits := range 1 << 16 {
			if x := f.number(uint16(bits)); !math.IsNaN(x) {
				require.Equal(t, uint16(bits), f.bits(x), "%v as a %v", x, typ)
			}
		}
	}
}
