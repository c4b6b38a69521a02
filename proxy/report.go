package proxy

import (
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gapless-feed/gapless/proxy/internal/observe"
)

type metrics struct {
	open             prometheus.Gauge
	accepted, faults prometheus.Counter
	refused, limits  *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	m := metrics{
		open: factory.NewGauge(prometheus.GaugeOpts{
			Name: "gapless_proxy_connections", Help: "Clients' connections that are open."}),
		accepted: factory.NewCounter(prometheus.CounterOpts{
			Name: "gapless_proxy_accepted_total", Help: "Connections accepted, cancel requests included."}),
		faults: factory.NewCounter(prometheus.CounterOpts{
			Name: "gapless_proxy_faults_total", Help: "Connections ended by a fault in the proxy."}),
		refused: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gapless_proxy_refused_total", Help: "Connections that the proxy itself refused."}, []string{"reason"}),
		limits: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gapless_proxy_observing_limits_total", Help: "Times that a connection passed a limit on observing."}, []string{"limit"}),
	}
	// A series that starts at zero shows its first increase.
	for _, why := range reasons {
		m.refused.WithLabelValues(string(why))
	}
	for _, limit := range observe.Limits {
		m.limits.WithLabelValues(string(limit))
	}
	return m
}

func (m metrics) exceeded(limit observe.Limit) { m.limits.WithLabelValues(string(limit)).Inc() }

// repeatAfter is how often one warning may be logged. The metrics count them all.
const repeatAfter = 10 * time.Second

// logger keeps a storm of connections from becoming a storm of lines.
type logger struct {
	*slog.Logger
	openDoor sync.Once

	mu     sync.Mutex
	logged map[string]time.Time
}

func newLogger(base *slog.Logger) *logger {
	if base == nil {
		base = slog.Default()
	}
	return &logger{Logger: base, logged: map[string]time.Time{}}
}

// sometimes logs a warning unless it did lately. message is one of a fixed few.
func (l *logger) sometimes(message string, args ...any) {
	l.mu.Lock()
	due := time.Since(l.logged[message]) >= repeatAfter
	if due {
		l.logged[message] = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.Warn(message, args...)
	}
}
