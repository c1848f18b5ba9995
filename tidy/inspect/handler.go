package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tracker"
)

// Handler serves these below whatever prefix, ending in a slash, it is mounted at:
//
//	scopes    the counters and the tree of open scopes, as text
//	profile   r's pprof profile
//	timeline  r's timeline
//
// r may be nil, and then only the first is there. The pages show file names, so
// keep them from the public as you would net/http/pprof's.
func Handler(r *Recorder) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet && req.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "inspect: only GET is served", http.StatusMethodNotAllowed)
			return
		}
		var write func(io.Writer) error
		kind := "text/html; charset=utf-8"
		switch _, name := path.Split(req.URL.Path); {
		case name == "":
			write = writeIndex
		case name == "scopes":
			write, kind = writeScopes, "text/plain; charset=utf-8"
		case name != "profile" && name != "timeline":
			http.Error(w, "inspect: the pages are scopes, profile and timeline", http.StatusNotFound)
			return
		case r == nil:
			http.Error(w, "inspect: nothing is being recorded: give Handler the result of Record", http.StatusNotFound)
			return
		case name == "profile":
			write, kind = r.WritePprof, "application/octet-stream"
		default:
			write = r.WriteTimeline
		}
		var body bytes.Buffer
		if err := write(&body); err != nil {
			http.Error(w, "inspect: "+err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", kind)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = body.WriteTo(w) // only a client that has gone makes this fail
	})
}

func writeIndex(w io.Writer) error {
	_, err := io.WriteString(w, `<!DOCTYPE html><title>Tensor memory</title><h1>Tensor memory</h1>
<ul><li><a href="scopes">open scopes</a><li><a href="profile">pprof profile</a><li><a href="timeline">timeline</a></ul>
`)
	return err
}

func writeScopes(w io.Writer) error {
	var b strings.Builder
	m := tidy.Memory()
	fmt.Fprintf(&b, "%s in %d buffers, peak %s, %s unscoped, %s cached\n",
		units.Bytes(m.Bytes), m.Buffers, units.Bytes(m.PeakBytes), units.Bytes(m.UnscopedBytes), units.Bytes(m.CachedBytes))
	var list func(scopes []*tracker.ScopeInfo, indent string)
	list = func(scopes []*tracker.ScopeInfo, indent string) {
		for _, s := range scopes {
			name := "(unnamed)"
			if s.Name != "" {
				name = fmt.Sprintf("%q", s.Name)
			}
			fmt.Fprintf(&b, "%s%s on goroutine %d: %s in %d buffers, peak %s", indent, name, s.Goroutine,
				units.Bytes(s.Stats.Bytes), s.Stats.Buffers, units.Bytes(s.Stats.PeakBytes))
			if s.Limit >= 0 {
				fmt.Fprintf(&b, ", limit %s", units.Bytes(s.Limit))
			}
			b.WriteByte('\n')
			list(s.Below, indent+"  ")
		}
	}
	list(tracker.OpenScopes(), "")
	_, err := io.WriteString(w, b.String())
	return err
}

// Var is an expvar.Var whose value is tidy.Memory:
//
//	expvar.Publish("tidy", inspect.Var{})
//
// This package does not import expvar, which registers a handler as it starts.
type Var struct{}

// String returns tidy.Memory as JSON.
func (Var) String() string {
	text, _ := json.Marshal(tidy.Memory()) // integers cannot fail
	return string(text)
}
