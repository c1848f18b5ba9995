package main

import (
	"errors"
	"log"
	"os"

	"github.com/tensortidy/tensortidy/examples/internal/resume"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// trainFromCheckpoint trains on tensortidy alone, since stock could not go on from a file.
func trainFromCheckpoint(s settings) (err error) {
	if s.report != "" {
		return errors.New("-report is of the comparison, which -checkpoint leaves out: give one of them")
	}
	trainSet, testSet, err := s.load()
	if err != nil {
		return err
	}
	m, err := newModel(s.seed)
	if err != nil {
		return err
	}
	dev, err := s.open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()

	t := resume.Training{Solver: newSolver(), Weights: m.weights, Counter: resume.Counter(m.g), File: s.checkpoint, Log: log.New(os.Stdout, "", 0)}
	t.Feed = func(step int) { m.feed(trainSet, (step-1)*batch) }
	t.Done = func(step int) { s.progress(step, m.loss.Data().(float32)) }
	if t.Machine, err = machineOn(dev, m.g, m.weights...); err != nil {
		return err
	}
	if err := t.Until(s.steps); err != nil {
		return err
	}
	forward, err := graph.NewMachine(m.g.SubgraphRoots(m.guess), graph.On(dev))
	if err != nil {
		return err
	}
	accuracy, err := m.accuracy(forward, testSet)
	if err == nil {
		t.Log.Printf("The held-out accuracy is %.1f%%.", 100*accuracy)
	}
	return err
}
