// Package prom exports tensortidy's counters to Prometheus.
package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tracker"
)

// NewCollector returns a collector of tidy.Memory, and of the allocated and
// reserved bytes of the host and each device. Its metrics begin with tensortidy_.
// The caller registers it.
func NewCollector() prometheus.Collector { return collector{} }

type collector struct{}

func (c collector) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, descs) }

func (collector) Collect(metrics chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType, name, help string, value int64, device ...string) {
		desc := prometheus.NewDesc("tensortidy_"+name, help, []string{"device"}[:len(device)], nil)
		metrics <- prometheus.MustNewConstMetric(desc, kind, float64(value), device...)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	m := tidy.Memory()
	send(gauge, "live_buffers", "Live tracked buffers.", int64(m.Buffers))
	send(gauge, "live_bytes", "Size of the live tracked buffers.", m.Bytes)
	send(gauge, "peak_bytes", "Most live bytes since the peaks were reset.", m.PeakBytes)
	send(gauge, "unscoped_bytes", "Live bytes that no scope owns.", m.UnscopedBytes)
	send(gauge, "cached_bytes", "Bytes idle in pools.", m.CachedBytes)
	send(counter, "buffers_allocated_total", "Buffers allocated.", m.Allocated)
	send(counter, "buffers_reused_total", "Buffers allocated from a pool.", m.Reused)
	send(counter, "buffers_disposed_total", "Buffers disposed.", m.Disposed)
	send(counter, "buffers_collected_total", "Buffers left to the collector and freed by it.", m.Collected)

	usage := map[string]tracker.Usage{"host": tracker.HostUsage()}
	for _, a := range tracker.Devices() {
		// A device can be opened twice, and a label can appear only once.
		u, sum := a.Usage(), usage[a.Name()]
		usage[a.Name()] = tracker.Usage{Allocated: sum.Allocated + u.Allocated, Reserved: sum.Reserved + u.Reserved}
	}
	for name, u := range usage {
		send(gauge, "device_allocated_bytes", "Bytes in live buffers, by device.", u.Allocated, name)
		send(gauge, "device_reserved_bytes", "Bytes taken from the system, by device.", u.Reserved, name)
	}
}
