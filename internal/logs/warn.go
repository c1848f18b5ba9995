package logs

import (
	"log/slog"
	"os"
	"sync"
)

var warned sync.Map // the kinds that were logged

// WarnOnce logs that a model is probably wrong, once in a process for each kind. That is the one thing that is
// said unasked, so with no logger it goes to standard error. TIDY_WARNINGS=0 turns it off.
func WarnOnce(kind, message string) {
	if os.Getenv("TIDY_WARNINGS") == "0" {
		return
	}
	if _, again := warned.LoadOrStore(kind, nil); again {
		return
	}
	logger := current.Load()
	if logger == nil {
		logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
		message = "tensortidy: " + message + ". Plan().Warnings lists all; TIDY_WARNINGS=0 turns this off"
	}
	logger.Warn(message, "warning", kind)
}
