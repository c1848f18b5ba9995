package plan

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Instructions are known by their int32 index in the program. These two stand in for one.
const (
	none  = -1            // no instruction
	atEnd = math.MaxInt32 // after every instruction, which is when the caller reads the results
)

// dataflow is the analysis that all passes share: which instruction writes each temporary, which ones read it, and
// which must stay in order because they use the same external value. A temporary is live from its writer to its last reader.
type dataflow struct {
	*ir.Program

	// These are indexed by value. An external value has no writer and no readers here.
	writer     []int32 // or none
	lastReader []int32 // or none; atEnd for a result
	readers    lists[ir.ID, int32]

	// These are indexed by instruction.
	reads, writes lists[int32, ir.ID] // its temporaries, each once
	barriers      []int32             // how many instructions up to and including it are not elementwise, and so cannot be fused
	successors    map[int32][]int32   // see findHazards; nil unless the program writes an external value
}

// lists holds a list for each of the keys 0, 1, 2 and so on. That of key k is items[start[k]:start[k+1]].
type lists[K ~int32, T any] struct {
	start []int32
	items []T
}

func (l *lists[K, T]) of(key K) []T { return l.items[l.start[key]:l.start[key+1]] }

func (l *lists[K, T]) reset(starts, room int) {
	l.start, l.items = filled(l.start, starts, 0), withRoom(l.items, room)
}

// compute analyses p in linear time. It reuses the memory of d's last analysis.
func (d *dataflow) compute(p *ir.Program) {
	values, instrs := len(p.Values), len(p.Instrs)
	d.Program, d.successors = p, nil
	d.writer, d.lastReader = filled(d.writer, values, none), filled(d.lastReader, values, none)
	d.barriers = filled(d.barriers, instrs, 0)
	d.reads.reset(instrs+1, 2*instrs)
	d.writes.reset(instrs+1, instrs)
	var barriers int32
	writesExternal := false
	for i := range int32(instrs) {
		in := &p.Instrs[i]
		for j := range in.In {
			if id := in.In[j].Value; !p.Values[id].External && d.lastReader[id] != i {
				d.lastReader[id], d.reads.items = i, append(d.reads.items, id)
			}
		}
		for j := range in.Out {
			if id := in.Out[j].Value; p.Values[id].External {
				writesExternal = true
			} else if d.writer[id] != i {
				d.writer[id], d.writes.items = i, append(d.writes.items, id)
			}
		}
		d.reads.start[i+1], d.writes.start[i+1] = int32(len(d.reads.items)), int32(len(d.writes.items))
		if !in.Info().Elementwise {
			barriers++
		}
		d.barriers[i] = barriers
	}
	d.listReaders()
	if writesExternal {
		d.findHazards()
	}
}

// listReaders inverts d.reads by a counting sort, which leaves each value's readers in order. A result's list ends with atEnd.
func (d *dataflow) listReaders() {
	d.reads.items = append(d.reads.items, d.Results...) // what the caller reads, past the last instruction's list
	d.readers.reset(len(d.Values)+2, len(d.reads.items))
	start, readers := d.readers.start, d.readers.items[:len(d.reads.items)]
	for _, id := range d.reads.items {
		start[id+2]++
	}
	for k := 2; k < len(start); k++ {
		start[k] += start[k-1]
	}
	add := func(id ir.ID, reader int32) { // start[id+1] moves from the beginning of id's list to that of the next
		readers[start[id+1]], d.lastReader[id] = reader, reader
		start[id+1]++
	}
	for i := range int32(len(d.Instrs)) {
		for _, id := range d.reads.of(i) {
			add(id, i)
		}
	}
	for _, id := range d.Results {
		add(id, atEnd)
	}
	d.readers.items = readers
}

// findHazards lists, in order, the later instructions that must stay after each one because of an external value: those that
// read what it writes, and the next one that writes what it reads or writes. Any two views of one value are taken to overlap.
func (d *dataflow) findHazards() {
	d.successors = map[int32][]int32{}
	lastWrite := filled(nil, len(d.Values), int32(none))
	readsSince := make([][]int32, len(d.Values)) // the last write
	keepOrder := func(earlier, later int32) {
		if earlier != none && earlier != later {
			d.successors[earlier] = append(d.successors[earlier], later)
		}
	}
	for i := range int32(len(d.Instrs)) {
		for _, v := range d.Instrs[i].In {
			if d.Values[v.Value].External {
				keepOrder(lastWrite[v.Value], i)
				readsSince[v.Value] = append(readsSince[v.Value], i)
			}
		}
		for _, v := range d.Instrs[i].Out {
			keepOrder(lastWrite[v.Value], i)
			for _, reader := range readsSince[v.Value] {
				keepOrder(reader, i)
			}
			lastWrite[v.Value], readsSince[v.Value] = i, nil
		}
	}
}

// deadline returns the first instruction that i must not be moved or repeated after, or atEnd if there is none.
func (d *dataflow) deadline(i int32) int32 {
	if successors := d.successors[i]; len(successors) > 0 {
		return successors[0]
	}
	return atEnd
}

// isReadAfter reports whether an instruction after i, or the caller, reads the temporary id.
func (d *dataflow) isReadAfter(id ir.ID, i int32) bool { return d.lastReader[id] > i }

// isDistant reports whether reader is elementwise, but a barrier keeps it from being fused with the writer of id.
// That is how the backward pass reads the values of the forward pass, which are stored for a long time.
func (d *dataflow) isDistant(id ir.ID, reader int32) bool {
	return reader != atEnd && d.Instrs[reader].Info().Elementwise && d.barriers[reader] > d.barriers[d.writer[id]]
}
