package opens

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"slices"
	"testing"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

type session struct {
	scope *tidy.Scope
	last  tensor.Tensor
}

func fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

func returned(x tensor.Tensor) (tensor.Tensor, error) {
	s := tidy.Open()
	defer s.Close()
	return tensor.Neg(x) // want `^a tensor is returned after the Close on line \d+ disposed it: Keep it, .* or use tidy.Tidy`
}

func returnedSlice() (data []float32, err error) {
	s := tidy.Open()
	defer func() { err = errors.Join(err, s.Close()) }()
	data = fresh().Float32s()
	return // want `a view or data slice is returned after the Close`
}

func returnedInAStruct() *session {
	defer tidy.Open().Close()
	return &session{last: fresh()} // want `is returned after the Close`
}

func returnedSafely(x tensor.Tensor, how int) (y tensor.Tensor, data []float32, err error) {
	before := fresh()
	s := tidy.Open()
	defer s.Close()
	switch how {
	case 0:
		return x, before.Float32s(), nil
	case 1:
		return nil, slices.Clone(fresh().Float32s()), nil
	}
	if y, err = tensor.Neg(x); err != nil {
		return
	}
	if err = y.Reshape(4); err != nil {
		return
	}
	return tidy.Keep(y), nil, nil
}

func callerOfAFaultyFunction(x tensor.Tensor) {
	y, _ := returned(x)
	fmt.Println(y)
}

func (m *session) stored() float32 {
	local := map[int]*tensor.Dense{}
	s := tidy.Open()
	defer s.Close()
	local[0] = fresh()
	m.last = fresh() // want `in the field last: Keep it, or copy its numbers`
	return local[0].Float32s()[0]
}

func usedAfterClose() {
	s := tidy.Open()
	t := fresh()
	data, first := fresh().Float32s(), t.Float32s()[0]
	s.Close()
	fmt.Println(t.Shape(), len(data), first, tidy.Disposed(t))
	fmt.Println(t)       // want `a tensor is used after the Close on line`
	fmt.Println(t)       // once is enough
	fmt.Println(data[0]) // want `a view or data slice is used after the Close`
}

func eachTurn(x tensor.Tensor) {
	for range 3 {
		s := tidy.Open()
		y, _ := tensor.Neg(x)
		fmt.Println(y)
		s.Close()
	}
	for range 3 {
		s := tidy.Open()
		x, _ = tensor.Neg(x) // want `used after the Close`
		s.Close()
	}
}

func deferredInALoop() {
	for range 3 {
		s := tidy.Open()
		defer s.Close()
		fmt.Println(fresh())
	}
}

func neverClosed() {
	s := tidy.Open() // want `this scope is not closed on every path.*: defer its Close`
	s.Sweep()
}

func dropped() {
	tidy.Open() // want `not closed`
}

func notClosedOnError(step func() error) error {
	s := tidy.Open() // want `not closed`
	if err := step(); err != nil {
		return err
	}
	return s.Close()
}

func notClosedOnContinue(skip func() bool) {
	for range 3 {
		s := tidy.Open() // want `not closed`
		if skip() {
			continue
		}
		s.Close()
	}
}

func closedUnlessItExits(step func() error) {
	s := tidy.Open()
	if err := step(); err != nil {
		log.Fatal(err)
		return
	}
	s.Close()
}

func sometimesOpened(scoped bool) {
	if scoped {
		s := tidy.Open()
		defer s.Close()
	}
	var s *tidy.Scope
	if scoped {
		s = tidy.Open()
	}
	if s != nil {
		s.Close()
	}
}

func openedAndClosedOnOneCondition(scoped bool) {
	var s *tidy.Scope
	if scoped {
		s = tidy.Open()
	}
	fmt.Println(fresh())
	if scoped {
		s.Close()
	}
}

func begin() *tidy.Scope { return tidy.Open(tidy.Name("step")) }

func beginFunc() func() error { return tidy.Open().Close }

func finish(s *tidy.Scope) { _ = s.Close() }

func throughHelpers() tensor.Tensor {
	defer finish(begin())
	return fresh() // want `returned after the Close`
}

func throughAFunction() {
	defer beginFunc()()
}

func droppedFromAHelper() {
	begin() // want `not closed`
}

func newSession(step func() error) (_ *session, err error) {
	m := &session{scope: tidy.Open()}
	defer func() {
		if err != nil {
			m.scope.Close()
		}
	}()
	m.last = fresh()
	return m, step()
}

func (m *session) reopen() { m.scope = tidy.Open() }

func cleanedUp(t *testing.T) {
	s := tidy.Open()
	t.Cleanup(func() { _ = s.Close() })
}

func closedOnCancel(ctx context.Context) {
	s := tidy.Open()
	context.AfterFunc(ctx, func() { _ = s.Close() })
}

func closedByItsParent() {
	outer := tidy.Open()
	defer outer.Close()
	tidy.Open()
}

func closedOnErrorAndOtherwiseReturned(step func() error) (_ *tidy.Scope, err error) {
	s := tidy.Open()
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := step(); err != nil {
		return nil, err
	}
	return s, nil
}

func closedOnlyOnSuccess(step func() error) error {
	s := tidy.Open() // want `not closed`
	err := step()
	if err == nil {
		s.Close()
	}
	return err
}

func closeIsChecked() float32 {
	s := tidy.Open()
	defer func() {
		if err := s.Close(); err != nil {
			log.Print(err)
		}
	}()
	return fresh().Float32s()[0]
}

func scopesInAList(n int) {
	var scopes []*tidy.Scope
	for range n {
		scopes = append(scopes, tidy.Open())
	}
	for _, s := range slices.Backward(scopes) {
		s.Close()
	}
}

func (m *session) readsUntilAnError(next func() error) {
	defer tidy.Open().Close()
	for next() == nil {
		m.last = fresh() // want `in the field last`
	}
}

type response struct {
	Rows  [][]float32
	Spent tensor.Tensor
	debug []float32
}

func write(w *json.Encoder, v any) { _ = w.Encode(v) }

func encodedAfterClose(w *json.Encoder) {
	s := tidy.Open()
	a, b := response{Rows: [][]float32{fresh().Float32s()}}, &response{Rows: [][]float32{fresh().Float32s()}}
	c := response{Spent: fresh(), debug: fresh().Float32s()}
	write(w, a)
	s.Close()
	fmt.Println(a) // want `a view or data slice is used after the Close`
	write(w, b)    // want `a view or data slice is used in write after the Close`
	write(w, c)
}

func die(err error) { log.Fatal(err) }

func closedUnlessAHelperExits(step func() error) {
	s := tidy.Open()
	if err := step(); err != nil {
		die(err)
		return
	}
	s.Close()
}

func servesForever(requests chan int) {
	for {
		<-requests
		s := tidy.Open() // want `not closed`
		fmt.Println(fresh())
		s.Sweep()
	}
}

func sweepsForever() {
	s := tidy.Open()
	for {
		fmt.Println(fresh())
		s.Sweep()
	}
}

func opensTheNextAsItCloses(more func() bool) {
	s := tidy.Open()
	for more() {
		fmt.Println(fresh())
		s.Close()
		s = tidy.Open()
	}
	s.Close()
}

func (m *session) next() bool {
	m.close()
	m.scope = tidy.Open()
	m.last = fresh()
	return m.last.Size() > 0
}

func (m *session) close() {
	if m.scope != nil {
		m.scope.Close()
	}
}

func cursor(m *session) {
	for m.next() {
		fmt.Println(m.last)
	}
	m.close()
	fmt.Println(m.last) // want `used after the Close`
}
