package prom_test

import (
	"expvar"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/inspect"
	"github.com/tensortidy/tensortidy/tidy/inspect/prom"
)

// This is here because package inspect's own tests must not import expvar.
var _ expvar.Var = inspect.Var{}

func TestTheCollectorLintsAndCounts(t *testing.T) {
	problems, err := testutil.CollectAndLint(prom.NewCollector())
	require.NoError(t, err)
	require.Empty(t, problems)
	require.NoError(t, tidy.Do(func(*tidy.Scope) error {
		tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(10))
		return testutil.CollectAndCompare(prom.NewCollector(), strings.NewReader(`
# HELP tensortidy_live_bytes Size of the live tracked buffers.
# TYPE tensortidy_live_bytes gauge
tensortidy_live_bytes 40
# HELP tensortidy_device_allocated_bytes Bytes in live buffers, by device.
# TYPE tensortidy_device_allocated_bytes gauge
tensortidy_device_allocated_bytes{device="host"} 40
`), "tensortidy_live_bytes", "tensortidy_device_allocated_bytes")
	}))
}
