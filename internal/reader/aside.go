package reader

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

// A feed whose steps are slow, for want of an index or for huge rows, takes them on a
// pooled connection, so that it delays no other.

const (
	// A read of the tail is slow if it takes longer than slowStep, and than slowFactor shared
	// statements: on a distant or loaded server all are. It sends its feed aside for
	// asideFactor times its own length.
	slowStep    = 50 * time.Millisecond
	slowFactor  = 5
	asideFactor = 20
	// poolPatience is how long a step waits for a pooled connection before it takes
	// the link after all: no number of subscribers may starve a tail.
	poolPatience = time.Second
)

// outcome is what became of a step's query.
type outcome struct {
	feed *Feed
	// end ends the step, unless there is an error. Both are nil if the query was not run.
	end  func()
	err  error
	took time.Duration
}

// runQuery may be called on any goroutine.
func (f *Feed) runQuery(ctx context.Context, conn *pgx.Conn, backend store.Backend, step feed.Step) outcome {
	began := time.Now()
	end, err := f.query(ctx, conn, backend, step)
	return outcome{feed: f, end: end, err: err, took: time.Since(began)}
}

// attempt runs the feed's step, or sees to it that it will be. It reports whether the step has ended.
func (d *driver) attempt(ctx context.Context, f *Feed) bool {
	_, writes := f.step.(*feed.NewGeneration)
	switch {
	case writes:
		return d.runHere(ctx, f, d.askPatiently)
	case f.lock.waiting:
		return false
	case time.Now().Before(f.asideUntil):
		return d.runSlow(ctx, f)
	}
	return d.runHere(ctx, f, d.ask)
}

func (d *driver) runSlow(ctx context.Context, f *Feed) (ended bool) {
	if unpark(f.step); len(d.driven) == 1 { // it delays nobody, and its plans are here
		return d.runHere(ctx, f, d.askPatiently)
	}
	d.runAside(ctx, f)
	return false
}

func (d *driver) runHere(ctx context.Context, f *Feed, ask func(context.Context, func(context.Context) error) error) bool {
	var result outcome
	err := ask(ctx, func(ctx context.Context) error {
		result = f.runQuery(ctx, d.conn, d.backend, f.step)
		return result.err
	})
	if result.feed, result.err = f, err; d.conn.IsClosed() || ctx.Err() != nil {
		return false
	}
	if store.IsTooSlow(err) && !time.Now().Before(f.asideUntil) {
		f.asideUntil = time.Now().Add(max(asideFactor*result.took, time.Second))
		return d.runSlow(ctx, f)
	}
	// The fault may lie in the wait alone, which the feed can do without.
	if err != nil && !store.IsLockTimeout(err) && unpark(f.step) {
		f.parkFailed.Store(true)
		return d.runHere(ctx, f, ask)
	}
	return d.conclude(result)
}

func (d *driver) runAside(ctx context.Context, f *Feed) {
	step, reserved := f.step, d.backend
	f.aside = true
	d.away.Go(func() {
		result := outcome{feed: f}
		queueing, cancel := context.WithTimeout(ctx, poolPatience)
		defer cancel()
		_ = d.pool.borrowFor(queueing, party{longUse, f}, func(conn *pgx.Conn) error { // without a connection, the outcome stays empty
			ctx, cancel := context.WithTimeout(ctx, longestQueryTimeout)
			defer cancel()
			own, err := store.Alongside(ctx, conn, reserved)
			if err != nil {
				return err
			}
			result = f.runQuery(ctx, conn, own, step)
			result.err = store.ExplainDenied(ctx, conn, result.err)
			return result.err
		})
		d.returned.add(result)
		d.notify()
	})
}

// takeBack ends the steps that have come back from aside.
func (d *driver) takeBack(ctx context.Context) {
	for _, result := range d.returned.take(nil) {
		f := result.feed
		switch f.aside = false; {
		case f.retired:
		case result.end == nil && result.err == nil:
			d.runHere(ctx, f, d.askPatiently)
		default:
			d.conclude(result)
		}
		f.stir()
	}
}

func (d *driver) slowLimit() time.Duration {
	if len(d.driven) == 1 { // patience costs statements, and a sole feed delays nobody
		return store.HastyTimeout
	}
	return max(slowStep, slowFactor*d.sharedTook)
}

// conclude ends a step, unless it met a lock and is to be tried again.
func (d *driver) conclude(result outcome) (ended bool) {
	f, now := result.feed, time.Now()
	if store.IsLockTimeout(result.err) {
		unpark(f.step)
		d.awaitLock(f, now.Add(-result.took))
		f.failIfLockedOut(now)
		return false
	}
	if _, tail := f.step.(*feed.ReadTail); tail && result.took > d.slowLimit() {
		f.asideUntil = now.Add(asideFactor * result.took)
	}
	step, was := f.step, f.machine.View()
	f.step = nil
	f.lock.forget()
	if result.err != nil {
		step.Fail(failureOf(result.err), now)
	} else {
		result.end()
	}
	d.noteStep(f, step, was, result.took)
	f.publish()
	return true
}
