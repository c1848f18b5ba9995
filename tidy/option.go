package tidy

import (
	"errors"
	"fmt"

	"github.com/tensortidy/tensortidy/tracker"
)

// Option configures a scope. Of two of a kind, the later wins.
type Option struct {
	kind   optionKind
	name   string
	limit  int64
	parent *Scope
}

type optionKind uint8

const (
	nameOption optionKind = iota + 1
	limitOption
	parentOption
	checkedOption
)

// Name labels the scope in errors, profiles and leak reports.
func Name(name string) Option { return Option{kind: nameOption, name: name} }

// Limit caps the bytes that are live in the scope and those below it. An
// allocation that would pass it fails with [ErrOutOfMemory].
func Limit(bytes int64) Option { return Option{kind: limitOption, limit: bytes} }

// Parent opens the scope below s, which may be another goroutine's. It counts
// against s's Limit and hands s its survivors. If s has closed by then, they
// become unscoped. While it is open, s and the scopes above s recycle nothing.
func Parent(s *Scope) Option { return Option{kind: parentOption, parent: s} }

// Checked makes every use of the scope's disposed host memory fail, through a
// view or a slice too, and name the lines that allocated and disposed it. Scopes
// below inherit it. It is slow, and recycles nothing. TIDY_CHECKED=1 turns it on
// everywhere.
//
// To explain a fault that no scope catches, TIDY_CHECKED=1 also starts one /bin/sh that
// waits for the process's crash report, and so replaces any debug.SetCrashOutput. This
// option does not.
func Checked() Option { return Option{kind: checkedOption} }

func configure(opts []Option) (c tracker.Config, err error) {
	for _, o := range opts {
		switch o.kind {
		case nameOption:
			c.Name = o.name
		case limitOption:
			if o.limit < 0 {
				return c, fmt.Errorf("tidy: Limit of %d bytes is negative", o.limit)
			}
			c.Limit, c.Limited = o.limit, true
		case parentOption:
			if o.parent == nil {
				return c, errors.New("tidy: Parent of a nil scope")
			}
			if !o.parent.core.Opened() {
				return c, errors.New("tidy: Parent of a scope that did not come from Open, Tidy or Do")
			}
			c.Parent = &o.parent.core
		case checkedOption:
			c.Checked = true
		}
	}
	return c, nil
}
