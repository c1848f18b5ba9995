package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDraw(t *testing.T) {
	var svg strings.Builder
	require.NoError(t, draw(strings.NewReader(`{"Results": [{"Workload": "my step", "Rows": [{}, {"Variant": "tensortidy", "Time": {"Median": 0.5}}]}]}`), &svg))
	require.Regexp(t, `(?s)<svg.*my step`, svg.String())
	require.ErrorContains(t, draw(strings.NewReader("{}"), io.Discard), "nothing")
	require.ErrorContains(t, draw(strings.NewReader("a table"), io.Discard), "bench -json")
}
