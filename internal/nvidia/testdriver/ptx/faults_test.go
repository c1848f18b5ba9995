//go:build tidycuda && linux

package ptx

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
)

const (
	table = ".global .align 4 .b8 table[8] = {1, 2, 3, 4, 5, 6, 7, 8};"

	// These point %l at the thread's own word or byte.
	ownWord = "mad.wide.u32 %l, %t, 4, %out; "
	ownByte = "mad.wide.u32 %l, %t, 1, %out; "
	// Of two threads, the one that runs first has %p.
	first = "setp.eq.u32 %p, %t, 1; "
)

// finds runs two threads on 14 bytes, twice over, and wants a fault with the given words, or none.
func finds(t *testing.T, cases []struct{ name, body, fault string }) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			d := open(t)
			k, out := d.load(moduleWith(table, c.body)), d.allocate(14)
			for range 2 { // the second launch finds the memory's page in the cache, and marks on it
				if fault := d.launch(k, 1, 2, out); c.fault == "" {
					require.Empty(t, fault)
				} else {
					require.Regexp(t, `^kernel k, line 9, block 0, thread [01]: an access of \d+ bytes .*`+c.fault, fault)
				}
			}
		})
	}
}

func TestARaceBetweenThreadsIsAFault(t *testing.T) {
	finds(t, []struct{ name, body, fault string }{
		{"each has a word", ownWord + "ld.global.u32 %r, [%l]; st.global.u32 [%l], %r; ld.global.u32 %r, [%l];", ""},
		{"each has a byte", ownByte + "ld.global.u8 %r, [%l]; st.global.u8 [%l], %r;", ""},
		{"both read", "ld.global.u32 %r, [%out]; ld.global.u8 %r, [%out]; ld.global.u64 %l, [%out];", ""},
		{"both are volatile", "ld.volatile.global.u32 %r, [%out]; st.volatile.global.u32 [%out], 1;", ""},

		{"both write", "st.global.u32 [%out], 1;", "writes what another thread wrote"},
		{"both write a byte", "st.global.u8 [%out+5], 1;", "writes what another thread wrote"},
		{"a read after a write", first + "@%p st.global.u32 [%out], 1; ld.global.u32 %r, [%out];", "reads what another thread wrote"},
		{"a write after a read", first + "@%p ld.global.u32 %r, [%out]; @!%p st.global.u32 [%out], 1;", "writes what another thread read"},
		{"a write after both read", first + "ld.global.u32 %r, [%out]; @!%p st.global.u32 [%out], 1;", "writes what another thread read"},
		{"a shift in place", ownWord + "ld.global.u32 %r, [%l+4]; st.global.u32 [%l], %r;", "reads what another thread wrote"},
		{"a byte of a word", first + "@%p st.global.u32 [%out], 1; @!%p ld.global.u8 %r, [%out+3];", "reads what another thread wrote"},
		{"a word over a byte", first + "@%p st.global.u8 [%out+3], 1; @!%p ld.global.u32 %r, [%out];", "reads what another thread wrote"},
		{"the high half", first + "@%p st.global.u32 [%out+4], 1; @!%p ld.global.u64 %l, [%out];", "reads what another thread wrote"},
		{"only one is volatile", first + "@%p st.volatile.global.u32 [%out], 1; @!%p ld.global.u32 %r, [%out];", "reads what another thread wrote"},
	})
}

func TestABadAddressIsAFault(t *testing.T) {
	const local, inTable = ".local .align 4 .b8 depot[8]; mov.u64 %l, depot; ", "mov.u64 %l, table; "
	finds(t, []struct{ name, body, fault string }{
		{"the last bytes", "ld.global.u16 %r, [%out+12];", ""},
		{"the last of the other spaces", local + "st.local.u32 [%l+4], 1; " + inTable + "ld.global.nc.u32 %r, [%l+4]; ld.param.u32 %r, [k_param_0+4];", ""},

		{"past the end", "ld.global.u32 %r, [%out]; ld.global.u32 %r, [%out+16];", "outside the device's allocations"},
		{"across the end", "ld.global.u32 %r, [%out]; ld.global.u32 %r, [%out+12];", "outside the device's allocations"},
		{"before the start", "st.global.u8 [%out+-1], 1;", "outside the device's allocations"},
		{"null", "mov.u64 %l, 0; ld.global.u32 %r, [%l];", "outside the device's allocations"},
		{"misaligned", "ld.global.u32 %r, [%out]; ld.global.u32 %r, [%out+2];", "misaligned"},
		{"a misaligned vector", "ld.global.v2.u32 {%r, %t}, [%out+4];", "misaligned"},
		{"past a local array", local + "st.local.u32 [%l+8], 1;", "outside the thread's local memory"},
		{"before a local array", local + "ld.local.u32 %r, [%l+-4];", "outside the thread's local memory"},
		{"misaligned in a local array", local + "ld.local.u32 %r, [%l+2];", "misaligned"},
		{"a generic address as a local one", local + "cvta.local.u64 %l, %l; ld.local.u32 %r, [%l];", "outside the thread's local memory"},
		{"too much local memory", ".local .b8 depot[5000];", "overflows the stack"},
		{"past the parameters", "mov.b64 %l, k_param_0; ld.param.u32 %r, [%l+8];", "outside the parameters"},
		{"past a table", inTable + "ld.global.nc.u32 %r, [%l+8];", "outside"},
		{"a write to a table", inTable + "st.global.u32 [%l], 1;", "outside"},
	})
}

func TestThreadsOfDifferentBlocksRaceAndLaunchesDoNot(t *testing.T) {
	d := open(t)
	k, out := d.load(moduleWith("", ownWord+"st.global.u32 [%l], 1;")), d.allocate(16)
	require.Empty(t, d.launch(k, 1, 2, out))
	require.Empty(t, d.launch(k, 1, 2, out+4))
	require.Contains(t, d.launch(k, 2, 1, out), "block 0, thread 0: an access of 4 bytes is a race")
}

func TestMemoryThatWasFreedIsAFault(t *testing.T) {
	d := open(t)
	k := d.load(moduleWith("", "ld.global.u32 %r, [%out];"))
	out, err := cu.MemAlloc(4)
	require.NoError(t, err)
	require.Empty(t, d.launch(k, 1, 1, out))
	require.NoError(t, cu.MemFree(out))
	require.Contains(t, d.launch(k, 1, 1, out), "outside the device's allocations")
}

func TestTheDriverRefusesUnknownPTXAndTooManyThreads(t *testing.T) {
	d := open(t)
	_, err := cu.LoadData(moduleWith("", "bar.sync 0;"))
	require.ErrorIs(t, err, cu.InvalidPtx)
	require.Equal(t, "ptx: line 9: unknown instruction bar.sync", testdriver.LastMisuse())
	require.Contains(t, testdriver.Controls{}.Audit(), "1 misuses")
	require.ErrorIs(t, d.load(moduleWith("", "")).Launch(1, 1, 1, 65, 1, 1, 0, d.stream, nil), cu.InvalidValue)
}
