package bert

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/nn"
)

// MeanPooled returns the mean of each sequence's hidden states, of the shape (batch, width).
// It leaves out the positions where mask is 0. mask may be nil.
func MeanPooled(hidden, mask *G.Node) (*G.Node, error) {
	batch, time, width := hidden.Shape()[0], hidden.Shape()[1], hidden.Shape()[2]
	if mask == nil {
		name := fmt.Sprint("bert.ones.", batch, ".", time)
		mask = G.NewMatrix(hidden.Graph(), hidden.Dtype(), G.WithName(name), G.WithShape(batch, time), G.WithInit(G.Ones()))
	}
	row := reshaped(mask, batch, 1, time)
	sum, err := nn.MatMul(row, hidden)
	if err != nil {
		return nil, err
	}
	count := G.Must(nn.MatMul(row, reshaped(mask, batch, time, 1)))
	return reshaped(G.Must(nn.Mul(sum, G.Must(G.Inverse(count)))), batch, width), nil
}

// FirstPooled returns the hidden state of each sequence's first token, [CLS], of the shape (batch, width).
func FirstPooled(hidden *G.Node) (*G.Node, error) {
	first, err := nn.Narrow(hidden, 1, 0, 1)
	if err != nil {
		return nil, err
	}
	return reshaped(first, hidden.Shape()[0], hidden.Shape()[2]), nil
}
