// Package reader joins the feed core to PostgreSQL. It owns the connections and the
// timers, and decides nothing: internal/feed says what to read and what it means.
//
// One goroutine runs the steps of all feeds on one reserved connection (driver.go), and
// publishes their views (views.go). Idle feeds share their statements (glances.go,
// sweep.go), and one that is locked or slow stands back (locked.go, aside.go). Any
// goroutine may move a cursor towards the latest view, from memory or with a pooled
// connection (batches.go).
package reader

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	reconnectSoonest = 50 * time.Millisecond
	reconnectLatest  = 500 * time.Millisecond
)

// Options configure a Reader. All but Listed are required.
type Options struct {
	Server store.Server
	// Connections is the most that the reader opens: one reserved, and the rest pooled.
	Connections int
	// Pooled says that applications reach the database through a pooler, so that
	// nothing is known of where their connections lead.
	Pooled  bool
	Poll    time.Duration
	Epochs  feed.Epochs
	Logger  *slog.Logger
	Metrics *Metrics
	// Listed is called with what Feeds returns, when that has changed.
	Listed func([]*Feed)
	// Changed is called on one goroutine, after what Feeds, Expected, Backend or a feed's Target
	// returns has changed, and before such a feed is served.
	Changed func()
}

// Reader follows the feeds of one database.
type Reader struct {
	opts Options
	list feedList
	// pool serves the subscribers that are behind.
	pool *pool
	// memory is what is buffered for them.
	memory memory

	// signal has a value if the driver may have work sooner than it thought.
	signal chan struct{}
	// stirred is the feeds that someone has called for since the driver last looked.
	stirred     mailbox[*Feed]
	discoveries discoveries
	// wrote says that a commit has yet to get its glance.
	wrote atomic.Bool
	// hot is the feed that every commit wakes, or nil. hotIsAll says that there is no other.
	hot      atomic.Pointer[Feed]
	hotIsAll atomic.Bool

	// connection describes the reserved one, and answeredAt is when the database last answered on it.
	connection atomic.Pointer[connection]
	answeredAt atomic.Pointer[time.Time]
	// roundTrip is the time.Duration in which it answers nothing; 0 until that is measured.
	roundTrip atomic.Int64

	// Only the driver uses these. driven is *adopted, the list as it last saw it.
	adopted         *[]*Feed
	adoptedSettings *[]config.Feed
	driven          []*Feed
	// targetsChanged says that Changed is owed a call.
	targetsChanged bool
	// queryTimeout bounds each query on the reserved connection.
	queryTimeout time.Duration
}

type connection struct {
	feed.Condition
	// backend is the latest that was identified.
	backend store.Backend
}

// New returns a reader whose feeds serve once Start is called.
func New(ctx context.Context, opts Options, feeds ...config.Feed) *Reader {
	if opts.Listed == nil {
		opts.Listed = func([]*Feed) {}
	}
	r := &Reader{opts: opts, pool: newPool(ctx, opts.Server, opts.Connections-1), signal: make(chan struct{}, 1), queryTimeout: usualQueryTimeout}
	r.connection.Store(&connection{Condition: feed.Starting})
	r.answeredAt.Store(&time.Time{})
	r.list.current.Store(new([]*Feed))
	r.registerBudgets(opts.Metrics.registerer)
	r.Set(feeds)
	return r
}

// Start follows the feeds until stop is called, which returns once they have ended.
func (r *Reader) Start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() { r.run(ctx) })
	return func() {
		cancel()
		done.Wait()
		r.pool.close()
	}
}

// Backend returns the latest one that was behind the reserved connection, and an
// error unless the database answers on it.
func (r *Reader) Backend() (store.Backend, error) {
	c := *r.connection.Load()
	if c.Condition == feed.Live && r.silent() {
		c.Condition = silent
	}
	if c.Condition != feed.Live {
		return c.backend, api.Errorf(api.CodeUnavailable, "the sidecar has no connection to its database: %s. Keep the cursor and retry", c.Reason)
	}
	return c.backend, nil
}

func (r *Reader) silent() bool { return time.Since(*r.answeredAt.Load()) > silenceLimit }

// run reconnects whenever it must.
func (r *Reader) run(ctx context.Context) {
	defer r.disconnected(stopped)
	for pause := (backoff.Backoff{First: reconnectSoonest, Longest: reconnectLatest}); ; {
		began := time.Now()
		err := r.connectAndDrive(ctx)
		if ctx.Err() != nil {
			return
		}
		r.disconnected(failureOf(err).Condition)
		if time.Since(began) > reconnectLatest {
			pause.Reset()
		}
		if store.IsLoginRefused(err) {
			backoff.Sleep(ctx, store.RefusedLoginRest)
		}
		if !pause.Wait(ctx) {
			return
		}
	}
}

func (r *Reader) disconnected(why feed.Condition) {
	old := r.connection.Load()
	r.connection.Store(&connection{Condition: why, backend: old.backend})
	if why != old.Condition && why != stopped {
		r.opts.Logger.Warn("feed is not served", "feed", "all", "state", why.State, "reason", why.Reason)
	}
	r.adopt()
	for _, f := range r.driven {
		f.disconnect(why)
	}
	r.targetsChanged = r.targetsChanged || why != old.Condition
	r.announceTargets()
}

// announceTargets makes one call for any number of changes, since each costs as much as there are feeds.
func (r *Reader) announceTargets() {
	if r.targetsChanged {
		r.targetsChanged = false
		r.opts.Changed()
	}
}

func (r *Reader) notify() {
	select {
	case r.signal <- struct{}{}:
	default:
	}
}
