package guard

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gapless-feed/gapless/internal/api"
)

type metrics struct {
	polls, withheld, unguarded *prometheus.CounterVec
	failed                     prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, status heldBackGauges) metrics {
	with := promauto.With(registerer)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	registerer.MustRegister(&status)
	return metrics{
		polls:     counter("gapless_guard_polls_total", "Polls that were guarded.", "feed"),
		withheld:  counter("gapless_guard_withheld_rows_total", "Rows taken out of the replies to guarded polls.", "feed"),
		unguarded: counter("gapless_guard_unguarded_total", "Statements that follow a feed by id and could not be guarded, by reason.", "feed", "reason"),
		failed: with.NewCounter(prometheus.CounterOpts{
			Name: "gapless_guard_failed_polls_total", Help: "Guarded polls that got an error or no rows, for want of a frontier."}),
	}
}

var (
	heldBackIDs = prometheus.NewDesc("gapless_guard_held_back_ids",
		"Ids from the lowest open one through the highest committed one, which guarded pollers do not get yet.", []string{"feed"}, nil)
	heldBackSeconds = prometheus.NewDesc("gapless_guard_held_back_seconds",
		"How long the id that guarded pollers wait at has been open.", []string{"feed"}, nil)
	heldBackBy = prometheus.NewDesc("gapless_guard_held_back_by",
		"Transactions that may hold the id that guarded pollers wait at, by their application_name.", []string{"feed", "application"}, nil)
)

// heldBackGauges has series for the feeds that have guarded pollers.
type heldBackGauges func(shown func(feed string) bool) *api.GuardStatus

func (*heldBackGauges) Describe(out chan<- *prometheus.Desc) {
	out <- heldBackIDs
	out <- heldBackSeconds
	out <- heldBackBy
}

func (g *heldBackGauges) Collect(out chan<- prometheus.Metric) {
	status := (*g)(func(string) bool { return true })
	if status == nil {
		return
	}
	for i, p := range status.Pollers {
		if i > 0 && p.Feed == status.Pollers[i-1].Feed {
			continue
		}
		var held api.HeldBack
		if p.HeldBack != nil {
			held = *p.HeldBack
		}
		out <- prometheus.MustNewConstMetric(heldBackIDs, prometheus.GaugeValue, float64(held.IDs), p.Feed)
		out <- prometheus.MustNewConstMetric(heldBackSeconds, prometheus.GaugeValue, float64(held.ForMS)/1000, p.Feed)
		applications := map[string]float64{}
		for _, blocker := range held.By {
			applications[strings.ToValidUTF8(blocker.Application, "?")]++
		}
		for application, count := range applications {
			out <- prometheus.MustNewConstMetric(heldBackBy, prometheus.GaugeValue, count, p.Feed, application)
		}
	}
}
