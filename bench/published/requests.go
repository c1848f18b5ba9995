package published

import (
	"context"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// So many goroutines send requests, each of at most so many sentences.
const clients, largestBatch = 4, 4

// Requests sends MiniLM batches of random sizes and lengths, as a server's clients would.
type Requests struct {
	Vectors *model.Func // of [MiniLM.Vectors]
	Answers Answers     // with a sentence of each length, and PyTorch's vector for it
	Limit   int64       // of each request's scope
}

// Send sends the requests from first up to end, on four goroutines. A request's number decides its sentences.
// Send returns the greatest [Difference] of a sentence's vector from PyTorch's.
func (r Requests) Send(ctx context.Context, first, end int) (float64, error) {
	group, ctx := errgroup.WithContext(ctx)
	worst := make([]float64, clients)
	for client := range clients {
		group.Go(func() error {
			for number := first + client; number < end; number += clients {
				difference, err := tidy.Tidy(func(*tidy.Scope) (float64, error) { return r.send(ctx, number) }, tidy.Limit(r.Limit))
				if err != nil {
					return err
				}
				worst[client] = max(worst[client], difference)
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.Max(worst), err
}

func (r Requests) send(ctx context.Context, number int) (float64, error) {
	sentences, longest := r.Answers["sentences"].Int64s(), r.Answers["sentences"].Shape()[1]
	want, width := r.Answers.Floats("vectors"), r.Answers["vectors"].Shape()[1]

	// One sentence sets the request's length, and the others are padded to it.
	random := rand.New(rand.NewPCG(uint64(number), 0))
	time := 1 + random.IntN(longest)
	lengths := []int{time}
	for range random.IntN(largestBatch) {
		lengths = append(lengths, 1+random.IntN(time))
	}
	ids := tidy.New(tensor.Of(tensor.Int64), tensor.WithShape(len(lengths), time))
	mask := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(len(lengths), time))
	for row, length := range lengths {
		for i, id := range sentences[(length-1)*longest:][:length] {
			ids.SetI64(row*time+i, id)
			mask.SetF32(row*time+i, 1)
		}
	}

	got, err := call(ctx, r.Vectors, ids, mask)
	if err != nil {
		return 0, err
	}
	var worst float64
	for row, length := range lengths {
		worst = max(worst, Difference(got[row*width:][:width], want[(length-1)*width:][:width]))
	}
	return worst, nil
}
