package lower

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func TestTheManualShowsTheProgramOfItsExample(t *testing.T) {
	g := G.NewGraph()
	input := func(name string, shape ...int) *G.Node {
		return G.NodeFromAny(g, tensor.Ones(G.Float32, shape...), G.WithName(name))
	}
	x, w, b := input("x", 8, 4), input("w", 4, 3), input("b", 3)
	G.Must(G.SoftMax(G.Must(G.BroadcastAdd(G.Must(G.Mul(x, w)), b, nil, []byte{0}))))
	surveyed, err := Survey(g, Settings{})
	require.NoError(t, err)
	lowered := surveyed.Lower(func() ir.Capabilities { return ir.Capabilities{NoMinusZero: true} })
	withoutSources := regexp.MustCompile(` @\S+`).ReplaceAllString(lowered.String(), "")

	page, err := os.ReadFile("../../../docs/architecture.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), "\n## The program\n")
	_, listing, _ := strings.Cut(section, "```\n")
	listing, _, _ = strings.Cut(listing, "```")
	require.Equal(t, withoutSources, listing, `the listing under "The program" in docs/architecture.md`)
}
