package gc

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/tracker"
)

func TestRecommend(t *testing.T) {
	fakeMachine(t)
	small, medium, large := Settings{256, 1, 16, 0.72}, Settings{512, 2, 8, 0.78}, Settings{512, 4, 8, 0.82}
	for capacity, want := range map[int64]Settings{0: small, 18 << 30: small, 18<<30 + 1: medium, 36 << 30: medium, 36<<30 + 1: large} {
		got, err := Recommend(capacity)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	_, err := Recommend(-1)
	require.ErrorContains(t, err, "negative")
}

func TestLargestBatchRunsTheStep(t *testing.T) {
	fakeMachine(t)
	runs := 0
	step := func(batch int) error {
		runs++
		if _, _, err := tracker.Alloc(tracker.Request{Size: int64(batch) * 100}); err != nil && batch%2 == 0 {
			panic(err) // as tidy.New does
		} else if err != nil {
			return err
		}
		return nil
	}
	for budget := int64(100); budget < 5000; budget += 70 {
		runs = 0
		got, err := LargestBatch(budget, 37, step)
		require.NoError(t, err)
		require.Equal(t, min(int(budget/100), 37), got)
		require.Less(t, runs, 13)
	}
	fail := func(budget int64, most int, step func(int) error) error {
		_, err := LargestBatch(budget, most, step)
		return err
	}
	require.ErrorIs(t, fail(99, 8, step), tracker.ErrOutOfMemory)
	require.EqualError(t, fail(99, 8, func(int) error { return errors.New("bug") }), "gc: batch 1: bug")
	require.ErrorContains(t, fail(99, 8, func(int) error { return nil }), "no tracked memory")
	require.ErrorContains(t, fail(99, 8, nil), "nil function")
	require.ErrorContains(t, fail(99, 0, step), "1 or more")
}
