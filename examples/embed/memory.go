package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/tensortidy/tensortidy/gc"
)

const (
	mib = 1 << 20

	mostBatchTokens = 1024 // however much memory there is

	codeRoom   = 8 * mib  // for the parts of the program that have not run yet
	heapRoom   = 32 * mib // for the plans of many shapes, a group of lines with their vectors, and garbage
	threadRoom = 1 * mib  // for each thread's scratch
)

// parseMiB reads a size such as 512, 512MiB or 2GiB.
func parseMiB(text string) (int, error) {
	number, isGiB := strings.CutSuffix(text, "GiB")
	n, err := strconv.ParseUint(strings.TrimSuffix(number, "MiB"), 10, 20)
	if err != nil {
		return 0, errors.New("want a whole number of MiB or GiB, such as 512MiB or 2GiB")
	}
	if isGiB {
		n *= 1024
	}
	return int(n), nil
}

// fit chooses the size of a batch so that the process's resident size stays within memory, and sets Go's memory limit to match.
func (e *embedder) fit(ctx context.Context, folder string, memory int64) error {
	plan, err := e.pooled.Plan(padded([]*line{{}}, e.longest)...)
	if err != nil {
		return err
	}
	weights, err := weightBytes(folder)
	if err != nil {
		return err
	}
	now, err := measure()
	if err != nil {
		return err
	}
	rest := now.RSS + codeRoom + heapRoom + threadRoom*int64(runtime.GOMAXPROCS(0))
	longestLine := 2 * plan.PeakBytes // the pool rounds sizes up, and keeps idle buffers
	if least := weights + rest + longestLine; memory < least {
		const margin = 3 // MiB, since the resident size differs a little from one try to the next
		return fmt.Errorf("-memory %dMiB is too little: the least that works is -memory %dMiB, for weights %d MiB, a line of %d tokens %d MiB and the rest of the process %d MiB",
			memory/mib, least/mib+margin, weights/mib, e.longest, longestLine/mib, rest/mib+margin)
	}
	// Activations grow in proportion to the tokens.
	e.batchTokens = int(min((memory-weights-rest)/(longestLine/int64(e.longest)), mostBatchTokens))

	// Go's limit does not count mapped files, which are the program's code and the weights.
	// But weights that are not aligned in their file are copied at their first use, so a first run measures those.
	if err := e.embedBatch(ctx, []*line{{ids: []int32{0}}}, 1); err != nil {
		return err
	}
	after, err := measure()
	if err != nil {
		return err
	}
	copied := min(max(after.Unreclaimable-now.Unreclaimable, 0), weights)
	mapped := now.RSS - now.Unreclaimable + codeRoom + weights - copied
	debug.SetMemoryLimit(min(memory-mapped, debug.SetMemoryLimit(-1)))
	return nil
}

// measure returns what the process holds, with no garbage.
func measure() (gc.Reading, error) {
	debug.FreeOSMemory()
	return gc.Read()
}

// weightBytes returns the size of the folder's weights. They are mapped, and become resident as they are read.
func weightBytes(folder string) (total int64, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".safetensors" {
			info, err := os.Stat(filepath.Join(folder, entry.Name())) // it may be a link
			if err != nil {
				return 0, err
			}
			total += info.Size()
		}
	}
	return total, err
}
