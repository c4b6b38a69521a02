package reader

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
)

// Metrics are the series that all feeds share, each under its own label.
type Metrics struct {
	registerer prometheus.Registerer
	shared     *prometheus.CounterVec

	events, delivered, reads, readsAhead, gapsClosed, reloads, ahead, reused, dropped *prometheus.CounterVec
	state, openIDs, openRanges, oldestOpen                                            *prometheus.GaugeVec
	deliveryLag                                                                       *prometheus.HistogramVec
}

// NewMetrics registers the feeds' metrics.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	with := promauto.With(registerer)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"feed"}, labels...))
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append([]string{"feed"}, labels...))
	}
	m := &Metrics{
		registerer: registerer,
		shared: with.NewCounterVec(prometheus.CounterOpts{
			Name: "gapless_shared_reads_total", Help: "Reads of the database that serve all feeds at once: glance, locks or catalog.",
		}, []string{"kind"}),
		events:     counter("gapless_events_total", "Committed events read from the tail."),
		delivered:  counter("gapless_delivered_events_total", "Events handed to subscribers."),
		reads:      counter("gapless_database_reads_total", "Reads of the database: tail, locks, table (for one subscriber) or startup_scan.", "kind"),
		readsAhead: counter("gapless_reads_ahead_total", "Tail reads sent beside a commit, by outcome: in_time, or too_early and so made again.", "outcome"),
		gapsClosed: counter("gapless_gaps_closed_total", "Ranges of ids proven dead, by proof.", "proof"),
		reloads:    counter("gapless_reloads_total", "Cursors told to reload, by reason.", "reason"),
		ahead:      counter("gapless_cursors_ahead_total", "Cursors refused for being ahead of the database."),
		reused:     counter("gapless_reused_ids_total", "Rows committed at an id proven dead, which breaks the premise."),
		dropped:    counter("gapless_dropped_observations_total", "Observations dropped under load; their ids fall to the fence."),
		state:      gauge("gapless_feed_state", "1 for the state that the feed is in, 0 for the others.", "state"),
		openIDs:    gauge("gapless_open_ids", "Unsettled ids below the highest committed one."),
		openRanges: gauge("gapless_open_ranges", "Ranges of unsettled ids; the feed pauses past 20000."),
		oldestOpen: gauge("gapless_oldest_open_age_seconds", "How long the oldest unsettled id has been known."),
		deliveryLag: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "gapless_delivery_lag_seconds",
			Help:    "From the start of the tail read that found a batch's oldest event until a subscriber is handed it.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 10),
		}, []string{"feed"}),
	}
	for _, kind := range []sharedRead{readGlance, readLocks, readCatalog} {
		m.shared.WithLabelValues(string(kind))
	}
	return m
}

// sharedRead is a kind of statement that serves all feeds.
type sharedRead string

const (
	readGlance  sharedRead = "glance"
	readLocks   sharedRead = "locks"
	readCatalog sharedRead = "catalog"
)

func (m *Metrics) countShared(kind sharedRead) { m.shared.WithLabelValues(string(kind)).Inc() }

// feedMetrics are one feed's series.
type feedMetrics struct {
	all  *Metrics
	name string

	events, delivered, reusedIDs, droppedObservations prometheus.Counter
	tailReads, lockReads, tableReads, startupScans    prometheus.Counter
	readsInTime, readsTooEarly                        prometheus.Counter
	witnessed, fenced                                 prometheus.Counter
	openIDs, openRanges, oldestOpen                   prometheus.Gauge
	deliveryLag                                       prometheus.Observer
	// states are looked up once, so that a feed which has been removed makes no series anew.
	states map[api.State]prometheus.Gauge
}

func (m *Metrics) of(name string) feedMetrics {
	// A series that exists from the start lets an alert see its first increase.
	m.reloads.WithLabelValues(name, string(api.ReasonPruned))
	m.reloads.WithLabelValues(name, string(api.ReasonGeneration))
	m.ahead.WithLabelValues(name)
	states := map[api.State]prometheus.Gauge{}
	for _, state := range []api.State{api.StateLive, api.StateWaiting, api.StatePaused, api.StateRefused, api.StateUnavailable} {
		states[state] = m.state.WithLabelValues(name, string(state))
	}
	return feedMetrics{
		all: m, name: name, states: states,
		events: m.events.WithLabelValues(name), delivered: m.delivered.WithLabelValues(name),
		reusedIDs: m.reused.WithLabelValues(name), droppedObservations: m.dropped.WithLabelValues(name),
		tailReads: m.reads.WithLabelValues(name, "tail"), lockReads: m.reads.WithLabelValues(name, "locks"),
		tableReads: m.reads.WithLabelValues(name, "table"), startupScans: m.reads.WithLabelValues(name, "startup_scan"),
		readsInTime: m.readsAhead.WithLabelValues(name, "in_time"), readsTooEarly: m.readsAhead.WithLabelValues(name, "too_early"),
		witnessed: m.gapsClosed.WithLabelValues(name, "witness"), fenced: m.gapsClosed.WithLabelValues(name, "fence"),
		openIDs: m.openIDs.WithLabelValues(name), openRanges: m.openRanges.WithLabelValues(name),
		oldestOpen: m.oldestOpen.WithLabelValues(name), deliveryLag: m.deliveryLag.WithLabelValues(name),
	}
}

func (m feedMetrics) setState(current api.State) {
	for state, gauge := range m.states {
		value := 0.0
		if state == current {
			value = 1
		}
		gauge.Set(value)
	}
}

func (m feedMetrics) setOpen(t *feed.Tail) {
	m.openIDs.Set(float64(t.Open.Count()))
	m.openRanges.Set(float64(t.OpenRanges()))
	m.oldestOpen.Set(oldestOpen(t).Seconds())
}

func (m feedMetrics) countRefusal(refusal *feed.RefusalError) {
	if refusal.Code == api.CodeCursorAhead {
		m.all.ahead.WithLabelValues(m.name).Inc()
	} else {
		m.all.reloads.WithLabelValues(m.name, string(refusal.Reason)).Inc()
	}
}

// remove drops the series of a feed that is no longer served.
func (m feedMetrics) remove() {
	a := m.all
	for _, vec := range []interface{ DeletePartialMatch(prometheus.Labels) int }{
		a.events, a.delivered, a.reads, a.readsAhead, a.gapsClosed, a.reloads, a.ahead, a.reused, a.dropped,
		a.state, a.openIDs, a.openRanges, a.oldestOpen, a.deliveryLag,
	} {
		vec.DeletePartialMatch(prometheus.Labels{"feed": m.name})
	}
}
