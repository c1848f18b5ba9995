package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg/draw"

	"github.com/tensortidy/tensortidy/bench/harness"
)

// timeByBudget has a line for each workload that is measured at several budgets.
func timeByBudget(results []harness.Result) (*plot.Plot, error) {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = "budget, in percent of the peak with none", "time over that with none"
	p.Legend.Top = true
	p.Add(grid())
	lines := 0
	for _, r := range results {
		points := plotter.XYs{{X: 100, Y: 1}}
		for _, row := range r.Rows {
			var percent float64
			if _, err := fmt.Sscanf(row.Variant, "%f%% of the peak", &percent); err == nil {
				points = append(points, plotter.XY{X: percent, Y: row.Time.Median})
			}
		}
		if len(points) == 1 {
			continue
		}
		slices.SortFunc(points, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
		line, dots, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, dots.Color, dots.Shape = colours[lines%len(colours)], colours[lines%len(colours)], draw.CircleGlyph{}
		p.Add(line, dots)
		p.Legend.Add(strings.TrimPrefix(r.Workload, "budget: "), line)
		lines++
	}
	if lines == 0 {
		return nil, errors.New("the input has nothing that is measured at a budget")
	}
	p.X.Min = 0
	return p, nil
}
