// Package unscoped allocates outside the caller's scopes.
package unscoped

import (
	"errors"

	"github.com/tensortidy/tensortidy/tracker"
)

// outside is a closed scope with none above it.
var outside = func() *tracker.Scope {
	s := new(tracker.Scope)
	s.Enter(nil)
	_ = s.Exit() // it owns nothing
	return s
}()

// Make runs fn under no limit and no scope's watcher. What its result reaches, and any
// buffer that has no header, then belongs to no scope. purpose names those in recordings.
func Make[T any](purpose string, fn func() (T, error)) (made T, err error) {
	s := new(tracker.Scope)
	s.Enter(&tracker.Config{Name: purpose, Parent: outside})
	defer s.Unwind(&err)
	made, err = fn()
	sole := soleBuffer(s, purpose)
	err = errors.Join(err, s.Exit(made))
	remember(sole)
	return made, err
}
