// Package logs holds the logger that all of tensortidy writes to.
package logs

import (
	"log/slog"
	"sync/atomic"
)

var (
	current atomic.Pointer[slog.Logger]
	silent  = slog.New(slog.DiscardHandler)
)

// Set replaces the logger. Nil silences it.
func Set(l *slog.Logger) { current.Store(l) }

// Get returns the logger, which is never nil.
func Get() *slog.Logger {
	if l := current.Load(); l != nil {
		return l
	}
	return silent
}
