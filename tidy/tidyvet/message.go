package tidyvet

import (
	"cmp"
	"fmt"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/waiver"
)

const (
	poolMessage   = "tensor.UsePool turns on a pool that can hand one tensor to two goroutines: remove the call"
	openMessage   = "this scope is not closed on every path, so it takes the goroutine's later tensors and frees none: defer its Close"
	waiverMessage = "this waiver gives no reason, so it waives nothing: write " + waiver.Prefix + " and then why the line is right"
)

func subject(t ref) string {
	if t.view {
		return "a view or data slice"
	}
	return "a tensor"
}

func inside(helper string) string {
	if helper == "" {
		return ""
	}
	return " in " + helper
}

func onLine(line int) string {
	if line == 0 {
		return ""
	}
	return fmt.Sprintf(" on line %d", line)
}

func storeMessage(way escape, canReturn bool) wording {
	target, remedy := cmp.Or(way.by.op.Text, "a container"), "Keep it, or copy its numbers"
	if canReturn {
		remedy = "return it, " + remedy
	}
	return func(helper string) string {
		if helper != "" {
			return fmt.Sprintf("%s outlives its scope, since %s stores it in %s: %s", subject(way.buffer), helper, target, remedy)
		}
		return fmt.Sprintf("%s outlives its scope in %s: %s", subject(way.buffer), target, remedy)
	}
}

func sendMessage(t ref) wording {
	return func(helper string) string {
		return fmt.Sprintf("%s is sent on a channel%s, and its scope may dispose it before it is read: Keep it first, or send a copy of its numbers",
			subject(t), inside(helper))
	}
}

func goMessage(t ref) wording {
	return func(helper string) string {
		return fmt.Sprintf("%s is used by a goroutine that starts%s, and its scope may dispose it first: wait for the goroutine, or Keep or copy what it uses",
			subject(t), cmp.Or(inside(helper), " here"))
	}
}

func lentMessage(t ref, line int) wording {
	return func(helper string) string {
		return fmt.Sprintf("%s is used by a goroutine that starts%s, and the Dispose%s may free it first: wait for the goroutine, or dispose it there",
			subject(t), cmp.Or(inside(helper), " here"), onLine(line))
	}
}

// cause says what ended t's life, and how to prevent that.
func cause(t ref, line int) (what, remedy string) {
	switch {
	case t.fate == swept:
		return "the Sweep" + onLine(line) + " disposed it", "pass it to Sweep, Keep it, or copy its numbers first"
	case t.fate == disposed:
		return "the Dispose" + onLine(line) + " freed it", "dispose it after its last use, or copy its numbers first"
	case t.ended.op.Call.Callee.Model == modelTidy || t.ended.op.Call.Callee.Model == modelDo:
		return "the scope" + onLine(line) + " disposed it", "use it inside the scope, return it from there, or Keep it"
	}
	return "the Close" + onLine(line) + " disposed it", "Keep it, copy its numbers first, or use tidy.Tidy, which spares its result"
}

func useMessage(t ref, line int) wording {
	what, remedy := cause(t, line)
	return func(helper string) string {
		return fmt.Sprintf("%s is used%s after %s: %s", subject(t), inside(helper), what, remedy)
	}
}

func returnMessage(t ref, line int) wording {
	what, remedy := cause(t, line)
	return func(string) string { return fmt.Sprintf("%s is returned after %s: %s", subject(t), what, remedy) }
}

func stockMessage(line int) wording {
	return func(helper string) string {
		return fmt.Sprintf("a stock machine's result is read%s after its input was disposed%s, and it can live in that input's buffer: "+
			"copy its numbers while the input is live, Keep the input, or use graph.NewMachine", inside(helper), onLine(line))
	}
}

func stepMessage(helper string) string {
	return "a solver's Step is called" + inside(helper) + " inside a scope, which may dispose the solver's state: use graph.Step(solver, model)"
}

func yieldMessage(helper string) string {
	return "yield is called" + inside(helper) + " inside a scope, which takes over the tensors of the caller's loop body: " +
		"return the value from tidy.Tidy, and yield it after that"
}
