package lower

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// training reports whether a dropout or a norm is in training mode, and has the program assume that.
func (b *builder) training(m *stock.Mode) bool {
	training := m.Training()
	b.assume(func() bool { return m.Training() == training })
	return training
}

// userMode is a G.TrainModeOp of the user's, whose training flag can be set but not read.
type userMode struct {
	vertex *vertex
	op     G.TrainModeOp
	last   *bool // what a machine last told it
}

var userModes weakmap.Map[G.Node, bool]

func (c *Graph) claimUserMode(v *vertex, op G.TrainModeOp) error {
	m := userMode{v, op, userModes.Get(v.node)}
	c.modes, *m.last = append(c.modes, m), !c.Eval
	return op.SetTraining(!c.Eval)
}

// SetModes tells users' operations this machine's mode, if another machine has told them the other since.
func (c *Graph) SetModes() error {
	for _, m := range c.modes {
		if *m.last == c.Eval {
			if err := m.op.SetTraining(!c.Eval); err != nil {
				return c.Failure(m.vertex.source(), err)
			}
			*m.last = !c.Eval
		}
	}
	return nil
}
