package engine_test

import (
	"fmt"
	"hash/crc32"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file lays out the tensors of one call, makes the call, and compares all their memory with the loops.

// layout makes a tensor of a shape from a contiguous parent, by the calls that a program would make.
type layout struct {
	name   string
	axes   int // the least that it needs
	parent func(shape []int) []int
	view   func(parent *tensor.Dense, shape []int) *tensor.Dense
}

func sliced(d *tensor.Dense, axis int, s tensor.Slice) *tensor.Dense {
	return get(d.Slice(append(make([]tensor.Slice, axis), s)...)).(*tensor.Dense)
}

func transposed(d *tensor.Dense) *tensor.Dense {
	must(d.T())
	return d
}

const (
	dense        = "dense"
	someRows     = "some rows"
	strided      = "strided"
	someColumns  = "some columns"
	lazy         = "transposed"
	partOfLazy   = "a slice of a transposed tensor"
	allOfLazy    = "a whole view of a transposed tensor"
	lazyWithGaps = "a transposed view with gaps"
	columnMajor  = "column-major"
)

var layouts = []layout{
	{dense, 0, slices.Clone[[]int], func(d *tensor.Dense, _ []int) *tensor.Dense { return d }},
	{someRows, 0, func(s []int) []int { return append([]int{2}, s...) }, func(d *tensor.Dense, _ []int) *tensor.Dense { return sliced(d, 0, tensor.S(1)) }},
	{strided, 0, func(s []int) []int { return append(slices.Clone(s), 2) }, func(d *tensor.Dense, s []int) *tensor.Dense {
		return sliced(d, len(s), tensor.S(0, 2, 2)) // the step leaves a gap even after a single element
	}},
	{someColumns, 2, func(s []int) []int { return at(s, len(s)-1, s[len(s)-1]+2) }, func(d *tensor.Dense, s []int) *tensor.Dense {
		return sliced(d, len(s)-1, tensor.S(1, 1+s[len(s)-1]))
	}},
	{lazy, 2, backwards, func(d *tensor.Dense, _ []int) *tensor.Dense { return transposed(d) }},
	{partOfLazy, 2, func(s []int) []int { return backwards(at(s, 0, s[0]+2)) }, func(d *tensor.Dense, s []int) *tensor.Dense {
		return sliced(transposed(d), 0, tensor.S(1, 1+s[0]))
	}},
	{allOfLazy, 2, backwards, func(d *tensor.Dense, _ []int) *tensor.Dense { return sliced(transposed(d), 0, nil) }},
	{lazyWithGaps, 2, func(s []int) []int { return append(backwards(s), 2) }, func(d *tensor.Dense, s []int) *tensor.Dense {
		return transposed(sliced(d, len(s), tensor.S(1)))
	}},
	{columnMajor, 1, slices.Clone[[]int], func(d *tensor.Dense, _ []int) *tensor.Dense {
		tensor.AsFortran(nil)(d)
		return d
	}},
}

// someLayout draws a layout that can have the shape. Slice drops an axis that it cuts to a length of 1.
func someLayout(r *rand.Rand, shape []int) layout {
	for {
		l := layouts[r.IntN(len(layouts))]
		switch {
		case len(shape) < l.axes:
		case sizeOf(shape) == 1 && len(shape) > 0 && l.name != dense && l.name != strided && l.name != columnMajor:
		case l.name == someColumns && shape[len(shape)-1] == 1, l.name == partOfLazy && shape[0] == 1:
		case l.name == lazyWithGaps && tensor.Shape(shape).IsVector(): // T itself loses the stride
		default:
			return l
		}
	}
}

// The relations of a target to the operands.
const (
	separate       = "separate"
	isFirst        = "the first operand"
	isSecond       = "the second operand"
	overlapsFirst  = "overlapping the first operand"
	overlapsSecond = "overlapping the second operand"
)

// trial is one call. It holds no tensor, so it can be run more than once.
type trial struct {
	op       operation
	shape    []int
	options  string // the names of the FuncOpts
	relation string // empty if the options name no target
	draw     int    // 0 and 1 have dense floats and integers; the others draw their types and layouts
}

func (c trial) has(option string) bool { return strings.Contains(c.options, option) }

func (c trial) String() string {
	return fmt.Sprintf("%s of %v, %q %s, draw %d", c.op.name, c.shape, c.options, c.relation, c.draw)
}

// trials lists every operation on every shape, with every set of options and every relation.
func trials(shapes [][]int, draws int) iter.Seq[trial] {
	sets := map[accepts][]string{
		noTarget: {""}, onlyReuse: {"Reuse"}, onlyIncr: {"Incr"},
		anyOptions: {"", "Same", "Unsafe", "Unsafe Same", "Reuse", "Reuse Same", "Reuse Unsafe", "Reuse Unsafe Same", "Incr", "Incr Same", "Incr Unsafe", "Incr Reuse"},
	}
	return func(yield func(trial) bool) {
		for _, op := range everyOperation() {
			for _, options := range sets[op.accepts] {
				c := trial{op: op, options: options}
				if c.has("Same") && !op.compares && options != "Same" {
					continue
				}
				relations := []string{""}
				if c.has("Reuse") || c.has("Incr") {
					relations = []string{separate, isFirst, isSecond, overlapsFirst, overlapsSecond}
				}
				n := draws
				if !strings.HasSuffix(op.name, ")") { // it has only one form, and parameters to draw
					n *= 4
				}
				if op.accepts != anyOptions {
					n *= 4
				}
				for _, c.relation = range relations {
					for _, c.shape = range shapes {
						for c.draw = range n {
							if !yield(c) {
								return
							}
						}
					}
				}
			}
		}
	}
}

// memory is the data of one or more tensors, with what it should hold.
type memory struct {
	dt   tensor.Dtype
	raw  []byte
	want []float64
}

func load(dt tensor.Dtype, raw []byte, i int) float64 {
	switch dt.Kind() {
	case tensor.Float32.Kind():
		return float64(kernel.Elements[float32](raw)[i])
	case tensor.Float64.Kind():
		return kernel.Elements[float64](raw)[i]
	case tensor.Int.Kind():
		return float64(kernel.Elements[int](raw)[i])
	case tensor.Int16.Kind():
		return float64(kernel.Elements[int16](raw)[i])
	}
	return float64(raw[i])
}

func (m *memory) fill(r *rand.Rand) {
	m.want = make([]float64, len(m.raw)/int(m.dt.Size()))
	for i := range m.want {
		x := someValue(r, m.dt)
		switch m.dt.Kind() {
		case tensor.Float32.Kind():
			kernel.Elements[float32](m.raw)[i] = float32(x)
		case tensor.Float64.Kind():
			kernel.Elements[float64](m.raw)[i] = x
		case tensor.Int.Kind():
			kernel.Elements[int](m.raw)[i] = int(x)
		case tensor.Int16.Kind():
			kernel.Elements[int16](m.raw)[i] = int16(x)
		default:
			x = truth(x > 2)
			m.raw[i] = byte(x)
		}
		m.want[i] = x
	}
}

// placed is a tensor of a call.
type placed struct {
	*tensor.Dense
	layout    layout
	shape     []int
	dt        tensor.Dtype
	memory    *memory
	positions []int // of its elements in the memory, before the call
}

// positionsOf returns where the elements of d lie, if its data begins at first.
func positionsOf(d *tensor.Dense, first int) []int {
	strides, positions := d.Strides(), []int{first}
	for axis, length := range d.Shape() {
		longer := make([]int, 0, len(positions)*length)
		for _, p := range positions {
			longer = append(longer, p)
			for k := 1; k < length; k++ {
				longer = append(longer, p+k*strides[min(axis, len(strides)-1)]) // a column-major vector has one stride
			}
		}
		positions = longer
	}
	return positions
}

func (p *placed) locate() []int {
	return positionsOf(p.Dense, int(uintptr(engine.Data(p.Dense))-addressOf(p.memory.raw))/int(p.dt.Size()))
}

func addressOf(raw []byte) uintptr {
	return uintptr(engine.Data(engine.Over(tensor.Uint8, nil, raw, engine.Stock)))
}

func (p *placed) array() array {
	a := array{p.shape, make([]float64, len(p.positions))}
	for i, position := range p.positions {
		a.data[i] = p.memory.want[position]
	}
	return a
}

// place gives some tensors one memory, in which they begin at most an element apart.
func place(r *rand.Rand, mode engine.Mode, group []*placed) *memory {
	dt, longest := group[0].dt, 0
	for _, p := range group {
		longest = max(longest, sizeOf(p.layout.parent(p.shape)))
	}
	shape := []int{longest + 1}
	if len(group) == 1 {
		shape = group[0].layout.parent(group[0].shape)
	}
	owner := get(engine.Result(dt, shape, true))
	m := &memory{dt: dt, raw: owner.Raw}
	m.fill(r)
	for _, p := range group {
		parent := owner
		if shape := p.layout.parent(p.shape); len(group) > 1 || mode == engine.Stock {
			first := 0
			if len(group) > 1 {
				first = r.IntN(2) * int(dt.Size())
			}
			end := first + sizeOf(shape)*int(dt.Size())
			parent = engine.Over(dt, shape, m.raw[first:end:end], mode)
		}
		p.Dense, p.memory = p.layout.view(parent, p.shape), m
		if !slices.Equal(p.Shape(), p.shape) {
			panic(fmt.Sprint(p.layout.name, " gave the shape ", p.Shape(), " for ", p.shape))
		}
		p.positions = p.locate()
	}
	return m
}

// setting is a trial with its tensors.
type setting struct {
	trial
	*problem
	dt, resultType tensor.Dtype
	operands       []*placed
	target         *placed // what the call should write and return, or nil
	unused         *placed // the tensor of WithReuse, beside that of WithIncr
	memories       []*memory
}

func (s *setting) String() string {
	about := fmt.Sprint(s.trial, ": ", s.dt)
	for _, p := range s.operands {
		about += fmt.Sprint(", ", p.shape, " ", p.layout.name)
	}
	if s.target != nil {
		about += fmt.Sprint(" into ", s.target.dt, " ", s.target.layout.name)
	}
	return about
}

// set makes the tensors of a trial in the current scope, or returns nil if there is no such call.
func (c trial) set(mode engine.Mode) *setting {
	r := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(c.String()))), 0))
	types := []tensor.Dtype{tensor.Float32, tensor.Float64, tensor.Int, tensor.Int16}
	if c.draw == 0 || c.op.floats {
		types = types[:2]
	} else if c.draw == 1 {
		types = types[2:]
	}
	s := &setting{trial: c, dt: types[r.IntN(len(types))]}
	if s.problem = c.op.problem(r, s.dt, c.shape); s.problem == nil {
		return nil
	}
	draft := func(dt tensor.Dtype, shape []int) *placed {
		if c.draw < 2 || r.IntN(4) == 0 {
			return &placed{layout: layouts[0], shape: shape, dt: dt}
		}
		return &placed{layout: someLayout(r, shape), shape: shape, dt: dt}
	}
	var groups [][]*placed
	var blanks []array
	for i, shape := range s.shapes {
		p := draft(s.dt, shape)
		switch shared := r.IntN(6); {
		case i > 0 && shared == 0 && slices.Equal(shape, s.shapes[0]):
			p = s.operands[0]
		case i > 0 && shared == 1:
			groups[0] = append(groups[0], p)
		default:
			groups = append(groups, []*placed{p})
		}
		s.operands, blanks = append(s.operands, p), append(blanks, array{shape, make([]float64, sizeOf(shape))})
	}
	s.resultType = s.dt
	if c.op.gives.Type != nil {
		s.resultType = c.op.gives
	}
	if c.op.compares && (c.options == "" || c.relation == separate && !c.has("Same") && !c.has("Incr") && r.IntN(3) > 0) {
		s.resultType = tensor.Bool
	}
	if c.relation != "" || c.has("Unsafe") {
		if groups = s.aim(draft(s.resultType, s.want(blanks).shape), groups); groups == nil {
			return nil
		}
	}
	if c.options == "Incr Reuse" {
		s.unused = &placed{layout: layouts[0], shape: s.target.shape, dt: s.dt}
		groups = append(groups, []*placed{s.unused})
	}
	for _, group := range groups {
		s.memories = append(s.memories, place(r, mode, group))
	}
	return s
}

// aim chooses the target, which is own unless it is an operand. It returns the groups
// of tensors that share a memory, or nil if the result cannot have such a target.
func (s *setting) aim(own *placed, groups [][]*placed) [][]*placed {
	if s.relation == "" {
		if s.inPlace >= 0 && slices.Equal(s.shapes[s.inPlace], own.shape) {
			s.target = s.operands[s.inPlace]
		}
		return groups
	}
	s.target = own
	which := int(truth(s.relation == isSecond || s.relation == overlapsSecond))
	switch {
	case s.relation == separate:
		return append(groups, []*placed{own})
	case which == len(s.operands):
		return nil
	case s.relation == overlapsFirst || s.relation == overlapsSecond:
		i := min(which, len(groups)-1)
		groups[i] = append(groups[i], own)
	case slices.Equal(s.shapes[which], own.shape):
		s.target = s.operands[which]
	default:
		return nil
	}
	return groups
}

// outcome is how a call compares with the loops.
type outcome string

const (
	right       outcome = "right"
	wrong       outcome = "wrong"
	panics      outcome = "panic"
	refused     outcome = "error"
	refusedLate outcome = "error after a write"
	keeps       outcome = "right, but keeps a buffer"
)

func dispose(d *tensor.Dense) { tidy.Dispose(d) }

func (s *setting) call() (result tensor.Tensor, err error, panicked any) { //nolint:staticcheck // the panic comes last
	defer func() { panicked = recover() }()
	var to target
	if s.relation != "" {
		to.tensor = s.target.Dense
	}
	for option := range strings.FieldsSeq(s.options) {
		switch {
		case option == "Same":
			to.opts = append(to.opts, tensor.AsSameType())
		case option == "Unsafe":
			to.opts = append(to.opts, tensor.UseUnsafe())
		case option == "Incr":
			to.opts = append(to.opts, tensor.WithIncr(to.tensor))
		case s.unused != nil:
			to.opts = append(to.opts, tensor.WithReuse(s.unused.Dense))
		default:
			to.opts = append(to.opts, tensor.WithReuse(to.tensor))
		}
	}
	var ts []*tensor.Dense
	for _, p := range s.operands {
		ts = append(ts, p.Dense)
	}
	result, err = s.run(ts, to)
	return result, err, nil
}

// isProduct reports whether package tensor may set a target's strides, and use it as scratch for WithIncr.
func (s *setting) isProduct() bool {
	return slices.Contains([]string{"MatMul", "MatVecMul", "Outer", "Dot"}, s.op.name)
}

// judge makes the call, and returns how it went, why, and its result.
func (s *setting) judge(mode engine.Mode) (outcome, string, *tensor.Dense) {
	var in []array
	for _, p := range s.operands {
		in = append(in, p.array())
	}
	want := s.want(in)
	if s.has("Incr") || s.op.adds && s.has("Reuse") {
		want.data = mapped(s.target.array().data, func(i int, x float64) float64 { return x + want.data[i] })
	}
	buffers := tracker.Memory().Buffers
	result, err, panicked := s.call()
	buffers = tracker.Memory().Buffers - buffers
	switch {
	case panicked != nil:
		return panics, fmt.Sprint(panicked), nil
	case err != nil && s.changes(nil) != "":
		return refusedLate, err.Error(), nil
	case err != nil:
		return refused, err.Error(), nil
	}
	value, isValue := result.(goValue)
	d, _ := result.(*tensor.Dense)
	if isValue {
		d = value.Dense
	}
	if why := s.differences(d, want); why != "" {
		return wrong, why, nil
	}
	if mode == engine.Stock {
		return right, "", d
	}
	if s.target == nil && !isValue && (!s.mayAlias || d != s.operands[0].Dense) {
		if buffers--; !engine.Owned(d).Live() || d.Engine() != s.operands[0].Engine() {
			return wrong, "the result is not a tracked buffer", nil
		}
	}
	if buffers < 0 {
		return wrong, "a buffer is missing", nil
	} else if buffers > 0 {
		return keeps, fmt.Sprint(buffers, " more buffers"), d
	}
	return right, "", d
}

// differences describes the first fault of a result, or of the memory after the call.
func (s *setting) differences(d *tensor.Dense, want array) string {
	switch {
	case d == nil:
		return "no result"
	case s.target != nil && d != s.target.Dense:
		return "the result is not the target"
	case d.Dtype() != s.resultType || !slices.Equal(d.Shape(), want.shape):
		return fmt.Sprint("the result is a ", d.Dtype(), d.Shape(), ", not a ", s.resultType, want.shape)
	}
	precision, terms := 1e-13, math.Sqrt(float64(sizeOf(s.shape)))
	if s.dt == tensor.Float32 {
		precision = 2e-5
	}
	for i, position := range positionsOf(d, 0) {
		if (position+1)*int(d.Dtype().Size()) > len(d.Raw) {
			return "the result's data is too short"
		}
		got, want := load(d.Dtype(), d.Raw, position), want.data[i]
		if got != want && !(math.Abs(got-want) <= precision*(terms+math.Abs(want))) && !(math.IsNaN(got) && math.IsNaN(want)) {
			return fmt.Sprint("element ", i, " is ", got, ", not ", want)
		}
	}
	for _, p := range s.operands {
		if p != s.target && (!slices.Equal(p.Shape(), p.shape) || !slices.Equal(p.locate(), p.positions)) {
			return "an operand has another layout"
		}
	}
	if s.target == nil {
		return s.changes(nil)
	}
	if after := s.target.locate(); !slices.Equal(after, s.target.positions) &&
		(!s.isProduct() || !slices.Equal(slices.Sorted(slices.Values(after)), slices.Sorted(slices.Values(s.target.positions)))) {
		return "the target has another layout"
	}
	return s.changes(s.target)
}

// changes describes the first element that has changed outside the target, which may be nil.
func (s *setting) changes(target *placed) string {
	for i, m := range s.memories {
		if s.unused != nil && m == s.unused.memory && s.isProduct() {
			continue
		}
		written := make([]bool, len(m.want))
		if target != nil && target.memory == m {
			for _, position := range target.positions {
				written[position] = true
			}
		}
		for position, want := range m.want {
			if got := load(m.dt, m.raw, position); got != want && !written[position] {
				return fmt.Sprint("element ", position, " of memory ", i, " has changed from ", want, " to ", got)
			}
		}
	}
	return ""
}
