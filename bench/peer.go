package main

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"

	"github.com/tensortidy/tensortidy/bench/harness"
)

//go:embed peer.py
var peerScript string

// peerJob is what peer.py is told.
type peerJob struct {
	Network, Device        string
	Warmup, Steps, Threads int
	Shapes                 [][]int
}

// pytorch trains a network from the same numbers as the other variants, on as many threads.
func pytorch(python string, job peerJob, d design) (harness.Sample, []float64, error) {
	n, _, err := objective(d)
	if err != nil {
		return harness.Sample{}, nil, err
	}
	job.Network, job.Threads = d.name, runtime.GOMAXPROCS(0)
	for _, v := range n.variables {
		job.Shapes = append(job.Shapes, v.Shape())
	}
	var input, complaints bytes.Buffer
	err = json.NewEncoder(&input).Encode(job)
	for i := 0; i < len(n.variables) && err == nil; i++ {
		err = binary.Write(&input, binary.LittleEndian, n.variables[i].Value().Data())
	}
	if err != nil {
		return harness.Sample{}, nil, err
	}
	cmd := exec.Command(python, "-c", peerScript)
	cmd.Stdin, cmd.Stderr = &input, &complaints
	text, err := cmd.Output()
	if err != nil {
		return harness.Sample{}, nil, fmt.Errorf("-pytorch %s: %w: %s", python, err, bytes.TrimSpace(complaints.Bytes()))
	}
	var report struct {
		Sample harness.Sample
		Losses []float64
	}
	err = json.Unmarshal(text, &report)
	return report.Sample, report.Losses, err
}
