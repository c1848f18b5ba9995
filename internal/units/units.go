// Package units writes byte counts and times for people.
package units

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Bytes writes n in binary units with at most one decimal: "512 B", "1.5 MiB".
func Bytes(n int64) string {
	v, unit := float64(n), "B"
	for _, next := range [...]string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"} {
		if math.Abs(v) < 1024 {
			break
		}
		v, unit = v/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(v, 'f', 1, 64), ".0") + " " + unit
}

// Brief rounds d to three digits.
func Brief(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
