// Package fake is a driver in plain Go, for tests and benchmarks. Its streams run
// their work only when something waits for it, and it records misuse.
package fake

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// Driver is a driver.Driver with two devices, whose memory is Go's.
type Driver struct {
	// Hollow makes memory hold no data and queued work vanish, so that a
	// benchmark measures only the allocator. Set it before the first call.
	Hollow bool

	mu       sync.Mutex
	capacity int64
	failIn   int
	next     uintptr
	memory   map[driver.Pointer]*allocation
	streams  map[driver.Stream]*stream
	events   map[driver.Event]event
	contexts int
	calls    int
	problems []string
}

type allocation struct {
	device int
	size   int64
	data   []byte
}

type stream struct {
	queue    []func()
	finished int
}

type event struct {
	stream *stream
	after  int
}

// ErrInjected is the failure that FailIn arranges.
var ErrInjected = errors.New("injected failure")

// New returns a driver whose devices each have capacity bytes.
func New(capacity int64) *Driver {
	return &Driver{
		capacity: capacity, next: 1 << 20,
		memory: map[driver.Pointer]*allocation{}, streams: map[driver.Stream]*stream{}, events: map[driver.Event]event{},
	}
}

// FailIn makes the nth call from now fail, or none if n is zero. It reports
// whether the failure that it arranged before had yet to happen.
func (d *Driver) FailIn(n int) (pending bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	pending, d.failIn = d.failIn > 0, n
	return pending
}

// MemoryCalls counts the allocations and frees so far.
func (d *Driver) MemoryCalls() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.calls
}

// Audit lists the misuse so far, and whatever has not been given back.
func (d *Driver) Audit() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	problems := append([]string(nil), d.problems...)
	if len(d.memory)+len(d.streams)+len(d.events)+d.contexts > 0 {
		problems = append(problems, fmt.Sprintf("leaked %d allocations, %d streams, %d events and %d contexts",
			len(d.memory), len(d.streams), len(d.events), d.contexts))
	}
	return problems
}

func (d *Driver) call(fn func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failIn > 0 {
		if d.failIn--; d.failIn == 0 {
			return ErrInjected
		}
	}
	return fn()
}

func (d *Driver) misuse(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	d.problems = append(d.problems, err.Error())
	return err
}

func (d *Driver) handle(size int64) uintptr {
	h := d.next
	d.next += uintptr(size+1023) &^ 511 // with a gap, so that segments never touch
	return h
}

// Count implements driver.Driver. There are two devices.
func (d *Driver) Count() (int, error) { return 2, d.call(func() error { return nil }) }

// Open implements driver.Driver.
func (d *Driver) Open(ordinal int) (driver.Context, error) {
	return &context{d, ordinal}, d.call(func() error { d.contexts++; return nil })
}
