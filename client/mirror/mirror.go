// Package mirror keeps tracked tables in memory, typed and indexed, from a sidecar alone.
// Run gapless track on the tables, describe each with [NewTable], and call [Start].
//
// A [View] shows all of a mirror's tables at one instant: never part of a transaction, nor
// part of a reload. Readers take no lock.
//
// Like [client], it is a supported Go API. Fields may be added to its structs, so name the
// fields in literals.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gapless-feed/gapless/client"
)

// DefaultFeed is the feed that gapless track makes, unless it is given --into.
const DefaultFeed = "gapless.changes"

// Options are the settings of a mirror. The zero value is ready to use.
type Options struct {
	// Feed is [DefaultFeed] if it is empty.
	Feed string
	// Name makes the mirror one that writers can wait for. It then refuses reads whenever
	// its lease has run out, so it never serves what a writer that waited has replaced.
	Name string
	// Scopes, if there are any, limits the mirror to their rows and to tables that have no scope.
	Scopes []string
	// Client holds settings such as [client.WithToken].
	Client []client.Option
}

// Mirror holds tables, and keeps them up to date until it is closed. It is safe for concurrent use.
type Mirror struct {
	subscription *client.Subscription
	// visible is set before the subscription is first fresh.
	visible atomic.Pointer[instant]
	// places finds a table by its definition, and named by what events call it. Neither changes.
	places map[AnyTable]int
	named  map[string]int

	// The rest belongs to the subscription's handler.

	drafts []draft
	// unfit, until Start has returned, ends it.
	unfit context.CancelCauseFunc
}

// instant is one version of each of a mirror's tables, by place.
type instant struct {
	places   map[AnyTable]int
	versions []version
}

// Start loads the tables from the sidecar at url, and then follows their changes in the
// background. url is as in [client.New].
//
// It waits out a sidecar that is down, until ctx ends; after that ctx does not matter. It fails at
// once if the sidecar refuses the feed, a table or the token, and with a [*RowError] if a row does not fit.
func Start(ctx context.Context, url string, options Options, tables ...AnyTable) (*Mirror, error) {
	sidecars, err := client.New(url, options.Client...)
	if err != nil {
		return nil, err
	}
	m := &Mirror{places: map[AnyTable]int{}, named: map[string]int{}}
	names, err := m.hold(tables)
	if err != nil {
		return nil, err
	}
	m.subscription, err = sidecars.Subscribe(cmp.Or(options.Feed, DefaultFeed), client.Handler{LoadSnapshot: m.load, Apply: m.apply},
		client.Options{Name: options.Name, ReloadWhenAhead: true, ReuseRows: true, Filter: &client.Filter{Tables: names, Scopes: options.Scopes}})
	if err != nil {
		return nil, err
	}
	starting, unfit := context.WithCancelCause(ctx)
	defer unfit(nil)
	m.unfit = unfit
	go func() { _ = m.subscription.Run(context.WithoutCancel(ctx)) }() // Sync, View and Status tell why it ended
	if err := m.Sync(starting); err != nil {
		if row, ok := errors.AsType[*RowError](err); ok {
			err = row
		}
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Mirror) hold(tables []AnyTable) (names []string, _ error) {
	if len(tables) == 0 {
		return nil, errors.New("the mirror has no table; make each with NewTable, and pass them to Start")
	}
	for place, table := range tables {
		if table == nil {
			return nil, errNilTable
		}
		d, err := table.newDraft()
		if err != nil {
			return nil, err
		}
		if _, twice := m.named[table.Name()]; twice {
			return nil, fmt.Errorf("table %s is given twice; keep one", table.Name())
		}
		m.places[table], m.named[table.Name()] = place, place
		m.drafts, names = append(m.drafts, d), append(names, table.Name())
	}
	return names, nil
}

// View is all of a mirror's tables at one instant. It never changes, so take a new one for each
// request. Read it through a [Table] or an [Index]. Its rows are shared: do not modify anything
// that they point to. The zero View has no rows.
type View struct{ at *instant }

// View returns the tables as they are now, or [client.ErrStale] if they must not be served:
// during a reload, after Close, and for a named mirror whose lease has run out.
func (m *Mirror) View() (View, error) {
	// In this order, the rows are no older than those that were found fresh.
	err := m.subscription.Fresh()
	if err == nil {
		return View{m.visible.Load()}, nil
	}
	if cause := m.Status().Err; cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return View{}, err
}

// Sync returns once a View shows everything that had committed before the call.
func (m *Mirror) Sync(ctx context.Context) error { return m.subscription.Sync(ctx) }

// SyncTo is like Sync, for everything that a cursor from [client.Client.Now] holds.
func (m *Mirror) SyncTo(ctx context.Context, cursor client.Cursor) error {
	return m.subscription.SyncTo(ctx, cursor)
}

// Status describes the mirror's subscription now.
func (m *Mirror) Status() client.Status { return m.subscription.Status() }

// Close stops the mirror, and gives up its lease so that it delays no writer.
func (m *Mirror) Close() error { return m.subscription.Close() }
