package feed

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// queryTimeout is when the reserved connection is given up as silent. It doubles
	// until the feed is served again, in case the query was merely slow.
	queryTimeout = 5 * time.Second
	longestQuery = 5 * time.Minute
	// A feed that is not served tries again after retryLatest, or after
	// retrySoonest if someone is asking for it.
	retrySoonest = 25 * time.Millisecond
	retryLatest  = 500 * time.Millisecond
)

// errMoved ends a session whose ids may have come to mean something else. The next
// session vouches for none of its cursors.
var errMoved = errors.New("the table, its sequence or its setup has changed")

// Start follows the table until stop is called, which returns once it has ended.
// It must come before any call but Name.
func (f *Feed) Start(ctx context.Context) (stop func()) {
	f.metrics = f.opts.Metrics.of(f.Name())
	f.metrics.setState(starting.state)
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() { f.run(ctx) })
	return func() {
		cancel()
		done.Wait()
	}
}

// run reconnects whenever it must.
func (f *Feed) run(ctx context.Context) {
	defer f.metrics.remove()
	defer f.pool.Close()
	for ctx.Err() == nil {
		ticket := f.tickets.Load()
		err := f.runConnection(ctx)
		if ctx.Err() == nil {
			f.publish(conditionOf(err), nil, ticket)
			f.pause(ctx)
		}
	}
	f.publish(stopped, nil, f.tickets.Load())
}

// link is the reserved connection. A fence does not outlive it.
type link struct {
	conn    *pgx.Conn
	backend store.Backend
	opened  time.Time
}

// runConnection runs one session after another until the connection fails.
func (f *Feed) runConnection(ctx context.Context) error {
	conn, err := store.ConnectReader(ctx, f.opts.DSN)
	if err != nil {
		return err
	}
	defer closeConn(ctx, conn)
	l := link{conn: conn, opened: time.Now()}
	l.backend, err = ask(ctx, f, func(ctx context.Context) (store.Backend, error) { return store.Identify(ctx, conn) })
	if err != nil {
		return err
	}
	f.pool.Reset() // its connections may lead to the server that was just lost
	for {
		ticket := f.tickets.Load()
		err := f.runSession(ctx, l)
		switch {
		case conn.IsClosed() || ctx.Err() != nil:
			return err
		case errors.Is(err, errMoved):
			f.log.Info("checking every cursor anew", "reason", err)
			f.publish(starting, nil, f.view.Load().ticket)
		default:
			f.publish(conditionOf(err), nil, ticket)
			f.pause(ctx)
		}
	}
}

func closeConn(ctx context.Context, conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}

// ask runs a query on the reserved connection, and notes that the database answered.
func ask[T any](ctx context.Context, f *Feed, query func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, f.patience)
	defer cancel()
	answer, err := query(ctx)
	if err == nil {
		now := time.Now()
		f.contact.Store(&now)
	} else if ctx.Err() != nil {
		f.patience = min(2*f.patience, longestQuery)
	}
	return answer, err
}

// inspect reads the catalog, and tells the proxy what to watch if that has changed.
func (f *Feed) inspect(ctx context.Context, l link) (*store.Table, error) {
	table, err := ask(ctx, f, func(ctx context.Context) (*store.Table, error) {
		return store.Inspect(ctx, l.conn, f.opts.Feed.Source())
	})
	old := f.Target()
	next := Target{Backend: l.backend, Table: old.Table}
	if table != nil {
		next.Table = table
		if old.Table == nil || old.Table.HasRules != table.HasRules || !slices.Equal(old.Table.Warnings, table.Warnings) {
			for _, warning := range table.Warnings {
				f.log.Warn(warning)
			}
		}
	}
	f.target.Store(&next)
	if old.Backend.PID != l.backend.PID || table != nil && (old.Table == nil || !slices.Equal(old.Table.Relations, table.Relations)) {
		f.opts.Changed()
	}
	return table, err
}

func conditionOf(err error) condition {
	if refusal, ok := errors.AsType[*store.RefusalError](err); ok {
		return condition{state: api.StateRefused, reason: refusal.Error()}
	}
	switch {
	case errors.Is(err, store.ErrNoTable):
		return condition{state: api.StateWaiting, reason: err.Error() + " yet"}
	case store.IsLockTimeout(err):
		return condition{state: api.StateUnavailable, reason: "another transaction has locked the table or its sequence"}
	}
	return condition{state: api.StateUnavailable, reason: err.Error()}
}

// pause waits before another attempt.
func (f *Feed) pause(ctx context.Context) {
	latest := time.NewTimer(retryLatest)
	defer latest.Stop()
	select {
	case <-time.After(retrySoonest):
	case <-ctx.Done():
	}
	f.wakes.Store(0)
	select {
	case <-f.signal:
	case <-latest.C:
	case <-ctx.Done():
	}
}
