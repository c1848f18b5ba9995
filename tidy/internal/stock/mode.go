package stock

import (
	"sync"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/weakmap"
)

// sharedMode is what all the machines know about the training flag of one dropout or batch norm.
//
// The operation has one flag, but its graph may have a machine for training and another for evaluation. So each machine
// keeps its own mode, and the flag serves to detect the user's calls of SetTraining: if it differs from what was last
// seen, there has been one. The machines that were made before that call then follow the flag, until a new training
// machine is made.
type sharedMode struct {
	mu         sync.Mutex
	lastSeen   byte // the flag, when a machine last read or wrote it
	userCalls  int  // the calls of SetTraining that have been detected
	undone     int  // how many of those came before the newest training machine
	hasTrainer bool // a training machine has been made
}

// machineTrue is what a machine writes to the flag for true. SetTraining writes only 0 or 1, so a call with either
// argument changes the flag. Gorgonia's code reads it as true: its lowest bit is set, which is all that some targets test.
const machineTrue = 3

var sharedModes weakmap.Map[bool, sharedMode]

// observe counts a call of SetTraining if the flag has changed.
func (s *sharedMode) observe(flag byte) {
	if flag != s.lastSeen {
		s.lastSeen = flag
		s.userCalls++
	}
}

// Mode is one machine's view of an operation's training flag.
type Mode struct {
	flag      *byte
	shared    *sharedMode
	own       bool // whether the machine was made for training
	userCalls int  // the shared count, when the machine was made
}

// ClaimMode gives a new machine its view of an operation's flag, and sets the flag for a machine that trains.
func ClaimMode(flag *bool, training bool) *Mode {
	s, raw := sharedModes.Get(flag), (*byte)(unsafe.Pointer(flag))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(*raw)
	if training {
		s.hasTrainer, s.undone = true, s.userCalls
	}
	switch {
	case !s.hasTrainer:
		s.lastSeen = 0
	case training || s.lastSeen != 0:
		s.lastSeen = machineTrue
	}
	if *raw != s.lastSeen {
		*raw = s.lastSeen
	}
	return &Mode{raw, s, training, s.userCalls}
}

// Training reports whether the machine is to run the operation in training mode.
func (m *Mode) Training() bool {
	s := m.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(*m.flag)
	if s.userCalls > max(m.userCalls, s.undone) {
		return *m.flag != 0
	}
	return m.own
}
