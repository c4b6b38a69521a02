package consumer

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"feed", "consumer"}, labels...), nil)
}

var (
	lagDesc     = describe("gapless_consumer_lag_ids", "Settled ids that the stored cursor of a consumer or a sink lacks.")
	idleDesc    = describe("gapless_consumer_idle_seconds", "How long nobody has held the consumer; 0 while someone does.")
	failingDesc = describe("gapless_consumer_failing", "1 while the consumer reports a problem.")
	holderDesc  = describe("gapless_consumer_holder", "1, for the process that holds the consumer.", "holder")
)

// Describe implements prometheus.Collector.
func (s *Service) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lagDesc, idleDesc, failingDesc, holderDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (s *Service) Collect(metrics chan<- prometheus.Metric) {
	maxAge := time.Second
	if !s.inUse.Load() {
		maxAge = time.Minute // so that not every scrape opens a connection, for a feature that nobody uses
	}
	consumersOf := s.Lister(context.Background(), maxAge)
	for _, f := range s.opts.Feeds() {
		for _, c := range consumersOf(f) {
			gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
				metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{f.Name(), c.Name}, labels...)...)
			}
			gauge(lagDesc, float64(c.LagIDs))
			gauge(idleDesc, float64(c.IdleMS)/1000)
			gauge(failingDesc, float64(min(len(c.Problem), 1)))
			if c.Holder != "" {
				gauge(holderDesc, 1, c.Holder)
			}
		}
	}
}
