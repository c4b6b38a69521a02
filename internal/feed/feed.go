// Package feed serves one event table. A goroutine owns the tracker and reads the
// tail on a reserved connection, once for all subscribers, and publishes
// immutable views. A subscriber is moved towards the latest view: from memory if
// it is close, and otherwise from the table, where its cursor is checked.
package feed

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/tracker"
)

// maxOpenRanges is where a feed pauses rather than let cursors grow further.
const maxOpenRanges = 20_000

// Options configure a Feed. All are required.
type Options struct {
	config.Feed
	DSN string
	// Pooled says that applications reach the database through a pooler, so that
	// nothing is known of where their connections lead.
	Pooled  bool
	Poll    time.Duration
	Logger  *slog.Logger
	Metrics *Metrics
	// Changed is called when the feed's state, or what Target returns, has changed.
	Changed func()
}

// Feed is one event table. Its methods are safe for concurrent use.
type Feed struct {
	opts    Options
	log     *slog.Logger
	metrics feedMetrics
	// pool serves the subscribers that are behind.
	pool      *pgxpool.Pool
	snapshots chan struct{}

	view   atomic.Pointer[view]
	target atomic.Pointer[Target]
	// contact is when the database last answered on the reserved connection.
	contact atomic.Pointer[time.Time]
	events  atomic.Int64
	// patience is the timeout of the reserved connection. Only the feed's goroutine uses it.
	patience time.Duration

	// Requests to the feed's goroutine, which signal rouses.
	signal       chan struct{}
	wakes        atomic.Int64
	tickets      atomic.Uint64
	observations observationQueue
	inquiries    chan chan<- []tracker.Transaction
}

// Target is what the proxy should watch for a feed.
type Target struct {
	Backend store.Backend
	// Table is nil until it has been found.
	Table *store.Table
}

// New returns a feed that serves once Start is called.
func New(ctx context.Context, opts Options) (*Feed, error) {
	pool, err := store.NewReaderPool(ctx, opts.DSN)
	if err != nil {
		return nil, err
	}
	f := &Feed{
		opts: opts, log: opts.Logger.With("feed", opts.Name), pool: pool, patience: queryTimeout,
		snapshots: make(chan struct{}, MaxSnapshots),
		signal:    make(chan struct{}, 1),
		inquiries: make(chan chan<- []tracker.Transaction),
	}
	f.view.Store(&view{condition: starting, superseded: make(chan struct{}), changed: make(chan struct{})})
	f.target.Store(&Target{})
	f.contact.Store(&time.Time{})
	return f, nil
}

// Name returns the feed's name in URLs.
func (f *Feed) Name() string { return f.opts.Name }

// Target returns what is known of the feed's table and database.
func (f *Feed) Target() Target { return *f.target.Load() }

// Key returns a name for the table that every sidecar agrees on, or "" until the
// table has been found.
func (f *Feed) Key() string {
	if t := f.Target().Table; t != nil {
		return t.Name
	}
	return ""
}

// OID returns the table's, or 0 until it has been found.
func (f *Feed) OID() uint32 {
	if t := f.Target().Table; t != nil {
		return t.OID
	}
	return 0
}

// Wake has the tail read soon. It never blocks.
func (f *Feed) Wake() {
	if f.wakes.Add(1) == 1 {
		f.rouse()
	}
}

// Observe takes an observation from the proxy. It never blocks.
func (f *Feed) Observe(o tracker.Observation) {
	if crowded := f.observations.add(o); crowded || o.Kind == tracker.Ended {
		f.Wake()
	}
}

func (f *Feed) rouse() {
	select {
	case f.signal <- struct{}{}:
	default:
	}
}

// Ready returns nil if the feed is live and its database answered recently.
func (f *Feed) Ready() error {
	if c := f.condition(f.view.Load()); c.state != api.StateLive {
		return f.unavailable(c)
	}
	return nil
}

// Recheck is Ready, but a feed that is not live looks again first, as it does for a
// read. One that has lost its database is refused at once.
func (f *Feed) Recheck(ctx context.Context) error {
	if state := f.condition(f.view.Load()).state; state != api.StateLive && state != api.StateUnavailable {
		if v, err := f.refresh(ctx, false); err == nil && v.state == api.StateLive {
			return nil
		}
	}
	return f.Ready()
}

// condition is the view's, unless the database has since fallen silent.
func (f *Feed) condition(v *view) condition {
	if v.state == api.StateLive && time.Since(*f.contact.Load()) > silenceLimit {
		return silent
	}
	return v.condition
}

func (f *Feed) unavailable(c condition) *api.Error {
	return api.Errorf(api.CodeUnavailable, "feed %s is %s: %s. Keep the cursor and retry", f.Name(), c.state, c.reason)
}
