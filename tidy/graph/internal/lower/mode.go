package lower

import (
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/weakmap"
)

// A dropout or a batch norm has one flag for training, and a graph may have a
// machine for each mode. So each machine keeps its own mode, until the flag is
// seen to differ from what the machines left in it. Then somebody has called
// SetTraining, and the machines that were made before follow the flag.
//
// A call that leaves the flag as it was cannot be seen. The call that users make
// most turns training off, so once there is a training machine, one with EvalMode
// leaves the flag alone.
type sharedMode struct {
	mu         sync.Mutex
	left       bool // the flag, when a machine last looked
	handCalls  int
	hasTrainer bool
}

var sharedModes weakmap.Map[bool, sharedMode]

func (s *sharedMode) observe(flag bool) {
	if flag != s.left {
		s.left = flag
		s.handCalls++
	}
}

// mode is one machine's view of an operation's flag.
type mode struct {
	flag      *bool
	shared    *sharedMode
	own       bool
	handCalls int // when the machine was made
}

func claimMode(flag *bool, training bool) *mode {
	s := sharedModes.Get(flag)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(*flag)
	if (training || !s.hasTrainer) && *flag != training {
		*flag, s.left = training, training
	}
	s.hasTrainer = s.hasTrainer || training
	return &mode{flag, s, training, s.handCalls}
}

func (m *mode) training() bool {
	s := m.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(*m.flag)
	if s.handCalls != m.handCalls {
		return *m.flag
	}
	return m.own
}

// training returns the operation's mode, and has the program assume it.
func (b *builder) training(m *mode) bool {
	training := m.training()
	b.assume(func() bool { return m.training() == training })
	return training
}

// userMode is an operation whose flag cannot be read.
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
				return c.Failure(m.vertex.index, err)
			}
			*m.last = !c.Eval
		}
	}
	return nil
}
