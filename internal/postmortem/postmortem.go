// Package postmortem explains a fault that kills the process.
//
// No Go code runs after a fault on a goroutine that does not recover it, but the
// runtime does copy its crash report to a file of our choice. So a small shell
// waits at the other end of a pipe, takes the address from the report, and prints
// what was noted about it. It ends, silently, when the process does.
package postmortem

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
)

// script reads the crash report on its input and the notes on descriptor 3.
const script = `
while read -r line; do
	case $line in "[signal "*addr=0x*) at=${line##*addr=}; at=${at%% *} ;; esac
done
[ -n "$at" ] || exit 0
while read -r start end note; do
	if [ $((at >= start && at < end)) = 1 ]; then printf '\n%b\n' "$note" >&2; fi
done <&3
`

// slotSize is the room for one note, which is a line of its own.
const slotSize = 1024

// Notes is a table of address ranges, and what to say about a fault in each.
type Notes struct{ file *os.File }

// Start begins to watch, in place of any earlier debug.SetCrashOutput. It fails
// where there is no /bin/sh.
func Start() (_ *Notes, err error) {
	if _, err := os.Stat("/bin/sh"); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "tidy-checked")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close() // nothing was written
		}
	}()
	if err := os.Remove(file.Name()); err != nil {
		return nil, err
	}
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	shell := exec.Command("/bin/sh", "-c", script, "tidy-checked")
	shell.Stdin, shell.Stderr, shell.ExtraFiles, shell.Env = from, os.Stderr, []*os.File{file}, []string{}
	if err = shell.Start(); err == nil {
		err = errors.Join(debug.SetCrashOutput(to, debug.CrashOptions{}), shell.Process.Release())
	}
	return &Notes{file}, errors.Join(err, from.Close(), to.Close())
}

// Set writes the note in a slot, which must be a used one or the next after those.
func (n *Notes) Set(slot int, start, size uintptr, note string) error {
	line := fmt.Appendf(nil, "%d %d %s", start, start+size, strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(note))
	line = line[:min(len(line), slotSize-1)]
	line = append(line, strings.Repeat(" ", slotSize-1-len(line))+"\n"...)
	_, err := n.file.WriteAt(line, int64(slot)*slotSize)
	return err
}
