package inspect

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tensortidy/tensortidy/internal/units"
)

//go:embed timeline.html
var timelineHTML string

var timelinePage = template.Must(template.New("timeline").Funcs(template.FuncMap{
	"bytes": units.Bytes, "base": path.Base,
}).Parse(timelineHTML))

// The plot's size in the SVG's units, as in timeline.html.
const plotWidth, plotHeight = 1000, 300

// palette is Okabe and Ito's, which colour-blind readers can tell apart.
var palette = [...]string{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"}

// purposeColours are darker, to set the lasting memory apart. They are Paul Tol's.
var purposeColours = [len(purposes)]string{"#332288", "#882255", "#117733"}

// mostRSSRatio is how many times higher than the bands the RSS may be, and still be plotted. Any more would flatten them.
const mostRSSRatio = 16

type (
	page struct {
		Length, PeakTime time.Duration
		Peak             int64
		PeakX, PeakY     float64
		Parts            []part // of the peak: the purposes that have any of it, and then the rest
		PeakRSS          int64  // zero if the system gives none
		RSSPath          string // empty if it is not plotted
		Bands            []band // top first, since each is drawn over the one before
		XTicks, YTicks   []tick
		Cycles, Forced   []float64
		Rows             []peakRow
	}
	band struct{ Name, Colour, Path string }
	part struct {
		Name  string
		Bytes int64
	}
	tick struct {
		At    float64
		Label string
	}
	peakKey struct{ Scope, Op, Site string }
	peakRow struct {
		peakKey
		Buffers, Bytes int64
	}
)

// WriteTimeline writes one HTML file, with no script and no outside resource. It
// plots live bytes, stacked by the scope that allocated them, and cached bytes
// over time. It marks the latest collections and lists what was live at the peak.
// What a graph computes again to meet its budget has a band of its own.
//
// The lowest bands are the weights, gradients and solver state that tensortidy
// allocated, even before Record. A line shows the process's RSS, as sampled.
func (r *Recorder) WriteTimeline(w io.Writer) error {
	c := r.snapshot()
	var highest int64
	for _, m := range c.moments {
		highest = max(highest, m.total+m.cached)
	}
	var peakRSS int64
	for _, m := range c.rss {
		peakRSS = max(peakRSS, m.total)
	}
	plotsRSS := peakRSS > 0 && peakRSS <= mostRSSRatio*highest
	if plotsRSS {
		highest = max(highest, peakRSS)
	}
	step := math.Exp2(math.Ceil(math.Log2(max(float64(highest)/6, 1))))
	top := step * (math.Floor(float64(highest)/step) + 1)
	x := func(t time.Duration) float64 { return math.Round(10*plotWidth*float64(t)/float64(c.length)) / 10 }
	y := func(bytes int64) float64 { return math.Round(10*plotHeight*(1-float64(bytes)/top)) / 10 }

	p := page{Length: units.Brief(c.length), PeakTime: units.Brief(c.peakTime), Peak: c.peak, PeakX: x(c.peakTime), PeakY: y(c.peak), Rows: c.peakRows()}
	p.Parts, p.PeakRSS = c.peakParts(), peakRSS
	if plotsRSS {
		var d strings.Builder
		fmt.Fprintf(&d, "M0 %v", y(c.rss[0].total))
		for _, m := range c.rss {
			fmt.Fprintf(&d, "L%v %v", x(m.at), y(m.total))
		}
		p.RSSPath = d.String()
	}
	area := func(name, colour string, height func(moment) int64) {
		var d strings.Builder
		fmt.Fprintf(&d, "M0 %d", plotHeight)
		for _, m := range c.moments {
			fmt.Fprintf(&d, "H%vV%v", x(m.at), y(height(m)))
		}
		fmt.Fprintf(&d, "H%dV%dZ", plotWidth, plotHeight)
		p.Bands = append(p.Bands, band{name, colour, d.String()})
	}
	area("cached", "#d9d9d9", func(m moment) int64 { return m.total + m.cached })
	for i, scope := range slices.Backward(c.scopes) {
		if i < len(purposes) && !slices.ContainsFunc(c.moments, func(m moment) bool { return m.bytes[i] > 0 }) {
			continue
		}
		area(scope, colourOf(i), func(m moment) (sum int64) {
			for _, bytes := range m.bytes[:min(i+1, len(m.bytes))] {
				sum += bytes
			}
			return sum
		})
	}
	for bytes := 0.0; bytes <= top; bytes += step {
		p.YTicks = append(p.YTicks, tick{y(int64(bytes)), units.Bytes(int64(bytes))})
	}
	for i := range time.Duration(6) {
		p.XTicks = append(p.XTicks, tick{x(c.length * i / 5), units.Brief(c.length * i / 5).String()})
	}
	for _, t := range c.cycles {
		p.Cycles = append(p.Cycles, x(t))
	}
	for _, t := range c.forced {
		p.Forced = append(p.Forced, x(t))
	}
	return timelinePage.Execute(w, p)
}

func colourOf(series int) string {
	if series < len(purposes) {
		return purposeColours[series]
	}
	return palette[(series-len(purposes))%len(palette)]
}

// peakParts divides the peak between the purposes and the rest. It returns nothing if it is all the rest.
func (c recording) peakParts() (parts []part) {
	bytes := make([]int64, len(c.scopes))
	for _, s := range c.sites {
		bytes[s.series] += s.peak.bytes
	}
	rest := c.peak
	for i, purpose := range purposes {
		if bytes[i] > 0 {
			parts = append(parts, part{purpose, bytes[i]})
			rest -= bytes[i]
		}
	}
	if len(parts) > 0 && rest > 0 {
		parts = append(parts, part{"activations and other tensors", rest})
	}
	return parts
}

func (c recording) peakRows() []peakRow {
	const mostRows = 50
	byKey := map[peakKey]peakRow{}
	for _, s := range c.sites {
		if s.peak.buffers > 0 {
			key := peakKey{s.trace.Scope, s.trace.Op, s.trace.Site()}
			if s.isEarlier {
				key.Site = "(before the recording)"
			}
			byKey[key] = peakRow{key, byKey[key].Buffers + s.peak.buffers, byKey[key].Bytes + s.peak.bytes}
		}
	}
	rows := slices.SortedFunc(maps.Values(byKey), func(a, b peakRow) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Scope+a.Op+a.Site, b.Scope+b.Op+b.Site))
	})
	if len(rows) <= mostRows {
		return rows
	}
	rest := peakRow{peakKey: peakKey{Scope: other, Site: other}}
	for _, row := range rows[mostRows:] {
		rest.Buffers, rest.Bytes = rest.Buffers+row.Buffers, rest.Bytes+row.Bytes
	}
	return append(rows[:mostRows], rest)
}
