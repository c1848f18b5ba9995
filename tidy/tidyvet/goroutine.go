package tidyvet

// lent holds what running goroutines use, each ref stored by the statement that started one.
func (r *run) lent() cell { return r.notes("lent", nil) }

// signals holds the channels that goroutines send on or close.
func (r *run) signals() cell { return r.notes("signals", nil) }

// spawn follows a goroutine to its end at once, with no scope open. What it uses stays lent until it is waited for.
func (r *run) spawn(at *site, st *state, body func(*state) []outcome) *state {
	before := r.worker
	r.worker = at
	inside := st.clone()
	inside.scopes, inside.stopped = nil, nil
	outcomes := body(inside)
	r.worker = before
	if len(outcomes) == 0 {
		outcomes = []outcome{{state: st}} // it never returns
	}
	after := outcomes[0].state
	for _, o := range outcomes[1:] {
		after.absorb(o.state)
	}
	after.scopes, after.stopped = st.scopes, st.stopped
	after.add(r.lent(), r.borrowed[at])
	after.add(r.signals(), r.signalled[at])
	delete(r.borrowed, at)
	delete(r.signalled, at)
	return after
}

// borrow notes that the goroutine being followed uses refs, of which it made some itself.
func (r *run) borrow(refs value) {
	if r.worker == nil {
		return
	}
	r.borrowed[r.worker] = r.borrowed[r.worker].union(refs.edit(func(t ref) (ref, bool) {
		t.at, t.stored, t.chosen = "", r.worker, nil
		return t, (t.owner != nil || t.obj.class == classMemory) && !t.obj.site.under(r.worker)
	}))
}

func (r *run) signal(channel value) {
	if r.worker != nil {
		r.signalled[r.worker] = r.signalled[r.worker].union(channel.direct())
	}
}

func (r *run) send(at *site, channel, v value, st *state) {
	r.use(at, v.direct(), st)
	r.store(at, channel, elements, v, false, st)
	r.signal(channel)
}

// receive also takes the items out of the channel, so that their sends let nothing escape.
func (r *run) receive(at *site, channel value, st *state) value {
	items := r.load(at, channel, elements, st).where(func(t ref) bool { return t.fate == live })
	if r.worker != nil {
		r.borrow(channel.direct()) // and so whatever is sent on it later
		return items
	}
	for _, ch := range channel.direct().where(ref.memory) {
		for _, item := range st.cells[cellOf(ch)] {
			r.excused[excuse{obj: item.obj, stored: item.stored}] = item.stored != nil
		}
	}
	return items
}

// waitOn is a wait if only a goroutine of the run can end it.
func (r *run) waitOn(channels []value, st *state) {
	for _, channel := range channels {
		if !channel.has(func(ch ref) bool { return st.cells[r.signals()].has(func(s ref) bool { return s.obj == ch.obj }) }) {
			return
		}
	}
	r.wait(st)
}

// wait is taken to outlast every goroutine that the current one has started.
func (r *run) wait(st *state) {
	st.set(r.lent(), st.cells[r.lent()].where(func(t ref) bool {
		if r.worker != nil && (t.stored == r.worker || !t.stored.under(r.worker)) {
			return true
		}
		r.excused[excuse{obj: t.obj, stored: t.stored}] = true
		return false
	}))
}
