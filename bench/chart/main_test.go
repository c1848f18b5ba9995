package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDraw(t *testing.T) {
	var svg strings.Builder
	require.NoError(t, write(overStock, strings.NewReader(`{"Results": [{"Workload": "my step", "Rows": [{}, {"Variant": "tensortidy", "Time": {"Median": 0.5}}]}]}`), &svg))
	require.Regexp(t, `(?s)<svg.*my step`, svg.String())
	require.ErrorContains(t, write(overStock, strings.NewReader("{}"), io.Discard), "nothing")
	require.ErrorContains(t, write(overStock, strings.NewReader("a table"), io.Discard), "bench -json")
	require.NoError(t, write(timeByBudget, strings.NewReader(`{"Results": [{"Workload": "budget: mine", "Rows": [{}, {"Variant": "33.3% of the peak", "Time": {"Median": 1.5}}]}]}`), &svg))
	require.Contains(t, svg.String(), ">mine<")
	require.ErrorContains(t, write(timeByBudget, strings.NewReader("{}"), io.Discard), "nothing")
}
