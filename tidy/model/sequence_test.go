package model_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// The subject meets failures, saves, loads and moves. Its twin has only the runs and steps that succeeded, and a Discard for each ErrDiscarded.
func TestARandomSequenceHasTheBitsOfATwinThatOnlyDiscards(t *testing.T) {
	everywhere(t, func(f *fixture) {
		seen := map[string]int{}
		for trial := range testkit.Trials(len(solverNames)) {
			s := newSequence(f, trial, seen)
			for range 120 {
				s.act()
			}
			s.runBoth(s.anyBatch())
			s.step()
		}
		for _, event := range []string{"a failure that kept", "a failure that discarded", "a step that discarded", "a load with waiting gradients"} {
			require.Positive(f, seen[event], event)
		}
	})
}

type sequence struct {
	*fixture
	random *rand.Rand
	solver string
	path   string
	seen   map[string]int

	weights, twinWeights *model.Weights
	subject, twin        *model.Trainer
	waiting              int
	isPoisoned           bool // a waiting gradient is not finite
}

func newSequence(f *fixture, trial int, seen map[string]int) *sequence {
	s := &sequence{fixture: f, random: rand.New(rand.NewPCG(testkit.Seed(f.T), uint64(trial))), solver: solverNames[trial%len(solverNames)], path: f.file(), seen: seen}
	s.weights, s.subject = f.trainer(classifier, twoGroups(s.solver, graph.Seed(5)))
	s.twinWeights, s.twin = f.trainer(classifier, twoGroups(s.solver, graph.Seed(5)))
	s.runBoth(s.anyBatch())
	return s
}

func (s *sequence) anyBatch() []tensor.Tensor {
	return s.batch(s.random.IntN(1000), 2+s.random.IntN(3))
}

func (s *sequence) act() {
	inputs := s.anyBatch()
	switch s.random.IntN(16) {
	case 0, 1, 2:
		s.step()
	case 3, 4:
		s.stopARun(inputs)
	case 5:
		inputs[1] = dense(G.Int, []float64{0, 99}, inputs[1].Shape()...)
		s.failed(errOf(s.subject.Run(ctx, inputs...)))
	case 6:
		s.failed(errOf(s.subject.Run(ctx, s.vector(1, 2, 3), inputs[1], inputs[2])))
	case 7:
		inputs[2] = s.scalar(math.Inf(1))
		s.runBoth(inputs)
		s.isPoisoned = true
	case 8:
		s.subject.Discard()
		s.discarded()
	case 9:
		s.resume()
	case 10:
		require.NoError(s, errors.Join(s.weights.Move(host), errOf(s.subject.Plan(inputs...)), s.weights.Move(s.device)))
	default:
		s.runBoth(inputs)
	}
	require.Equal(s, s.contents(s.twinWeights), s.contents(s.weights), s.solver)
	require.Equal(s, [2]any{s.twin.Steps(), s.twin.GradNorm()}, [2]any{s.subject.Steps(), s.subject.GradNorm()})
}

func (s *sequence) runBoth(inputs []tensor.Tensor) { s.runTwin(inputs, s.run(s.subject, inputs...)) }

// runTwin follows a run of the subject that succeeded.
func (s *sequence) runTwin(inputs []tensor.Tensor, outputs [][]float64) {
	require.Equal(s, fmt.Sprint(s.run(s.twin, inputs...)), fmt.Sprint(outputs), s.solver)
	s.waiting++
}

func (s *sequence) stopARun(inputs []tensor.Tensor) {
	checks := 60
	if s.device.IsGPU() { // it looks only before and after the steps
		checks = 4
	}
	outputs, err := s.subject.Run(&countdown{ctx, s.random.IntN(checks)}, inputs...)
	if err == nil {
		s.runTwin(inputs, s.elementsOf(outputs, nil))
		return
	}
	require.ErrorIs(s, err, context.Canceled)
	s.failed(err)
}

func (s *sequence) failed(err error) {
	require.Error(s, err)
	if errors.Is(err, model.ErrDiscarded) {
		s.seen["a failure that discarded"]++
		s.discarded()
	} else if s.waiting > 0 {
		s.seen["a failure that kept"]++
	}
}

func (s *sequence) discarded() {
	s.twin.Discard()
	s.waiting, s.isPoisoned = 0, false
}

func (s *sequence) step() {
	switch err := s.subject.Step(); {
	case s.waiting == 0:
		require.ErrorContains(s, err, "no run")
	case s.isPoisoned:
		require.ErrorIs(s, err, model.ErrDiscarded)
		s.seen["a step that discarded"]++
		s.discarded()
	default:
		require.NoError(s, errors.Join(err, s.twin.Step()))
		s.waiting = 0
	}
}

// resume saves the subject, and loads the file into it or into a new one. Either may first have gone another way.
func (s *sequence) resume() {
	require.NoError(s, s.subject.Save(s.path))
	if s.random.IntN(2) == 0 {
		require.NoError(s, s.weights.Close())
		s.weights, s.subject = s.trainer(classifier, twoGroups(s.solver))
	}
	if s.random.IntN(2) == 0 {
		s.subject.Discard()
		s.train(s.subject, s.anyBatch()...)
		s.run(s.subject, s.anyBatch()...)
	}
	require.NoError(s, s.subject.Load(s.path))
	if s.waiting > 0 {
		s.seen["a load with waiting gradients"]++
	}
}
