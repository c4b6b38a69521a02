package reader

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/sqlname"
	"github.com/gapless-feed/gapless/internal/store"
)

// The tables that match are listed after listRest times the length of the last listing,
// and at least listEvery. A request for a table that is not known yet waits for askedRest.
const (
	listEvery    = time.Second
	listRest     = 200
	askedRest    = 10
	askedSoonest = 25 * time.Millisecond
)

// discovery is when the driver next lists the tables that match.
type discovery struct{ at, askedAt time.Time }

// discoveries lets any goroutine wait for a listing that begins after its call.
type discoveries struct{ next atomic.Pointer[chan struct{}] }

func (d *discoveries) request() <-chan struct{} {
	for {
		if next := d.next.Load(); next != nil {
			return *next
		}
		d.next.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

// discover keeps the patterns' feeds in step with the catalog. It returns when it is next due.
func (d *driver) discover(ctx context.Context) time.Time {
	due := d.discovery.at
	if d.discoveries.next.Load() != nil {
		due = d.discovery.askedAt
	}
	now := time.Now()
	if now.Before(due) {
		return due
	}
	if asked := d.discoveries.next.Swap(nil); asked != nil {
		defer close(*asked)
	}
	configured := d.list.configured.Load()
	if !slices.ContainsFunc(*configured, config.Feed.IsPattern) {
		d.discovery = discovery{at: whenever()}
		return d.discovery.at
	}
	var matched matches
	took, err := d.askForAll(ctx, readCatalog, func(ctx context.Context) (err error) {
		matched, err = listMatches(ctx, d.conn, *configured)
		return err
	})
	now = time.Now()
	d.discovery = discovery{at: now.Add(max(listEvery, listRest*took)), askedAt: now.Add(max(askedSoonest, askedRest*took))}
	if err == nil {
		d.setMatched(configured, matched)
	} else if !d.conn.IsClosed() && !store.IsLockTimeout(err) {
		d.opts.Logger.Warn("the feeds' patterns pick up no new table", "error", err)
	}
	return now
}

func (r *Reader) setMatched(configured *[]config.Feed, matched matches) {
	r.list.mu.Lock()
	defer r.list.mu.Unlock()
	// If the settings have changed, Set has asked for another listing.
	if r.list.configured.Load() != configured || maps.EqualFunc(r.list.matched, matched, slices.Equal) {
		return
	}
	for pattern, feeds := range matched {
		if before, listed := r.list.matched[pattern]; len(feeds) == 0 && (!listed || len(before) > 0) {
			r.opts.Logger.Warn("the pattern matches no table; one that is made later is picked up, so if it should match now, check the database and its spelling: capitals need double quotes", "pattern", pattern)
		}
	}
	r.list.matched, r.targetsChanged = matched, true
	r.rebuild()
}

// Missing is for a name that no feed has. It returns nil if one now does, since its
// table has just been made.
func (r *Reader) Missing(ctx context.Context, name string) error {
	covered := slices.ContainsFunc(*r.list.configured.Load(), func(f config.Feed) bool { return f.IsPattern() && covers(f.Table, name) })
	if !covered || !sqlname.IsQualified(name) {
		return api.Errorf(api.CodeUnknownFeed, "there is no feed %.100q", name)
	}
	if err := r.relist(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(r.Feeds(), func(f *Feed) bool { return f.Name() == name }) {
		return nil
	}
	// As for a table that is named outright, a subscriber may come before the migration.
	return unavailable(name, feed.Condition{State: api.StateWaiting, Reason: "a pattern covers it, but no table has that name yet"})
}

// relist returns once the patterns' tables have been listed anew.
func (r *Reader) relist(ctx context.Context) error {
	if _, err := r.Backend(); err != nil {
		return err
	}
	listed := r.discoveries.request()
	r.notify()
	select {
	case <-listed:
		return nil
	case <-time.After(silenceLimit):
		return api.Errorf(api.CodeUnavailable, "%s. Keep the cursor and retry", silent.Reason)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// unlisted returns a pattern whose tables have never been listed, or "".
func (r *Reader) unlisted() string {
	r.list.mu.Lock()
	defer r.list.mu.Unlock()
	for _, cfg := range *r.list.configured.Load() {
		if _, listed := r.list.matched[cfg.Table]; cfg.IsPattern() && !listed {
			return cfg.Table
		}
	}
	return ""
}

// Ready returns nil unless a pattern's tables are unknown, or too many. Each feed has its own Ready.
func (r *Reader) Ready() error {
	if _, err := r.Backend(); err != nil && slices.ContainsFunc(*r.list.configured.Load(), config.Feed.IsPattern) {
		return err
	}
	if pattern := r.unlisted(); pattern != "" {
		return errors.New("the tables that match " + pattern + " have not been listed yet")
	}
	r.list.mu.Lock()
	defer r.list.mu.Unlock()
	if r.list.overLimit > 0 {
		return api.Errorf(api.CodeUnavailable, "%d feeds are not served, since a sidecar serves at most %d; divide them among sidecars", r.list.overLimit, MaxFeeds)
	}
	return nil
}
