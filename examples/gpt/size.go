package main

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// formatSize writes n in binary units with at most one decimal: "512 B", "1.5 MiB".
func formatSize(n int64) string {
	v, unit := float64(n), "B"
	for _, next := range [...]string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"} {
		if math.Abs(v) < 1024 {
			break
		}
		v, unit = v/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(v, 'f', 1, 64), ".0") + " " + unit
}

// parseSize reads a size such as 512MiB, 5 GB or 5e9, in any letter case.
// It refuses a comma or a space within the number, since "1,5GB" could
// mean two things.
func parseSize(text string) (int64, error) {
	m := regexp.MustCompile(`^\+?((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(?:([kmgtp])(i?))?b?$`).FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return 0, errors.New("want a size such as 512MiB, 5GB or 5e9")
	}
	n, err := strconv.ParseFloat(m[1], 64)
	if m[2] != "" {
		base := 1000.0
		if m[3] != "" {
			base = 1024
		}
		n *= math.Pow(base, float64(strings.Index("kmgtp", m[2])+1))
	}
	if err != nil || n >= math.MaxInt64 {
		return 0, errors.New("the size is too large")
	}
	if n < 1 {
		return 0, errors.New("0 bytes is not positive")
	}
	return int64(math.Round(n)), nil
}
