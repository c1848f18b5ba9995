package main

import (
	"errors"
	"log"
	"os"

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

	t := trainingLoop{solver: newSolver(), weights: m.weights, counter: newStepCounter(m.g), file: s.checkpoint, log: log.New(os.Stdout, "", 0)}
	t.feed = func(step int) { m.feed(trainSet, (step-1)*batch) }
	t.afterStep = func(step int) { s.progress(step, m.loss.Data().(float32)) }
	if t.machine, err = machineOn(dev, m.g, m.weights...); err != nil {
		return err
	}
	if err := t.runUntil(s.steps); err != nil {
		return err
	}
	forward, err := graph.NewMachine(m.g.SubgraphRoots(m.guess), graph.On(dev))
	if err != nil {
		return err
	}
	accuracy, err := m.accuracy(forward, testSet)
	if err == nil {
		t.log.Printf("The held-out accuracy is %.1f%%.", 100*accuracy)
	}
	return err
}
