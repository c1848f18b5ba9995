// Package gc decides when to run Go's collector, and tells a program how full it
// is and what it can give back.
//
// Package tidy calls [AsNeeded] and checks [Pressure] by itself, so most programs
// need only [Guard] in their training loop, and perhaps [Configure].
//
// Everything here is safe from any goroutine, and the package keeps no
// goroutine of its own. TIDY_GC_LOWER, TIDY_GC_UPPER and TIDY_GC_DELAY set the
// starting values of the bounds and the delay.
package gc
