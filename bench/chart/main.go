// Command chart draws the output of "bench -json" as an SVG:
//
//	go run ./bench -json | go run ./bench/chart > docs/performance.svg
//	go run ./bench -json -run budget: | go run ./bench/chart -budget > docs/budget.svg
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"image/color"
	"io"
	"log"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/tensortidy/tensortidy/bench/harness"
)

func main() {
	log.SetFlags(0)
	budget := flag.Bool("budget", false, "draw time against budget, and not the comparison with stock")
	flag.Parse()
	chart := overStock
	if *budget {
		chart = timeByBudget
	}
	if err := write(chart, os.Stdin, os.Stdout); err != nil {
		log.Fatal("chart: ", err)
	}
}

func write(chart func([]harness.Result) (*plot.Plot, error), in io.Reader, out io.Writer) error {
	var input struct{ Results []harness.Result }
	if err := json.NewDecoder(in).Decode(&input); err != nil {
		return fmt.Errorf("want the output of bench -json: %w", err)
	}
	p, err := chart(input.Results)
	if err != nil {
		return err
	}
	svg, err := p.WriterTo(620, 300, "svg")
	if err == nil {
		_, err = svg.WriteTo(out)
	}
	return err
}

var colours = []color.RGBA{{0, 114, 178, 255}, {230, 159, 0, 255}, {0, 158, 115, 255}}

func grid() *plotter.Grid {
	g := plotter.NewGrid()
	g.Horizontal.Color, g.Vertical.Color = color.Gray{Y: 220}, color.Gray{Y: 220}
	return g
}

func overStock(results []harness.Result) (*plot.Plot, error) {
	var names []string
	var times, peaks plotter.Values
	for _, r := range slices.Backward(results) {
		if len(r.Rows) > 1 && r.Rows[1].Variant == "tensortidy" {
			names = append(names, "\u00a0\u00a0"+r.Workload) // a margin, for fonts wider than the one measured
			times, peaks = append(times, r.Rows[1].Time.Median), append(peaks, r.Rows[1].PeakRSS.Median)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("the input compares nothing with stock Gorgonia")
	}

	p := plot.New()
	p.Title.Text = "tensortidy as a fraction of stock Gorgonia (lower is better)"
	p.Title.Padding = 8
	p.NominalY(names...)
	p.Legend.Top = true
	upright := grid()
	upright.Horizontal.Color = nil
	p.Add(upright)
	const thickness = 10
	for i, values := range []plotter.Values{times, peaks} {
		bars, err := plotter.NewBarChart(values, thickness)
		if err != nil {
			return nil, err
		}
		bars.Horizontal, bars.LineStyle.Width, bars.Offset = true, 0, thickness*(0.5-vg.Length(i))
		bars.Color = colours[i]
		p.Add(bars)
		p.Legend.Add([]string{"time", "peak RSS"}[i], bars)
	}
	p.X.Max = max(p.X.Max, 1) + 0.15
	p.X.Tick.Marker = plot.ConstantTicks{{Value: 0, Label: "0"}, {Value: 0.25, Label: "0.25"}, {Value: 0.5, Label: "0.5"}, {Value: 0.75, Label: "0.75"}, {Value: 1, Label: "stock"}}
	return p, nil
}
