package fake

import (
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/pages"
)

type context struct {
	*Driver
	device int
}

func (c *context) free() int64 {
	free := c.capacity
	for _, a := range c.memory {
		if a.device == c.device {
			free -= a.size
		}
	}
	return free
}

func (c *context) MemInfo() (free, total int64, err error) {
	err = c.call(func() error { free, total = c.free(), c.capacity; return nil })
	return free, total, err
}

func (c *context) Alloc(size int64) (p driver.Pointer, err error) {
	err = c.call(func() error {
		if c.calls++; size > c.free() {
			return driver.ErrFull
		}
		a := &allocation{device: c.device, size: size}
		if !c.Hollow {
			a.data = make([]byte, size)
			pages.Poison(a.data)
		}
		p = driver.Pointer(c.handle(size))
		c.memory[p] = a
		return nil
	})
	return p, err
}

func forget[K comparable, V any](d *Driver, what string, from map[K]V, key K) error {
	return d.call(func() error {
		if _, ok := from[key]; !ok {
			return d.misuse("double free of %s %v", what, key)
		}
		delete(from, key)
		return nil
	})
}

func (c *context) Free(p driver.Pointer) error {
	c.mu.Lock()
	c.calls++
	c.mu.Unlock()
	return forget(c.Driver, "allocation", c.memory, p)
}

func (c *context) DestroyStream(s driver.Stream) error {
	return forget(c.Driver, "stream", c.streams, s)
}

func (c *context) DestroyEvent(e driver.Event) error { return forget(c.Driver, "event", c.events, e) }

func (c *context) NewStream() (s driver.Stream, err error) {
	err = c.call(func() error {
		s = driver.Stream(c.handle(1))
		c.streams[s] = new(stream)
		return nil
	})
	return s, err
}

func (c *context) on(s driver.Stream, fn func(*stream)) error {
	return c.call(func() error {
		if c.streams[s] == nil {
			return c.misuse("use of unknown stream %v", s)
		}
		fn(c.streams[s])
		return nil
	})
}

func (s *stream) drain() {
	for _, work := range s.queue {
		work()
	}
	s.queue, s.finished = nil, s.finished+len(s.queue)
}

func (c *context) SyncStream(s driver.Stream) error { return c.on(s, (*stream).drain) }

func (c *context) Sync() error {
	return c.call(func() error {
		for _, s := range c.streams {
			s.drain()
		}
		return nil
	})
}

func (c *context) Record(s driver.Stream) (e driver.Event, err error) {
	err = c.on(s, func(s *stream) {
		e = driver.Event(c.handle(1))
		c.events[e] = event{s, s.finished + len(s.queue)}
	})
	return e, err
}

func (c *context) Done(e driver.Event) (done bool, err error) {
	err = c.call(func() error {
		ev, ok := c.events[e]
		if !ok {
			return c.misuse("use of unknown event %v", e)
		}
		done = ev.stream.finished >= ev.after
		return nil
	})
	return done, err
}

// bytes returns device memory, or scratch if p is not this device's.
func (c *context) bytes(p driver.Pointer, size int64) []byte {
	for base, a := range c.memory {
		if at := int64(p - base); a.device == c.device && at >= 0 && at+size <= a.size {
			return a.data[at : at+size]
		}
	}
	_ = c.misuse("use of %d bytes at %#x, which are not allocated on device %d", size, p, c.device)
	return make([]byte, size)
}

func (c *context) queue(s driver.Stream, wait bool, work func()) error {
	return c.on(s, func(s *stream) {
		if !c.Hollow {
			s.queue = append(s.queue, work)
		}
		if wait {
			s.drain()
		}
	})
}

func (c *context) Upload(dst driver.Pointer, src []byte, s driver.Stream) error {
	return c.queue(s, true, func() { copy(c.bytes(dst, int64(len(src))), src) })
}

func (c *context) Download(dst []byte, src driver.Pointer, s driver.Stream) error {
	return c.queue(s, true, func() { copy(dst, c.bytes(src, int64(len(dst)))) })
}

func (c *context) Copy(dst, src driver.Pointer, size int64, s driver.Stream) error {
	return c.queue(s, false, func() { copy(c.bytes(dst, size), c.bytes(src, size)) })
}

func (c *context) Zero(dst driver.Pointer, size int64, s driver.Stream) error {
	return c.queue(s, false, func() { clear(c.bytes(dst, size)) })
}

func (c *context) Launch(k driver.Kernel, a driver.Args, s driver.Stream) error {
	return c.queue(s, false, func() { c.run(k, a) })
}

func (c *context) Bind(fn func() error) error { return fn() }

func (c *context) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.contexts--
	return nil
}
