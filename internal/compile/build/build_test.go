package build_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func external(b *build.Builder, shape ...int) ir.View {
	return ir.Whole(b.Add(ir.Value{Type: ir.Float32, Len: ir.Size(shape), External: true}), shape)
}

func kindsOf(t *testing.T, b *build.Builder) (kinds []ir.Kind) {
	require.NoError(t, b.Verify())
	for _, in := range b.Instrs {
		kinds = append(kinds, in.Op.Kind())
	}
	return kinds
}

func TestAFormulaComputesABroadcastAxisOnce(t *testing.T) {
	b := &build.Builder{Program: new(ir.Program)}
	f := b.Formula(ir.Float32, []int{1000, 3})
	y := f.Value(f.Apply(ir.Exp, f.Read(external(b, 1, 3))))
	require.Equal(t, []int{1000, 3}, y.Shape)
	require.Equal(t, 3, b.Values[y.Value].Len)
}

func TestAFormulaStoresItsResultInTheOrderOfATransposedInput(t *testing.T) {
	b := &build.Builder{Program: new(ir.Program)}
	x := external(b, 2, 3).Permute([]int{1, 0})
	f := b.Like(x)
	y := f.Value(f.Apply(ir.Neg, f.Read(x)))
	require.Equal(t, x.Strides, y.Strides)
	require.True(t, b.Instrs[0].In[0].Dense())
}

func TestADenseCopyReplacesAViewOfATemporaryButNotOfAnInput(t *testing.T) {
	b := &build.Builder{Program: new(ir.Program)}
	input := external(b, 2, 3).Permute([]int{1, 0})
	temporary := b.Copy(input).Permute([]int{1, 0})
	require.NotEqual(t, b.Dense(&input).Value, input.Value)
	dense := b.Dense(&temporary)
	require.Equal(t, dense, temporary)
}

func TestOnlyATargetThatKeepsStocksBitsCopiesAFactorForItsAlignment(t *testing.T) {
	for stockBits, want := range map[bool][]ir.Kind{true: {ir.KindCopy, ir.KindProduct}, false: {ir.KindProduct}} {
		b := &build.Builder{Program: new(ir.Program), Target: ir.Capabilities{StockBits: stockBits}}
		rows := external(b, 1, 6, 5).Slice(1, 1, 4, 1) // which begin 20 bytes in
		b.Product(ir.Gemm, build.Matrices(external(b, 1, 3, 5), false), build.Matrices(rows, true))
		require.Equal(t, want, kindsOf(t, b))
	}
}

func TestOnlyATargetThatOwnsItsProductsReadsATransposedFactorWhereItLies(t *testing.T) {
	for owns, want := range map[bool][]ir.Kind{false: {ir.KindCopy, ir.KindProduct}, true: {ir.KindProduct}} {
		b := &build.Builder{Program: new(ir.Program), Target: ir.Capabilities{OwnsProducts: owns}}
		b.Product(ir.Gemm, build.Matrices(external(b, 1, 5, 3).Transposed(), false), build.Matrices(external(b, 1, 5, 4), false))
		require.Equal(t, want, kindsOf(t, b))
	}
}

func TestListsThatGrowInTurnDoNotOverwriteEachOther(t *testing.T) {
	b := new(build.Builder)
	for range 2 { // the second time in recycled memory
		var lists [3][]ir.View
		for i := range 300 {
			lists[i%3] = b.Append(lists[i%3], ir.View{Offset: i})
		}
		for i := range 300 {
			require.Equal(t, i, lists[i%3][i/3].Offset)
		}
		b.Reset()
	}
}
