package reader

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/tracker"
)

// Feed is one event table. Its exported methods are safe for concurrent use.
type Feed struct {
	reader  *Reader
	config  config.Feed
	log     *slog.Logger
	metrics feedMetrics
	inbox   feed.Inbox

	// Only the driver uses these. run ends with the machine's present run.
	machine   *feed.Machine
	run       context.Context //nolint:containedctx // reads of the table, made by other goroutines, end with it
	cancelRun context.CancelFunc
	turn
	// retired says that the feed has left the reader's list.
	retired bool

	// stirred says that the feed is among the reader's stirred.
	stirred atomic.Bool
	// parkFailed says that a parked read has failed since the table was last inspected.
	parkFailed atomic.Bool

	// None of these is ever nil.
	view        atomic.Pointer[view]
	target      atomic.Pointer[Target]
	nextListing atomic.Pointer[listing]
	// latestConfig differs from config only in how the table is pruned.
	latestConfig atomic.Pointer[config.Feed]
	// movedAt is when a row was last read or deleted.
	movedAt atomic.Pointer[time.Time]

	// blockers is nil unless an id was open at the latest list of locks.
	blockers atomic.Pointer[blockers]

	// sleepers are woken with the tail from before the news, unless the news is only rows.
	sleepers filter.Sleepers[*feed.Tail]

	// events counts the rows read from the tail.
	events atomic.Int64
}

// Target is what the proxy should watch for a feed.
type Target struct {
	Backend store.Backend
	// Table is from the latest inspection that passed; nil before that.
	Table *store.Table
}

func newFeed(r *Reader, cfg config.Feed) *Feed {
	f := &Feed{reader: r, config: cfg, log: r.opts.Logger.With("feed", cfg.Name)}
	f.inbox.Notify = f.stir
	f.metrics = r.opts.Metrics.of(cfg.Name)
	f.metrics.setState(feed.Starting.State)
	f.movedAt.Store(&time.Time{})
	f.machine = feed.NewMachine(feed.Options{Inbox: &f.inbox, Epochs: r.opts.Epochs, Reporter: reporter{f}, Random: rand.Uint32})
	f.run, f.cancelRun = context.WithCancel(context.Background())
	f.view.Store(&view{View: f.machine.View(), superseded: make(chan struct{}), changed: make(chan struct{})})
	f.target.Store(&Target{})
	f.latestConfig.Store(&cfg)
	f.nextListing.Store(newListing())
	return f
}

// endRun cuts off the reads of the table that rely on the machine's last run.
func (f *Feed) endRun() {
	f.cancelRun()
	f.run, f.cancelRun = context.WithCancel(context.Background())
}

// stir gives the feed a step in the driver's next round. It never blocks.
func (f *Feed) stir() {
	if !f.stirred.Swap(true) {
		f.reader.stirred.add(f)
		f.reader.notify()
	}
}

// disconnect ends the run, and the step if there is one.
func (f *Feed) disconnect(why feed.Condition) {
	f.machine.Disconnected(why)
	f.turn = turn{}
	f.endRun()
	f.publish()
}

// Name returns the feed's name in URLs.
func (f *Feed) Name() string { return f.config.Name }

// Config returns the feed's latest settings.
func (f *Feed) Config() config.Feed { return *f.latestConfig.Load() }

// reconfigure takes up new settings, unless they change how the feed is read.
func (f *Feed) reconfigure(next config.Feed) bool {
	forReading := next
	forReading.Retain, forReading.TimeZone = f.config.Retain, f.config.TimeZone
	same := reflect.DeepEqual(forReading, f.config)
	if same {
		f.latestConfig.Store(&next)
	}
	return same
}

// Keyed reports whether the feed's events have a key.
func (f *Feed) Keyed() bool { return f.config.Key != "" || store.IsChangeTable(f.config.Table) }

// Target returns what is known of the feed's table and database.
func (f *Feed) Target() Target { return *f.target.Load() }

func (f *Feed) setTarget(next Target) {
	old := f.target.Swap(&next)
	was, is := old.Table, next.Table
	if old.Backend.PID != next.Backend.PID || is != nil && (was == nil || was.ID != is.ID || was.HasRules != is.HasRules || !slices.Equal(was.Relations, is.Relations)) {
		f.reader.targetsChanged = true
	}
}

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
func (f *Feed) Wake() { f.inbox.Wake() }

// Observe takes an observation from the proxy. It never blocks.
func (f *Feed) Observe(o tracker.Observation) { f.inbox.Observe(o) }

// Named takes a follower's word that rows may have committed among these ids, and wakes the feed.
func (f *Feed) Named(ids idset.Set) { f.inbox.Named(ids) }

// Deleted takes the proxy's word that a statement deleted from the table.
func (f *Feed) Deleted() {
	f.inbox.Deleted()
	f.moved()
}
