package guard

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlscan"
)

const (
	maxPollers   = 10_000
	maxUnguarded = 200
	// A poller or a statement is listed until it has not been seen for this long.
	pollerLife    = 10 * time.Minute
	unguardedLife = 24 * time.Hour
)

// activity is what has been done to polls, for the status and the metrics.
type activity struct {
	source  Source
	log     *slog.Logger
	metrics metrics

	mu        sync.Mutex
	pollers   tallies[poller]
	unguarded tallies[Unguarded]
}

type poller struct{ feed, application string }

// Unguarded is a statement that follows a feed by id, and cannot be guarded.
type Unguarded struct {
	Feed, Application string
	// Statement has no values in it.
	Statement string
	Problem   sqlscan.Problem
}

type tally struct {
	count, withheld int64
	at              frontier.Moment
}

type tallies[Key comparable] map[Key]*tally

// count adds one. To make room, it drops the stalest of a few.
func (ts tallies[Key]) count(key Key, limit int) *tally {
	t := ts[key]
	if t == nil {
		if len(ts) >= limit {
			var stalest Key
			looked := 0
			for other, seen := range ts {
				if looked++; looked == 1 || seen.at < ts[stalest].at {
					stalest = other
				}
				if looked == 16 {
					break
				}
			}
			delete(ts, stalest)
		}
		t = new(tally)
		ts[key] = t
	}
	t.count, t.at = t.count+1, frontier.Now()
	return t
}

func (ts tallies[Key]) recent(life time.Duration) map[Key]tally {
	copied := make(map[Key]tally, len(ts))
	for key, t := range ts {
		if t.at.Age() > life {
			delete(ts, key)
		} else {
			copied[key] = *t
		}
	}
	return copied
}

func (a *activity) init(source Source, log *slog.Logger, registerer prometheus.Registerer) {
	a.source, a.log, a.pollers, a.unguarded = source, log, tallies[poller]{}, tallies[Unguarded]{}
	a.metrics = newMetrics(registerer, a.Status)
}

// Polled counts a guarded poll.
func (a *activity) Polled(feed, application string) {
	a.metrics.polls.WithLabelValues(feed).Inc()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pollers.count(poller{feed, application}, maxPollers).withheld = 0
}

// Withheld counts rows that were taken out of the reply to an application's latest poll.
func (a *activity) Withheld(feed, application string, rows int64) {
	a.metrics.withheld.WithLabelValues(feed).Add(float64(rows))
	a.mu.Lock()
	defer a.mu.Unlock()
	if t := a.pollers[poller{feed, application}]; t != nil {
		t.withheld += rows
	}
}

// Failed counts a poll that got no frontier.
func (a *activity) Failed() { a.metrics.failed.Inc() }

// Passed counts a statement that was not guarded, and logs it the first time.
func (a *activity) Passed(u Unguarded) {
	a.metrics.unguarded.WithLabelValues(u.Feed, string(u.Problem)).Inc()
	a.mu.Lock()
	hasRoom := len(a.unguarded) < maxUnguarded
	isNew := a.unguarded.count(u, maxUnguarded).count == 1
	a.mu.Unlock()
	if isNew && hasRoom {
		a.log.Warn("a statement cannot be guarded, and can miss events; the status page shows it",
			"feed", u.Feed, "application", u.Application, "reason", u.Problem.Explain())
	}
}

// Status describes the feeds that are shown, or is nil if there is nothing to say of them.
func (a *activity) Status(shown func(feed string) bool) *api.GuardStatus {
	a.mu.Lock()
	pollers, unguarded := a.pollers.recent(pollerLife), a.unguarded.recent(unguardedLife)
	a.mu.Unlock()
	status := &api.GuardStatus{Pollers: []api.PollerStatus{}, Unguarded: []api.UnguardedStatus{}}
	for p, t := range pollers {
		if shown(p.feed) {
			status.Pollers = append(status.Pollers, api.PollerStatus{
				Feed: p.feed, Application: p.application, Polls: t.count, LastPollMS: t.at.Age().Milliseconds(),
				Withheld: t.withheld, HeldBack: a.heldBack(p.feed),
			})
		}
	}
	for u, t := range unguarded {
		if shown(u.Feed) {
			status.Unguarded = append(status.Unguarded, api.UnguardedStatus{
				Feed: u.Feed, Application: u.Application, Statement: u.Statement, Reason: string(u.Problem), Advice: u.Problem.Explain(),
				Count: t.count, LastMS: t.at.Age().Milliseconds(),
			})
		}
	}
	if len(status.Pollers)+len(status.Unguarded) == 0 {
		return nil
	}
	slices.SortFunc(status.Pollers, func(a, b api.PollerStatus) int {
		return cmp.Or(strings.Compare(a.Feed, b.Feed), strings.Compare(a.Application, b.Application))
	})
	slices.SortFunc(status.Unguarded, func(a, b api.UnguardedStatus) int {
		return cmp.Or(strings.Compare(a.Feed, b.Feed), strings.Compare(a.Statement, b.Statement), strings.Compare(a.Application, b.Application))
	})
	return status
}

// heldBack is as of the feed's latest reading. On a follower that is from its latest poll.
func (a *activity) heldBack(feed string) *api.HeldBack {
	r, ok := a.source.Latest(feed)
	if !ok || r.Through() >= r.Last {
		return nil
	}
	return &api.HeldBack{
		At: r.Through() + 1, IDs: r.Last - r.Through(), By: append([]api.Blocker{}, r.By...),
		ForMS: max(time.Duration(r.ReadAt-r.OpenSince).Milliseconds(), 0),
	}
}
