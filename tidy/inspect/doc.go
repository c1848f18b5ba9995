// Package inspect shows where tensor memory went.
//
// [Profile] accounts for one function. [Record] follows the whole process, for a
// pprof profile and an HTML timeline. [Handler] and [Var] serve them. Nothing is
// recorded until one of the first two is called, and nothing is registered with
// net/http or expvar. The Prometheus collector is in package prom, below this one.
package inspect

// other stands for whatever a bounded table has no room to name.
const other = "(other)"
