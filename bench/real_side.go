package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"time"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/internal/self"
	"github.com/tensortidy/tensortidy/tidy"
)

// side is a process that does a row's work, with tensortidy or with the peer, and sleeps between its turns.
// A request for a turn is a line with a number of steps, and the answer is a turn in JSON. The end of its input ends it.
type side struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	output   io.Reader
	answers  *json.Decoder // reads output
}

// turn is what a side measured in some steps that it ran back to back.
type turn struct {
	Times   []time.Duration
	Output  []float32 // a sample of the last step's
	PeakRSS int64     // so far
}

// mostSampled is about the most elements that a sample of an output has. A whole output would raise the peak RSS.
const mostSampled = 1 << 14

// sampleOf returns evenly spaced elements of t. Their stride is odd, so that they do not line up with its rows.
func sampleOf(t *tensor.Dense) (sample []float32) {
	for i := 0; i < t.DataSize() || i == 0; i += t.DataSize()/mostSampled | 1 {
		sample = append(sample, t.GetF32(i))
	}
	return sample
}

// startSide starts cmd, and sends it the input that comes before any request.
func startSide(cmd *exec.Cmd, input []byte) (*side, error) {
	requests, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &side{cmd, requests, output, json.NewDecoder(output)}
	if _, err := requests.Write(input); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *side) take(steps int) (t turn, err error) {
	if _, err = fmt.Fprintln(s.requests, steps); err == nil {
		err = s.answers.Decode(&t)
	}
	if err != nil {
		return t, fmt.Errorf("%s gave no answer: %w", s.cmd.Path, err)
	}
	return t, nil
}

// close ends the process. It reads what is left of an answer that was not understood, since writing that would block the process for ever.
func (s *side) close() error {
	closeErr := s.requests.Close()
	_, readErr := io.Copy(io.Discard, s.output)
	return errors.Join(closeErr, readErr, s.cmd.Wait())
}

const (
	realRowVariable  = "TIDY_BENCH_REAL_ROW"
	realRootVariable = "TIDY_PUBLISHED"
)

// startOurs starts this program again as our side of a row.
func startOurs(row realRow, root string, threads int) (*side, error) {
	cmd, err := self.Command()
	if err != nil {
		return nil, err
	}
	cmd.Env = append(os.Environ(), realRowVariable+"="+row.name, realRootVariable+"="+root, fmt.Sprint("GOMAXPROCS=", threads))
	return startSide(cmd, nil)
}

func startPeer(row realRow, python, root string, threads int) (*side, error) {
	input, err := tidy.Tidy(func(*tidy.Scope) ([]byte, error) { return row.peerInput(root, threads) })
	if err != nil {
		return nil, err
	}
	return startSide(exec.Command(python, "-c", row.peer.script), input)
}

// serveRealRow does nothing unless startOurs started this process. Then it answers the requests and exits.
func serveRealRow() {
	name := os.Getenv(realRowVariable)
	if name == "" {
		return
	}
	err := tidy.Do(func(s *tidy.Scope) error {
		row, err := realRowCalled(name)
		if err != nil {
			return err
		}
		step, err := row.ours(s, os.Getenv(realRootVariable))
		if err != nil {
			return err
		}
		return step.answer(os.Stdin, os.Stdout)
	})
	if err != nil {
		log.Fatalf("bench: %s: %v", name, err)
	}
	os.Exit(0)
}

// answer takes a turn for each request.
func (step realStep) answer(requests io.Reader, answers io.Writer) error {
	lines := bufio.NewScanner(requests)
	for lines.Scan() {
		steps, err := strconv.Atoi(lines.Text())
		if err != nil {
			return err
		}
		var t turn
		for i := range steps {
			if err := step.addTo(&t, i == steps-1); err != nil {
				return err
			}
		}
		t.PeakRSS = harness.NewMeter(0).Sample().PeakRSS
		if err := json.NewEncoder(answers).Encode(t); err != nil {
			return err
		}
	}
	return lines.Err()
}

// addTo times one step, with its scope, but not with the taking of the last step's sample.
func (step realStep) addTo(t *turn, isLast bool) error {
	began := time.Now()
	err := tidy.Do(func(*tidy.Scope) error {
		outputs, err := step(context.Background())
		if err == nil && isLast {
			paused := time.Now()
			t.Output = sampleOf(outputs[0].(*tensor.Dense))
			began = began.Add(time.Since(paused))
		}
		return err
	})
	t.Times = append(t.Times, time.Since(began))
	return err
}
