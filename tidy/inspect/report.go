package inspect

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tensortidy/tensortidy/internal/units"
)

// Report is what Profile measured.
type Report struct {
	Time           time.Duration // recording included
	Buffers        int           // allocated
	NewBytes       int64         // their size
	SurvivingBytes int64         // of those, still live: returned or kept
	PeakBytes      int64         // the most that the scope held at once

	// UntrackedBytes went on Go's heap outside any buffer. It covers the whole
	// process, and about 1 KB for each buffer is headers and the recording itself.
	UntrackedBytes int64

	Scopes []Row // by the path of the allocating scope, most bytes first
	Ops    []Row // by the graph node that allocated, likewise

	Slowest []Row // by graph node, most time first

	// Doubts has a sentence for each field or call that kept buffers from being recycled, with its remedy.
	Doubts []string

	kinds []Row // by kind of operation, most time first
}

// Row is the part of a Report that one scope name or node accounts for.
type Row struct {
	Name                                string
	Time                                time.Duration // of a named scope, with those below it, or of an operation
	Buffers                             int
	NewBytes, SurvivingBytes, PeakBytes int64
}

// String gives the totals, first of all and then by kind of operation. The tables follow, with the ten slowest nodes.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%v: %s new in %d buffers, %s surviving, %s at the peak, %s untracked\n", r.Time.Round(time.Microsecond),
		units.Bytes(r.NewBytes), r.Buffers, units.Bytes(r.SurvivingBytes), units.Bytes(r.PeakBytes), units.Bytes(r.UntrackedBytes))
	if r.UntrackedBytes > r.NewBytes+int64(r.Buffers)<<11+16<<10 {
		b.WriteString("Most memory was not tracked. Did each operation's first operand come from tidy.New or tidy.Track?\n")
	}
	for _, doubt := range r.Doubts {
		fmt.Fprintf(&b, "%s.\n", printable(doubt))
	}
	for i, rows := range [...][]Row{r.kinds, r.Scopes, r.Ops, r.Slowest[:min(len(r.Slowest), 10)]} {
		const line = "%10v %10v %10v %8v %10v  %s\n"
		if len(rows) > 0 {
			fmt.Fprintf(&b, line, "new", "surviving", "peak", "buffers", "time", [...]string{"kind of operation", "scope", "operation, by bytes", "operation, by time"}[i])
		}
		for _, row := range rows {
			took := "-"
			if row.Time > 0 {
				took = row.Time.Round(time.Microsecond).String()
			}
			fmt.Fprintf(&b, line, units.Bytes(row.NewBytes), units.Bytes(row.SurvivingBytes), units.Bytes(row.PeakBytes), row.Buffers, took, printable(row.Name))
		}
	}
	return b.String()
}

// printable quotes text that a terminal would not show as it is.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
