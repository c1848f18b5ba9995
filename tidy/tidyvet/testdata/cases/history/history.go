package history

// Log is in a package that knows nothing of tensors.
type Log struct{ rows [][]float32 }

func (l *Log) Add(row []float32) { l.rows = append(l.rows, row) }

func (l *Log) AddCopy(row []float32) { l.Add(append([]float32(nil), row...)) }

func Head[T any](s []T) []T { return s[:1] }

func Copy[S ~[]E, E ~float32 | ~float64](s S) S {
	out := make(S, len(s))
	copy(out, s)
	return out
}
