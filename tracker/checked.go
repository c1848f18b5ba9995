package tracker

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
)

var (
	checkAll = checkedByEnv()

	// everChecked is set once protected pages may exist.
	everChecked atomic.Bool
)

func init() { everChecked.Store(checkAll) }

func checkedByEnv() bool {
	text := strings.TrimSpace(os.Getenv("TIDY_CHECKED"))
	on, err := strconv.ParseBool(strings.ToLower(text))
	if err != nil && text != "" {
		slog.Warn("tidy: ignoring TIDY_CHECKED: want 1 or 0", "value", text)
	}
	return on
}

// trapFaults turns a touch of protected pages into a panic, for this goroutine.
func (t *thread) trapFaults() {
	if !t.traps {
		t.traps, t.trapsWas = true, debug.SetPanicOnFault(true)
	}
}

// Explain returns the error that a recovered panic stands for: an allocation
// that was refused, or a use of a disposed checked buffer. For any other
// panic it returns nil.
func Explain(recovered any) error {
	if err, ok := recovered.(error); ok {
		if why, ok := errors.AsType[*disposal](err); ok && why.trace != nil || errors.Is(err, ErrOutOfMemory) {
			return err
		}
	}
	fault, ok := recovered.(interface{ Addr() uintptr })
	if !ok {
		return nil
	}
	for _, x := range [...]*index{&small, &large} {
		if r := x.find(fault.Addr()); r != nil && r.why.Load() != nil {
			at, _ := faultSite()
			return Misuse(fmt.Errorf("%w\n\tused at %s", r.why.Load(), at))
		}
	}
	return nil
}

// faultSite returns the line at which the calling goroutine faulted, if it is
// unwinding from a fault at an address other than nil.
func faultSite() (at string, ok bool) {
	stack := callers()
	for i, pc := range stack {
		if f := runtime.FuncForPC(pc - 1); f != nil && f.Name() == "runtime.panicmemAddr" {
			return site(stack[i:]), true
		}
	}
	return site(nil), false
}

// explainUnwinding lists the likeliest buffers if Close runs because of a
// fault. Close cannot see the panic, and so does not know the address. It also
// prints the list, since the process is about to die with the error unread.
func explainUnwinding() error {
	if !everChecked.Load() {
		return nil
	}
	at, ok := faultSite()
	if !ok {
		return nil
	}
	const most = 8
	var list []string
	seen := map[string]bool{}
	quarantine.Lock()
	for i := len(quarantine.cells) - 1; i >= 0 && len(list) < most; i-- {
		if places := quarantine.cells[i].rec.why.Load().places(); !seen[places] {
			seen[places], list = true, append(list, places)
		}
	}
	quarantine.Unlock()
	if len(list) == 0 {
		return nil
	}
	err := fmt.Errorf("%w, it seems, and its memory used at %s; the candidates, latest first:\n%s", ErrDisposed, at, strings.Join(list, "\n\n"))
	fmt.Fprintln(os.Stderr, err)
	return err
}
