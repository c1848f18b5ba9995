package harness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/tensortidy/tensortidy/internal/units"
)

// Result compares the variants of one Workload.
type Result struct {
	Workload string
	Rows     []Row // the baseline's first
}

// Row is one variant against the baseline.
type Row struct {
	Variant                       string
	Time, P99, HeapBytes, PeakRSS Ratio
	Samples                       []Sample // one for each round
}

// Ratio is a variant's figure over the baseline's in the same round: the median
// of the rounds, and their range. It is zero if the baseline's figure was.
type Ratio struct{ Median, Low, High float64 }

// String gives the median, then the range.
func (r Ratio) String() string {
	digits := 2
	if r.Median < 0.1 {
		digits = 4
	}
	return fmt.Sprintf("%.*f (%.*f-%.*f)", digits, r.Median, digits, r.Low, digits, r.High)
}

func summarise(w Workload, samples [][]Sample) Result {
	result := Result{Workload: w.Name}
	for i, v := range w.Variants {
		ratio := func(figure func(Sample) float64) Ratio {
			var ratios []float64
			for round, s := range samples[i] {
				if base := figure(samples[0][round]); base > 0 {
					ratios = append(ratios, figure(s)/base)
				}
			}
			if len(ratios) == 0 {
				return Ratio{}
			}
			slices.Sort(ratios)
			n := len(ratios)
			return Ratio{(ratios[(n-1)/2] + ratios[n/2]) / 2, ratios[0], ratios[n-1]}
		}
		result.Rows = append(result.Rows, Row{
			Variant:   v.Name,
			Time:      ratio(func(s Sample) float64 { return float64(s.Time) }),
			P99:       ratio(func(s Sample) float64 { return float64(s.P99) }),
			HeapBytes: ratio(func(s Sample) float64 { return s.HeapBytes }),
			PeakRSS:   ratio(func(s Sample) float64 { return float64(s.PeakRSS) }),
			Samples:   samples[i],
		})
	}
	return result
}

// String is a table: the figures of the baseline's median round, then each
// other variant's ratios.
func (r Result) String() string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 24, 0, 2, ' ', 0)
	lines := []string{"\ttime\tp99\theap bytes\tpeak RSS"}
	for i, row := range r.Rows {
		if i > 0 || len(row.Samples) == 0 {
			lines = append(lines, fmt.Sprintf("  %s\t%v\t%v\t%v\t%v", row.Variant, row.Time, row.P99, row.HeapBytes, row.PeakRSS))
			continue
		}
		s := slices.SortedFunc(slices.Values(row.Samples), func(a, b Sample) int { return cmp.Compare(a.Time, b.Time) })[len(row.Samples)/2]
		lines = append(lines, fmt.Sprintf("  %s\t%v\t%v\t%s\t%s", row.Variant, units.Brief(s.Time), units.Brief(s.P99), units.Bytes(int64(s.HeapBytes)), units.Bytes(s.PeakRSS)))
	}
	_, _ = fmt.Fprintln(w, strings.Join(lines, "\n")) // a Builder cannot fail
	_ = w.Flush()
	return r.Workload + "\n" + b.String()
}
