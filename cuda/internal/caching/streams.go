package caching

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// UsedOn notes that work on s uses the block. Once freed, the block is not
// reused until the work that s then has queued is done.
func (b *Block) UsedOn(s driver.Stream) {
	b.from.mu.Lock()
	defer b.from.mu.Unlock()
	if b.state == live && s != b.from.config.Stream && !slices.Contains(b.streams, s) {
		b.streams = append(b.streams, s)
	}
}

// wait sets a freed block aside until its other streams have caught up.
func (a *Allocator) wait(b *Block) error {
	streams := b.streams
	b.state, b.streams, a.waiting = waiting, nil, append(a.waiting, b)
	for _, s := range streams {
		e, err := a.config.Context.Record(s)
		if err != nil {
			b.state = unknown
			return a.Failed("mark the end of a block's use on another stream", err)
		}
		b.events = append(b.events, e)
	}
	return nil
}

// poll makes idle the blocks whose events are done. An event that cannot be read
// counts as not done: a device that has failed says so at the next wait.
func (a *Allocator) poll() {
	if len(a.waiting) == 0 {
		return
	}
	a.waiting = slices.DeleteFunc(a.waiting, func(b *Block) bool {
		b.events = slices.DeleteFunc(b.events, func(e driver.Event) bool {
			done, err := a.config.Context.Done(e)
			return err == nil && done && a.config.Context.DestroyEvent(e) == nil
		})
		if b.state == unknown || len(b.events) > 0 {
			return false
		}
		b.rest()
		return true
	})
}

// Sync waits for every stream of the device.
func (a *Allocator) Sync() error {
	a.waits.Lock()
	defer a.waits.Unlock()
	return a.settle()
}

// settle vouches only for the blocks that were freed before its wait began.
func (a *Allocator) settle() error {
	a.mu.Lock()
	closed, doubtful := a.closed, slices.DeleteFunc(slices.Clone(a.waiting), func(b *Block) bool { return b.state != unknown })
	a.mu.Unlock()
	if closed {
		return nil
	}
	if err := a.config.Context.Sync(); err != nil {
		return a.Failed("wait", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, b := range doubtful {
		b.state = waiting
	}
	a.poll()
	return nil
}
