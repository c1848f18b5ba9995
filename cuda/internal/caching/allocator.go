// Package caching is a device allocator that keeps what it frees.
//
// All of a device's own work is queued on one stream, so a freed block can be
// handed out again at once: its next user's work comes after its last user's.
package caching

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tracker"
)

// Config describes an Allocator.
type Config struct {
	Name     string
	Context  driver.Context
	Stream   driver.Stream
	Capacity int64 // the most that it may reserve
	NoCache  bool  // every block is a segment, and is returned when freed
}

// Allocator is a tracker.Allocator.
type Allocator struct {
	config Config

	// waits is held, before mu, by whoever waits for the device. mu never is across a
	// wait, so that blocks can be reused, freed and counted meanwhile.
	waits sync.Mutex

	mu           sync.Mutex
	small, large freeList
	segments     map[driver.Pointer]int64
	live         map[*Block]struct{}
	waiting      []*Block
	usage        tracker.Usage
	closed       bool
}

// New returns an Allocator that holds nothing yet.
func New(c Config) *Allocator {
	return &Allocator{
		config: c, small: freeList{leastRest: granule}, large: freeList{leastRest: smallRequest + 1},
		segments: map[driver.Pointer]int64{}, live: map[*Block]struct{}{},
	}
}

// Name returns the name in the Config.
func (a *Allocator) Name() string { return a.config.Name }

func (a *Allocator) listFor(size int64) *freeList {
	if size <= smallRequest {
		return &a.small
	}
	return &a.large
}

// Reuse returns the idle block that fits best, or nil.
func (a *Allocator) Reuse(size int64) tracker.Block {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.config.NoCache {
		return nil
	}
	size = roundUp(size, granule)
	a.poll()
	if b := a.listFor(size).take(size); b != nil {
		return a.lend(b.split(size))
	}
	return nil
}

func (a *Allocator) lend(b *Block) *Block {
	b.state, a.live[b] = live, struct{}{}
	a.usage.Allocated += b.size
	a.usage.PeakAllocated = max(a.usage.PeakAllocated, a.usage.Allocated)
	return b
}

// Alloc takes a new segment. If there is no room for one, it waits for the
// device, returns its idle segments and tries again.
func (a *Allocator) Alloc(requested int64) (tracker.Block, error) {
	size := roundUp(requested, granule)
	b, err := a.grow(size)
	if !errors.Is(err, driver.ErrFull) {
		return b, err
	}
	a.waits.Lock()
	defer a.waits.Unlock()
	if err := a.settle(); err != nil {
		return nil, err
	}
	if b := a.Reuse(size); b != nil {
		return b, nil
	}
	if err := a.trim(0); err != nil {
		return nil, err
	}
	if b, err = a.grow(size); !errors.Is(err, driver.ErrFull) {
		return b, err
	}
	usage := a.Usage()
	freeText := "an unknown amount"
	if free, _, err := a.config.Context.MemInfo(); err == nil {
		freeText = units.Bytes(free)
	}
	return nil, fmt.Errorf("%w on %s: requested %s, with %s allocated, %s reserved of a cap of %s, and %s free on the device",
		tracker.ErrOutOfMemory, a.Name(), units.Bytes(requested),
		units.Bytes(usage.Allocated), units.Bytes(usage.Reserved), units.Bytes(a.config.Capacity), freeText)
}

func (a *Allocator) grow(size int64) (tracker.Block, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return nil, fmt.Errorf("cuda: %s is closed", a.Name())
	}
	whole := size
	if !a.config.NoCache {
		whole = segmentSize(size)
	}
	if whole > a.config.Capacity-a.usage.Reserved {
		return nil, driver.ErrFull
	}
	p, err := a.config.Context.Alloc(whole)
	if err != nil {
		return nil, a.Failed("allocate", err)
	}
	a.segments[p] = whole
	a.usage.Reserved += whole
	a.usage.PeakReserved = max(a.usage.PeakReserved, a.usage.Reserved)
	return a.lend((&Block{Pointer: p, from: a, size: whole, list: a.listFor(size)}).split(size)), nil
}

// Failed names the device and the action in a driver's error. Nil stays nil.
func (a *Allocator) Failed(doing string, err error) error {
	if err != nil {
		return fmt.Errorf("cuda: %s: cannot %s: %w", a.Name(), doing, err)
	}
	return nil
}

// Free gives the block back to its allocator.
func (b *Block) Free() error {
	a := b.from
	isShared, err := a.takeBack(b)
	if !a.config.NoCache {
		return err
	}
	a.waits.Lock()
	defer a.waits.Unlock()
	if isShared {
		err = errors.Join(err, a.settle())
	}
	return errors.Join(err, a.trim(0))
}

// takeBack reports whether another stream has used b.
func (a *Allocator) takeBack(b *Block) (isShared bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return false, nil
	}
	delete(a.live, b)
	a.usage.Allocated -= b.size
	if b.Buffer = (tracker.Buffer{}); len(b.streams) > 0 {
		return true, a.wait(b)
	}
	b.rest()
	return false, nil
}

// Trim returns wholly idle segments, largest first.
func (a *Allocator) Trim(keep int64) error {
	a.waits.Lock()
	defer a.waits.Unlock()
	return a.trim(keep)
}

// trim takes the segments out of their lists before it waits, so that none gets new work.
// One that it cannot free goes back, for another try.
func (a *Allocator) trim(keep int64) (err error) {
	segments := a.withdraw(keep)
	if len(segments) == 0 {
		return nil
	}
	// The driver does not promise to wait for queued work.
	waitErr := a.Failed("wait before a free", a.config.Context.SyncStream(a.config.Stream))
	for _, b := range segments {
		freeErr := waitErr
		if waitErr == nil {
			freeErr = a.Failed("free", a.config.Context.Free(b.Pointer))
			err = errors.Join(err, freeErr)
		}
		a.mu.Lock()
		if freeErr != nil {
			a.segments[b.Pointer] = b.size
			b.rest()
		} else {
			a.usage.Reserved -= b.size
		}
		a.mu.Unlock()
	}
	return errors.Join(waitErr, err)
}

func (a *Allocator) withdraw(keep int64) (segments []*Block) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.poll()
	idle := a.usage.Reserved - a.usage.Allocated
	for _, b := range slices.Backward(slices.Concat(a.small.blocks, a.large.blocks)) {
		if b.isSegment() && idle > keep {
			b.list.remove(b)
			delete(a.segments, b.Pointer) // the driver may hand its address out again at once
			segments, idle = append(segments, b), idle-b.size
		}
	}
	return segments
}

// Usage counts a block at its rounded size.
func (a *Allocator) Usage() tracker.Usage {
	a.mu.Lock()
	defer a.mu.Unlock()
	u := a.usage
	u.Cached, u.Capacity = u.Reserved-u.Allocated, a.config.Capacity
	return u
}

// ResetPeaks lowers the peaks to the present figures.
func (a *Allocator) ResetPeaks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.usage.PeakAllocated, a.usage.PeakReserved = a.usage.Allocated, a.usage.Reserved
}

// Live returns the buffers of the blocks that are in use.
func (a *Allocator) Live() (buffers []tracker.Buffer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for b := range a.live {
		buffers = append(buffers, b.Buffer)
	}
	return buffers
}

// Close waits for the device and frees every segment, in use or not.
func (a *Allocator) Close() error {
	a.waits.Lock()
	defer a.waits.Unlock()
	a.mu.Lock()
	closed, waiting, segments := a.closed, a.waiting, a.segments
	a.closed, a.segments, a.live, a.waiting, a.small.blocks, a.large.blocks = true, nil, nil, nil, nil, nil
	a.usage.Allocated, a.usage.Reserved = 0, 0
	a.mu.Unlock()
	if closed {
		return nil
	}
	c := a.config.Context
	err := a.Failed("wait", driver.Insist(c.Sync))
	for _, b := range waiting {
		for _, e := range b.events {
			err = errors.Join(err, a.Failed("destroy an event", driver.Insist(func() error { return c.DestroyEvent(e) })))
		}
	}
	for _, p := range slices.Sorted(maps.Keys(segments)) {
		err = errors.Join(err, a.Failed("free", driver.Insist(func() error { return c.Free(p) })))
	}
	return err
}
