package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/bench/published"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// withMiniLM calls fn with MiniLM opened from one layout.
func withMiniLM(layout string, fn func(published.MiniLM, *model.Weights, published.Answers) error) (err error) {
	answers, err := published.ReadAnswers(inRoot("minilm"))
	if err != nil {
		return err
	}
	weights, err := model.Open(inRoot("minilm", layout), G.Float32)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, weights.Close()) }()
	m, err := published.ReadMiniLM(inRoot("minilm", layout), weights)
	if err != nil {
		return err
	}
	return fn(m, weights, answers)
}

const (
	requestCount = 1000
	requestGroup = 200 // the requests of one reading
	requestLimit = 16 * mebibyte
	idleTime     = 30 * time.Second // the pool drops its idle buffers within 20 s
)

// serving is the private memory of a process through the requests and after them.
type serving struct {
	Before, Idle, Cleaned size
	Most                  []size // during each group of requests
	Time                  time.Duration
	Error                 float64
}

func measureServing(ctx context.Context, layout string) (any, error) {
	var result serving
	err := withMiniLM(layout, func(m published.MiniLM, weights *model.Weights, answers published.Answers) error {
		requests := published.Requests{Vectors: weights.Func(m.Vectors), Answers: answers, Limit: int64(requestLimit)}
		result.Before = privateMemory()
		began := time.Now()
		for first := 0; first < requestCount; first += requestGroup {
			stop := watchPrivateMemory()
			difference, err := requests.Send(ctx, first, first+requestGroup)
			result.Most = append(result.Most, stop())
			if err != nil {
				return err
			}
			result.Error = max(result.Error, difference)
		}
		result.Time = time.Since(began)

		time.Sleep(idleTime)
		result.Idle = privateMemory()
		_, err := gc.Clean()
		result.Cleaned = privateMemory()
		runtime.KeepAlive(requests) // a server keeps its function, and so its plans
		return err
	})
	return result, err
}

// watchPrivateMemory reads the private memory every 10 ms until stop is called, which returns the greatest reading.
func watchPrivateMemory() (stop func() size) {
	greatest := make(chan size)
	go func() {
		ticker := time.NewTicker(10 * time.Millisecond)
		defer ticker.Stop()
		var most size
		for {
			most = max(most, privateMemory())
			select {
			case <-ticker.C:
			case greatest <- most:
				return
			}
		}
	}()
	return func() size { return <-greatest }
}

func reportServing(ctx context.Context) error {
	result, err := resultOf[serving](self(ctx, "serve", "float32"))
	if err != nil {
		return err
	}
	fmt.Println("| serving MiniLM | private memory |")
	fmt.Println("| --- | --- |")
	fmt.Printf("| before the first request | %v |\n", result.Before)
	for i, most := range result.Most {
		fmt.Printf("| the most during requests %d to %d | %v |\n", i*requestGroup+1, (i+1)*requestGroup, most)
	}
	fmt.Printf("| %v after the last | %v |\n", idleTime, result.Idle)
	fmt.Printf("| after `gc.Clean` | %v |\n", result.Cleaned)
	fmt.Printf("\nThe requests took %.1f s, and the greatest difference from PyTorch was %.1e.\n", result.Time.Seconds(), result.Error)
	return checkDifference("a request's vector", result.Error)
}

// tuning is what fine-tuning left in private memory once its trainer was closed.
type tuning struct {
	Tuned, All size // those weights and all of them, in float32
	Growth     size
	Error      float64
}

func measureTuning(ctx context.Context, layout string) (any, error) {
	var result tuning
	err := withMiniLM(layout, func(m published.MiniLM, weights *model.Weights, answers published.Answers) (err error) {
		if _, err := gc.Clean(); err != nil {
			return err
		}
		before := privateMemory()
		if result.Error, err = m.FineTune(ctx, weights, answers, layout); err != nil {
			return err
		}
		if _, err := gc.Clean(); err != nil {
			return err
		}
		result.Growth = privateMemory() - before

		for _, name := range weights.Names() {
			weight, err := weights.Get(name)
			if err != nil {
				return err
			}
			result.All += size(weight.MemSize())
			if m.IsTuned(name) {
				result.Tuned += size(weight.MemSize())
			}
			tidy.Dispose(weight)
		}
		return nil
	})
	return result, err
}

func reportTuning(ctx context.Context) error {
	fmt.Println("| fine-tuning MiniLM from | difference of the losses | all the weights | the last two layers | growth of private memory |")
	fmt.Println("| --- | --- | --- | --- | --- |")
	var wrong []error
	for _, layout := range []string{"float32", "bfloat16"} {
		result, err := resultOf[tuning](self(ctx, "tune", layout))
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %.1e | %v | %v | %v |\n", layout, result.Error, result.All, result.Tuned, result.Growth)
		wrong = append(wrong, checkDifference("a loss from "+layout, result.Error))
	}
	return errors.Join(wrong...)
}
