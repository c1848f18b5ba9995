package backend

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// counter is a back end that counts what it compiles. Its executables have only a plan, with the job's values.
type counter struct {
	target   ir.Capabilities
	compiles int
	err      error
}

type planOnly struct {
	Executable
	plan *plan.Plan
}

func (e planOnly) Plan() *plan.Plan { return e.plan }

func (c *counter) Capabilities() ir.Capabilities { return c.target }

func (c *counter) Compile(job Job) (Executable, error) {
	c.compiles++
	return planOnly{plan: &plan.Plan{Values: job.Values}}, c.err
}

// jobOf returns a job of the given size, which differs for each number.
func jobOf(number, size int) Job {
	return Job{Program: &ir.Program{Values: make([]ir.Value, size)}, Budget: int64(number)}
}

// hits requests a job, drops the executable, and reports whether the cache had that.
func hits(t *testing.T, c *Cache, job Job) bool {
	b := c.Backend.(*counter)
	before := b.compiles
	_, err := c.Compile(job)
	require.NoError(t, err)
	return b.compiles == before
}

func TestEqualJobsShareAnExecutableWhileAnybodyHoldsIt(t *testing.T) {
	b := new(counter)
	c := &Cache{Backend: b}
	first, err := c.Compile(jobOf(1, 5))
	require.NoError(t, err)
	runtime.GC()
	second, err := c.Compile(jobOf(1, 5))
	require.NoError(t, err)
	require.Same(t, first, second)

	require.False(t, hits(t, c, jobOf(2, 5)))
	b.target.StockBits = true
	require.False(t, hits(t, c, jobOf(1, 5)), "the back end's capabilities have changed")
}

func TestAnExecutableIsKeptAliveOnlyFromItsSecondRequestUntilClear(t *testing.T) {
	c := &Cache{Backend: new(counter)}
	for _, want := range []bool{false, false, true, true} {
		require.Equal(t, want, hits(t, c, jobOf(1, 5)))
		runtime.GC()
	}
	c.Clear()
	require.False(t, hits(t, c, jobOf(1, 5)))
}

func TestErrorsAndJobsThatRunOnceAreNotCached(t *testing.T) {
	b := &counter{err: errors.ErrUnsupported}
	c, once := &Cache{Backend: b}, jobOf(2, 5)
	_, err := c.Compile(jobOf(1, 5))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	b.err, once.Once = nil, true
	require.False(t, hits(t, c, once))
	require.Empty(t, c.entries)
}

func TestTheCacheKeepsTheMostRecentJobsThatFitItsBounds(t *testing.T) {
	for name, tc := range map[string]struct{ size, fit int }{"count": {1, mostEntries}, "size": {mostSize / 3, 3}} {
		c := &Cache{Backend: new(counter)}
		for i := range 2 * (tc.fit + 1) {
			hits(t, c, jobOf(i/2, tc.size))
		}
		runtime.GC()
		for i := tc.fit; i >= 0; i-- {
			require.Equal(t, i > 0, hits(t, c, jobOf(i, tc.size)), "%s: job %d", name, i)
		}
		require.LessOrEqual(t, len(c.entries), mostEntries)
	}
}

func TestAnExecutableThatIsOverTheBoundIsNotKeptAndEvictsNothing(t *testing.T) {
	c := &Cache{Backend: new(counter)}
	small, large := jobOf(1, 5), jobOf(2, mostSize+1)
	for _, job := range []Job{small, small, large, large} {
		hits(t, c, job)
	}
	runtime.GC()
	require.True(t, hits(t, c, small))
	require.False(t, hits(t, c, large))
}
