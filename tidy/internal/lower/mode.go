package lower

import (
	"sync"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/weakmap"
)

// A dropout or a batch norm has one flag for training, and a graph may have a
// machine for each mode. So each machine keeps its own mode, until the flag is
// seen to differ from what the machines left in it. Then somebody has called
// SetTraining, and the machines that were made before follow the flag, until
// a new training machine sets it again.
//
// The flag must show a call with either argument. So machines write true as marked,
// which Gorgonia's code takes for true, and which no call writes.
type sharedMode struct {
	mu         sync.Mutex
	left       byte // the flag, when a machine last looked
	handCalls  int
	overruled  int // how many of those came before the newest training machine
	hasTrainer bool
}

// marked has its lowest bit set, since that is all of a bool that some targets test.
const marked = 3

var sharedModes weakmap.Map[bool, sharedMode]

func (s *sharedMode) observe(flag byte) {
	if flag != s.left {
		s.left = flag
		s.handCalls++
	}
}

// mode is one machine's view of an operation's flag.
type mode struct {
	flag      *byte
	shared    *sharedMode
	own       bool
	handCalls int // when the machine was made
}

func claimMode(flag *bool, training bool) *mode {
	s, raw := sharedModes.Get(flag), (*byte)(unsafe.Pointer(flag))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(*raw)
	if training {
		s.hasTrainer, s.overruled = true, s.handCalls
	}
	switch {
	case !s.hasTrainer:
		s.left = 0
	case training || s.left != 0:
		s.left = marked
	}
	if *raw != s.left {
		*raw = s.left
	}
	return &mode{raw, s, training, s.handCalls}
}

func (m *mode) training() bool {
	s := m.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(*m.flag)
	if s.handCalls > max(m.handCalls, s.overruled) {
		return *m.flag != 0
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
