package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// missing returns the error for a name that the weights lack, which lists the nearest that they have. The caller holds mu.
func (w *store) missing(name string) error {
	const most = 3
	names, distances := slices.Collect(maps.Keys(w.entries)), map[string]int{}
	for _, other := range names {
		distances[other] = distance(name, other)
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(distances[a]-distances[b], strings.Compare(a, b)) })
	nearest := ""
	if len(names) > 0 {
		nearest = fmt.Sprintf(" (the nearest are %.200q)", names[:min(most, len(names))])
	}
	return fmt.Errorf("there is no tensor named %q among the %d%s", name, len(names), nearest)
}

// distance counts the edits that turn one name into another. Published files of one model often differ by a prefix, such as "bert.", so that counts as none.
func distance(a, b string) int {
	if strings.HasSuffix(a, "."+b) || strings.HasSuffix(b, "."+a) {
		return 0
	}
	const longest = 100
	a, b = a[max(len(a)-longest, 0):], b[max(len(b)-longest, 0):]
	var edits [longest + 1]int // from the part of a so far to each beginning of b
	for j := range edits {
		edits[j] = j
	}
	for i := range len(a) {
		diagonal := edits[0]
		edits[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, edits[j+1] = edits[j+1], min(diagonal, edits[j]+1, edits[j+1]+1)
		}
	}
	return edits[len(b)]
}
