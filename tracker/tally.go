package tracker

// tally counts what a node and those below it hold and have done.
type tally struct {
	buffers, bytes                         int64
	allocated, reused, disposed, collected int64
	workers                                int32 // open scopes that Parent put below it
	strangers                              int32 // closes by other goroutines that are under way
}

// ledger is a node's part of the counting. A deferred Close in a loop makes a tree
// thousands deep, so a change is not carried up to the root when it happens. The tree
// has a cursor instead, at the node that last changed. Only the nodes from there to the
// root can have news for their parents, and each passes it on as the cursor leaves it.
// The news is later the deeper it lies, so the peaks come out exact.
type ledger struct {
	tally
	peak int64

	told tally // what the parent knows
	high int64 // the most bytes since it was told
}

// current moves the cursor to n, which makes its ledger exact, and returns that.
func (n *node) current() *ledger {
	if n.root.cursor != n {
		n.takeCursor()
	}
	return &n.ledger
}

func (n *node) takeCursor() {
	for from, to := n.root.cursor, n; from != to; {
		if from.depth >= to.depth {
			from.tellParent()
			from = from.parent
		} else {
			to = to.parent
		}
	}
	n.root.cursor = n
}

func (n *node) tellParent() {
	l, p := &n.ledger, &n.parent.ledger
	p.reach(p.bytes + l.high - l.told.bytes)
	p.buffers += l.buffers - l.told.buffers
	p.bytes += l.bytes - l.told.bytes
	p.allocated += l.allocated - l.told.allocated
	p.reused += l.reused - l.told.reused
	p.disposed += l.disposed - l.told.disposed
	p.collected += l.collected - l.told.collected
	p.workers += l.workers - l.told.workers
	p.strangers += l.strangers - l.told.strangers
	l.told, l.high = l.tally, l.bytes
}

func (l *ledger) reach(bytes int64) { l.peak, l.high = max(l.peak, bytes), max(l.high, bytes) }

// count adds r to what n holds, or with a sign of -1 takes it away.
func (n *node) count(r *record, sign int64) {
	size := sign * r.size
	l := n.current()
	l.buffers += sign
	l.bytes += size
	l.reach(l.bytes)
	for a := n.limit; a != nil; a = a.above {
		a.used += size
		if r.pinned == nil {
			a.loose += size
		}
	}
}

// enlist counts a new node as a worker, which may read the buffers of all above it.
func (n *node) enlist() {
	if n.parent == nil {
		return
	}
	n.lock()
	defer n.unlock()
	n.isWorker = true
	n.parent.current().workers++
	n.wasWorker = true
}

// dismiss undoes enlist, once n's goroutine is known to be done with n.
func (n *node) dismiss() {
	if n.wasWorker {
		n.dismissWorker()
	}
}

func (n *node) dismissWorker() {
	n.lock()
	defer n.unlock()
	if n.isWorker {
		n.isWorker = false
		n.parent.current().workers--
	}
}

// skipClosedParents hangs n below the nearest node that still has a part to play.
func (n *node) skipClosedParents() {
	n.lock()
	defer n.unlock()
	isSpent := func(p *node) bool {
		return p != nil && p != n.root && p.closed.Load() && !p.hasLimit() && p.watcher() == nil
	}
	if n.wasWorker || !isSpent(n.parent) {
		return
	}
	p := n.parent
	for isSpent(p) {
		p = p.parent
	}
	p.current() // so that the nodes between have no news
	n.parent = p
}

func (n *node) stats() Stats {
	n.lock()
	defer n.unlock()
	l := n.current()
	return Stats{
		Buffers: int(l.buffers), Bytes: l.bytes, PeakBytes: l.peak,
		Allocated: l.allocated, Reused: l.reused, Disposed: l.disposed, Collected: l.collected,
	}
}
