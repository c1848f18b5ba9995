package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/safetensors"
)

// read reads a header as if so many bytes of data came after it.
func read(header string, data int64) (*safetensors.Header, error) {
	r := bytes.NewReader(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	return safetensors.Read(r, r.Size()+data)
}

func entry(name, shape, offsets string) string {
	return fmt.Sprintf(`%q:{"dtype":"F32","shape":%s,"data_offsets":%s}`, name, shape, offsets)
}

var pair = entry("w", "[2]", "[0,8]")

// Python's safetensors 0.7.0 reads each of these.
func TestItReadsWhatTheFormatAllows(t *testing.T) {
	for _, header := range []string{
		"{" + pair + "}",
		" \t\r\n{" + pair + "}",
		"\n{" + pair + "} \n\t\r",
		`{"__metadata__":null,` + pair + "}",
		`{"__metadata__":{"a":"1","a":"2"},` + pair + "}",
		`{"w":{"other":[1],"data_offsets":[0,8],"shape":[ 2 ],"dtype":"F32"}}`,
		"{" + pair + "," + entry("first", "[0,3000000000000]", "[0,0]") + "," + entry("last", "[0]", "[8,8]") + "}",
	} {
		h, err := read(header, 8)
		require.NoError(t, err, header)
		require.Equal(t, "{F32 [2] [0 8]}", fmt.Sprint(h.Tensors["w"]), header)
		require.EqualValues(t, 8+len(header), h.Start)
	}
}

// It refuses each of these too, but for the repeated name, of which it takes the last.
func TestItRefusesADamagedHeader(t *testing.T) {
	for _, c := range []struct{ header, want string }{
		{"{" + pair + "}x", "after its closing brace"},
		{"{" + pair + "} {}", "after its closing brace"},
		{"{" + pair + "}}", "after its closing brace"},
		{"{" + pair + "}\x00\x00", "after its closing brace"},
		{"{" + pair + ",}", "invalid character '}'"},
		{"{" + pair, "unexpected EOF"},
		{"  ", "no JSON object"},
		{" []", "no JSON object"},
		{" null", "no JSON object"},
		{"\ufeff{" + pair + "}", "no safetensors file"},
		{"{" + strings.Replace(pair, "w", "\xff", 1) + "}", "not UTF-8"},
		{"{" + pair + "," + pair + "}", `"w" twice`},
		{`{"__metadata__":{},"__metadata__":{},` + pair + "}", `"__metadata__" twice`},
		{`{"__metadata__":{"a":1},` + pair + "}", "cannot unmarshal number"},
		{`{"__metadata__":[],` + pair + "}", "no JSON object"},
		{`{"w":{}}`, `"w": its entry needs a dtype, a shape and two offsets`},
		{`{"w":null}`, "needs a dtype"},
		{`{"w":{"shape":[2],"data_offsets":[0,8]}}`, "needs a dtype"},
		{"{" + entry("a", "[0]", "[0,0]") + `,"w":{"dtype":"F64","data_offsets":[0,8]}}`, "needs a dtype"},
		{"{" + entry("w", "null", "[0,8]") + "}", "needs a dtype"},
		{"{" + entry("w", "[2]", "[0,8,9]") + "}", "needs a dtype"},
		{"{" + entry("w", "[-1,-2]", "[0,8]") + "}", `"-1" is no length or offset`},
		{"{" + entry("w", "[2.0]", "[0,8]") + "}", `"2.0" is no length or offset`},
		{"{" + entry("w", "[2]", "[null,8]") + "}", `"null" is no length or offset`},
		{"{" + entry("w", "[2]", "[0,9223372036854775808]") + "}", "is no length or offset"},
		{"{" + entry("w", "[2]", "[8,0]") + "}", "ends before it begins"},
		{"{" + entry("w", "[1]", "[4,8]") + "}", `"w" does not follow`},
		{"{" + pair + "," + entry("inside", "[0]", "[4,4]") + "}", `"inside" does not follow`},
		{"{" + pair + "," + entry("x", "[2]", "[0,8]") + "}", `"x" does not follow`},
	} {
		_, err := read(c.header, 8)
		require.ErrorContains(t, err, c.want, c.header)
	}
}

func TestLengthsAndOffsetsHave64BitsOnEveryMachine(t *testing.T) {
	h, err := read("{"+entry("large", "[5000000000]", "[0,20000000000]")+","+entry("w", "[2]", "[20000000000,20000000008]")+"}", 20_000_000_008)
	require.NoError(t, err)
	require.Equal(t, "{F32 [5000000000] [0 20000000000]}", fmt.Sprint(h.Tensors["large"]))

	var written safetensors.Header
	require.NoError(t, written.Add("large", "F32", []int{50_000, 100_000}, 20_000_000_000))
	require.NoError(t, written.Add("scalar", "F64", nil, 8))
	var file bytes.Buffer
	require.NoError(t, written.Write(&file))
	require.Contains(t, file.String(), `"scalar":{"dtype":"F64","shape":[],"data_offsets":[20000000000,20000000008]}`)
}

func TestAHeaderCostsASmallMultipleOfItsSize(t *testing.T) {
	const size = 2 << 20
	// members returns a list of that size, whose members have short names and one value.
	members := func(value string) string {
		var list strings.Builder
		for i := int64(0); list.Len() < size; i++ {
			list.WriteString(`"` + strconv.FormatInt(i, 36) + `":` + value + ",")
		}
		return strings.TrimSuffix(list.String(), ",")
	}
	withAxes := func(n int) string {
		return `{"dtype":"U8","shape":[` + strings.Repeat("1,", n) + `0],"data_offsets":[0,0]}`
	}
	for name, c := range map[string]struct {
		header, refusal string
		most            float64 // of the bytes allocated, garbage included, for each byte of the header
	}{
		"empty entries":   {"{" + members("{}") + "}", `"0": its entry needs`, 1.5},
		"null entries":    {"{" + members("null") + "}", `"0": its entry needs`, 1.5},
		"deep nesting":    {`{"w":` + strings.Repeat("[", size), "max depth", 1.5},
		"white space":     {"{}" + strings.Repeat(" ", size), "", 1.5},
		"a name of junk":  {`{"` + strings.Repeat("\xff", size) + `":{}}`, "not UTF-8", 1.5},
		"one long name":   {`{"` + strings.Repeat("a", size) + `":{}}`, "its entry needs", 7},
		"one long shape":  {`{"w":` + withAxes(size/2) + "}", "a tensor's entry has", 7},
		"many keys":       {`{"__metadata__":{` + members(`""`) + "}}", "over 65536 keys", 16},
		"many axes":       {"{" + members(withAxes(30_000)) + "}", "", 7},
		"minimal entries": {"{" + members(withAxes(0)) + "}", "", 16},
	} {
		r := bytes.NewReader(append(binary.LittleEndian.AppendUint64(nil, uint64(len(c.header))), c.header...))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := safetensors.Read(r, r.Size())
		runtime.ReadMemStats(&after)
		ratio := float64(after.TotalAlloc-before.TotalAlloc) / size
		t.Logf("%s: %.1f times", name, ratio)
		if ratio > c.most {
			t.Errorf("%s: it allocated %.1f times the header's size", name, ratio)
		}
		if c.refusal == "" && err != nil || c.refusal != "" && !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got the error %.200v, want %q", name, err, c.refusal)
		}
	}
}
