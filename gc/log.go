package gc

import (
	"context"
	"log/slog"
	"os"
	"sync"

	"github.com/tensortidy/tensortidy/internal/logs"
)

// SetLogger directs tensortidy's logging. With no logger, or with nil, only the warnings
// of a graph.Plan are logged, to standard error. Collections are logged at Debug, hints and
// relief of pressure at Info, emergency cleanups and those warnings at Warn, and failed frees at Error.
func SetLogger(l *slog.Logger) { logs.Set(l) }

// AllRanks is the HintRank that makes every worker log hints.
const AllRanks = -1

var hinted sync.Map

// Hint logs a piece of advice at Info, once for each id, if this process is the
// worker that Config.HintRank names. A process outside a job has rank 0. args are
// as for slog.Info.
func Hint(id, message string, args ...any) {
	if areHintsLogged() {
		hintOnce(id, id, message, args...)
	}
}

func areHintsLogged() bool { return logs.Get().Enabled(context.Background(), slog.LevelInfo) }

// hintOnce logs a hint unless one with the same key has been.
func hintOnce(key, id, message string, args ...any) {
	// A rank that cannot be read is NewWorkerLogger's to report.
	rank, _, err := workerRank(os.Getenv)
	if want := config.Load().HintRank; err == nil && want != AllRanks && want != rank {
		return
	}
	if _, again := hinted.LoadOrStore(key, nil); !again {
		logs.Get().With("hint", id).Info(message, args...)
	}
}
