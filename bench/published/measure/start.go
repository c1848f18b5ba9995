package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/published"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// The goals of GPT-2's start. The last is for weights of 16 bits.
const (
	timeGoal    = 0.2
	privateGoal = 30 * mebibyte
	peakGoal    = 280 * mebibyte
)

// start is what a fresh process took to its first token. peers.py prints the same fields.
type start struct {
	Time          time.Duration
	Private, Peak size // of the whole process, less the cache
	Error         float64
}

func measureStart(ctx context.Context, layout string) (any, error) {
	config, err := published.ReadConfig[published.GPT2](inRoot("gpt2", layout))
	if err != nil {
		return nil, err
	}
	return tidy.Tidy(func(s *tidy.Scope) (start, error) {
		// Only a cache that is wholly resident may be subtracted from the resident size.
		sequence := config.NewSequence()
		var cache size
		for _, t := range sequence.Cache {
			if err := t.Memset(float32(1)); err != nil {
				return start{}, err
			}
			cache += size(t.MemSize())
		}

		began := time.Now()
		weights, err := model.Open(inRoot("gpt2", layout), G.Float32)
		if err != nil {
			return start{}, err
		}
		s.Defer(weights.Close)
		logits, err := sequence.Append(ctx, weights.Func(config.Logits), []int64{firstID})
		if err != nil {
			return start{}, err
		}
		if _, err := tensor.Argmax(logits, 1); err != nil {
			return start{}, err
		}
		result := start{Time: time.Since(began), Private: privateMemory() - cache, Peak: peakRSS() - cache}

		answers, err := published.ReadAnswers(inRoot("gpt2"))
		if err != nil {
			return start{}, err
		}
		result.Error = published.Difference(logits.Data().([]float32), answers.Floats(layout+".first"))
		return result, nil
	})
}

// firstID is the prompt. peers.py begins its ids with the same one.
const firstID = 1

// reportStart takes turns between onnxruntime and each layout. A first round, which is not counted, fills the page cache.
func reportStart(ctx context.Context) error {
	const peer = "onnxruntime, float32"
	rows := []string{"float32", "float16", "bfloat16", "sharded", "unaligned"}
	if *python != "" {
		rows = slices.Insert(rows, 0, peer)
	}
	starts := map[string][]start{}
	for round := range 1 + *rounds {
		for _, row := range rows {
			cmd := self(ctx, "start", row)
			if row == peer {
				cmd = peers(ctx, "start", inRoot("gpt2", "float32.onnx"), fmt.Sprint(runtime.GOMAXPROCS(0)))
			}
			result, err := resultOf[start](cmd)
			if err != nil {
				return err
			}
			if err := checkDifference("the first token from "+row, result.Error); err != nil {
				return err
			}
			if round > 0 {
				starts[row] = append(starts[row], result)
			}
		}
	}

	fmt.Println("| GPT-2 from | time to the first token | over onnxruntime's | private memory | peak RSS |")
	fmt.Println("| --- | --- | --- | --- | --- |")
	for _, row := range rows {
		var times []time.Duration
		var ratios []float64
		var private, peak size
		for round, s := range starts[row] {
			times = append(times, s.Time)
			private, peak = max(private, s.Private), max(peak, s.Peak)
			if row != peer && *python != "" {
				ratios = append(ratios, s.Time.Seconds()/starts[peer][round].Time.Seconds())
			}
		}
		ratio := ""
		if ratios != nil {
			ratio = fmt.Sprintf("%.2g (%.2g-%.2g)%s", median(ratios), slices.Min(ratios), slices.Max(ratios), missed(median(ratios) >= timeGoal))
		}
		is16Bit := row == "float16" || row == "bfloat16"
		fmt.Printf("| %s | %d ms | %s | %v%s | %v%s |\n", row, median(times).Milliseconds(), ratio,
			private, missed(row != peer && private >= privateGoal), peak, missed(is16Bit && peak >= peakGoal))
	}
	return nil
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

func missed(isMissed bool) string {
	if isMissed {
		return ", missed"
	}
	return ""
}
