package stock

import (
	"sync"
	"unsafe"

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

// Mode is one machine's view of an operation's flag.
type Mode struct {
	flag      *byte
	shared    *sharedMode
	own       bool
	handCalls int // when the machine was made
}

// ClaimMode gives a new machine its view of an operation's flag, and sets the flag for a machine that trains.
func ClaimMode(flag *bool, training bool) *Mode {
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
	return &Mode{raw, s, training, s.handCalls}
}

// Training reports whether the machine is to run the operation in training mode.
func (m *Mode) Training() bool {
	s := m.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(*m.flag)
	if s.handCalls > max(m.handCalls, s.overruled) {
		return *m.flag != 0
	}
	return m.own
}
