package sink

import "github.com/prometheus/client_golang/prometheus"

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"feed", "sink"}, nil)
}

var (
	runningDesc = describe("gapless_sink_running", "1 while this sidecar holds the sink.")
	eventsDesc  = describe("gapless_sink_events_total", "Events that this sidecar has delivered.")
	errorsDesc  = describe("gapless_sink_errors_total", "Times that this sidecar failed to hold the sink, or to deliver.")
	loadsDesc   = describe("gapless_sink_loads_total", "Times that this sidecar has loaded or swept Redis from the start.")
)

// Describe implements prometheus.Collector.
func (s *Sinks) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{runningDesc, eventsDesc, errorsDesc, loadsDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (s *Sinks) Collect(metrics chan<- prometheus.Metric) {
	for _, r := range s.list() {
		metrics <- prometheus.MustNewConstMetric(runningDesc, prometheus.GaugeValue, float64(r.holding.Load()), r.Feed, r.Name)
		for desc, count := range map[*prometheus.Desc]int64{eventsDesc: r.events.Load(), errorsDesc: r.errors.Load(), loadsDesc: r.loads.Load()} {
			metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), r.Feed, r.Name)
		}
	}
}
