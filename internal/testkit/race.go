//go:build race

package testkit

// Race is whether the race detector is on, which changes allocation counts and RSS.
const Race = true
