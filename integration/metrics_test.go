package integration

import (
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// expectMetric waits until a series has this value.
func (w watched) expectMetric(series string, want float64) {
	w.t.Helper()
	for deadline := time.Now().Add(rig.Patience); w.metric(series) != want; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("%s is %v, want %v", series, w.metric(series), want)
		}
	}
}

// expectAge waits until a series shows a growing age, in seconds, of something
// that began after since.
func (w watched) expectAge(series string, since time.Time) {
	w.t.Helper()
	rig.Eventually(w.t, series+" to grow", func() bool { return w.metric(series) >= 0.2 })
	if got, most := w.metric(series), time.Since(since).Seconds(); got > most {
		w.t.Errorf("%s is %v after only %v seconds", series, got, most)
	}
}

func TestMetricsOfConnections(t *testing.T) {
	t.Parallel()
	w := newWatched(t, pgtest.Database(t), "--max-connections", "2")
	w.expectMetric("gapless_proxy_connections", 0)
	first, _ := w.proxied("a"), w.proxied("b")
	w.expectMetric("gapless_proxy_connections", 2)
	w.expectMetric("gapless_proxy_accepted_total", 2)

	if _, err := pgx.Connect(t.Context(), w.db.DSNAt(w.ProxyAddr)); err == nil {
		t.Fatal("a third connection was let in")
	}
	w.expectMetric(`gapless_proxy_refused_total{reason="too_many_connections"}`, 1)
	first.Close(t.Context())
	w.expectMetric("gapless_proxy_connections", 1)
}

func TestMetricsOfGaps(t *testing.T) {
	t.Parallel()
	const (
		open    = `gapless_open_ids{feed="events"}`
		age     = `gapless_oldest_open_age_seconds{feed="events"}`
		witness = `gapless_gaps_closed_total{feed="events",proof="witness"}`
		fence   = `gapless_gaps_closed_total{feed="events",proof="fence"}`
	)
	w := newWatched(t, pgtest.Database(t))
	w.settleFirstEvent()
	w.expectMetric(fence, 0)

	began := time.Now()
	unseen := w.holding(w.db.Connect(t))
	pgtest.Exec(t, unseen, watchedInsert)
	seen := w.holding(w.proxied("api"))
	w.exec(watchedInsert)
	w.expectMetric(open, 3)
	w.expectMetric(`gapless_open_ranges{feed="events"}`, 1)
	w.expectAge(age, began)

	pgtest.Exec(t, seen, "ROLLBACK")
	w.expectMetric(open, 2)
	w.expectMetric(witness, 1)
	w.expectMetric(fence, 0)

	pgtest.Exec(t, unseen, "ROLLBACK")
	w.expectMetric(open, 0)
	w.expectMetric(age, 0)
	w.expectMetric(witness, 1)
	w.expectMetric(fence, 1)
	w.expectMetric(`gapless_events_total{feed="events"}`, 2)
}

func TestMetricsOfDeliveryAndReloads(t *testing.T) {
	t.Parallel()
	const (
		pruned     = `gapless_reloads_total{feed="events",reason="pruned"}`
		generation = `gapless_reloads_total{feed="events",reason="generation"}`
	)
	w := newWatched(t, pgtest.Database(t))
	w.settleFirstEvent()
	began := time.Now() // before the next read, so before any that could find the rows
	start := w.follow(api.CursorNow).cursor
	w.insert(3)
	w.follow(start).expect("2-4")
	caughtUp := w.follow(start)
	caughtUp.expect("2-4")
	w.expectMetric(`gapless_delivered_events_total{feed="events"}`, 6)
	w.expectMetric(`gapless_delivery_lag_seconds_count{feed="events"}`, 2)
	if lag, most := w.metric(`gapless_delivery_lag_seconds_sum{feed="events"}`), 2*time.Since(began).Seconds(); lag <= 0 || lag > most {
		t.Errorf("two batches lagged by %v seconds", lag)
	}

	w.exec("DELETE FROM events WHERE id <= 3")
	w.follow(start).expectReload(api.ReasonPruned)
	w.expectMetric(pruned, 1)
	w.expectMetric(generation, 0)

	w.exec("DROP TABLE events")
	w.expectMetric(`gapless_feed_state{feed="events",state="waiting"}`, 1)
	w.expectMetric(`gapless_feed_state{feed="events",state="live"}`, 0)
	w.exec(watchedTable)
	w.expectMetric(`gapless_feed_state{feed="events",state="live"}`, 1)
	caughtUp.expectReload(api.ReasonGeneration)
	w.expectMetric(generation, 1)
	w.expectMetric(pruned, 1)
}

func TestMetricsOfSubscribersAndWaits(t *testing.T) {
	t.Parallel()
	const (
		lagIDs     = `gapless_subscriber_lag_ids{feed="events"}`
		lagSeconds = `gapless_subscriber_lag_seconds{feed="events"}`
		leased     = `gapless_subscribers{feed="events",state="leased"}`
	)
	w := newWatched(t, pgtest.Database(t), "--wait-timeout", "100ms")
	w.exec(watchedInsert)
	cache := w.join("cache")
	w.expectMetric(leased, 1)
	w.expectMetric(lagIDs, 0)

	began, writer := time.Now(), w.proxied("api")
	pgtest.Exec(t, writer, "SET gapless.wait = 'cache'")
	pgtest.Exec(t, writer, "INSERT INTO events (item) SELECT 'tea' FROM generate_series(1, 3)")
	w.expectMetric(`gapless_waits_total{outcome="timeout"}`, 1)
	w.answer(http.StatusGatewayTimeout, http.MethodPost, watchedFeed+"/wait", `{"for": ["cache"]}`)
	w.expectMetric(`gapless_waits_total{outcome="timeout"}`, 2)
	w.expectMetric(lagIDs, 3)
	w.expectAge(lagSeconds, began)

	cache.expect("2-4")
	cache.next() // acknowledges them
	w.expectMetric(lagIDs, 0)
	w.expectMetric(lagSeconds, 0)
	w.answer(http.StatusOK, http.MethodPost, watchedFeed+"/wait", `{"for": "all", "timeout": "50s"}`)
	w.answer(http.StatusConflict, http.MethodPost, watchedFeed+"/wait", `{"for": ["nobody"], "timeout": "50s"}`)
	w.expectMetric(`gapless_waits_total{outcome="confirmed"}`, 1)
	w.expectMetric(`gapless_waits_total{outcome="cannot_complete"}`, 1)
	w.expectMetric("gapless_wait_duration_seconds_count", 4)
	if took := w.metric("gapless_wait_duration_seconds_sum"); took < 0.2 {
		t.Errorf("waits took %v seconds, with two timeouts of 100ms", took)
	}

	w.answer(http.StatusNoContent, http.MethodDelete, watchedFeed+"/subscribers/cache", "")
	w.expectMetric(leased, 0)
}
