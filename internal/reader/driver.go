package reader

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// usualQueryTimeout is when the reserved connection is given up as silent. It
	// doubles until a feed is served again, in case the query was merely slow.
	usualQueryTimeout   = 5 * time.Second
	longestQueryTimeout = 5 * time.Minute
)

// link is the reserved connection. No proof outlives it.
type link struct {
	conn    *pgx.Conn
	backend store.Backend
	opened  time.Time
}

// reaches reports whether a proxied connection is known to reach the same server and
// database: it went to the same address while the link was open, or the link saw it there.
func (l link) reaches(other *tracker.Session) bool {
	own := l.backend
	return own.Direct && other.Server == own.Address && other.Database == own.Database &&
		(other.Dialed.After(l.opened) || slices.Contains(own.Neighbours, other.PID))
}

// driver runs the feeds' steps for as long as one link lasts.
type driver struct {
	*Reader
	link
	// routine is the feeds with work that nobody waits for, in the order of their turns.
	routine []*Feed
	// earliestDue is no later than any feed's due.
	earliestDue time.Time
	// broken is the latest error of the link.
	broken error
	// sharedTook is how long the latest statement for all feeds took.
	sharedTook time.Duration

	distance  distance
	glances   glances
	sweep     sweep
	discovery discovery
	locked    lockedFeeds
	// returned brings the steps that ran aside, on the goroutines of away.
	returned mailbox[outcome]
	away     sync.WaitGroup
}

// turn is what the driver keeps of one feed. A new link starts it afresh.
type turn struct {
	// step is made and not ended: it waits for a lock, or runs aside.
	step feed.Step
	// aside says that another goroutine has the step. Only takeBack may end it.
	aside bool
	// due is when the machine next has a step; zero if the feed is in a queue or has one.
	due    time.Time
	queued bool
	lock   lockWait
	// asideUntil keeps a slow feed's steps off the link.
	asideUntil time.Time
	swept
}

// connectAndDrive returns when the connection has failed, or could not be made.
func (r *Reader) connectAndDrive(ctx context.Context) error {
	conn, err := r.pool.budget.ConnectReader(ctx)
	if err != nil {
		return err
	}
	defer store.Disconnect(ctx, conn)
	d := &driver{Reader: r, link: link{conn: conn, opened: time.Now()}}
	err = d.ask(ctx, func(ctx context.Context) (err error) {
		if d.backend, err = store.Identify(ctx, conn); err != nil {
			return err
		}
		return store.Reserve(ctx, conn)
	})
	if err != nil {
		return err
	}
	r.pool.reset() // its connections may lead to the server that was just lost
	r.connection.Store(&connection{backend: d.backend, Condition: feed.Live})
	r.targetsChanged = true
	for _, f := range r.driven {
		d.connect(f)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer d.away.Wait()
	defer cancel()
	return d.drive(ctx)
}

func (d *driver) connect(f *Feed) {
	f.machine.Connected(func(other *tracker.Session) bool { return !d.opts.Pooled && d.reaches(other) })
	f.setTarget(Target{Backend: d.backend, Table: f.Target().Table})
	d.enqueue(f)
}

// drive works in rounds, and sleeps while there is nothing to do. A round gives a step
// to every feed that someone waits for, but only one to all the others, and one to
// each job that the feeds share. So a thousand feeds that start do not hold up one that is busy.
func (d *driver) drive(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var urgent []*Feed
	for ctx.Err() == nil && !d.conn.IsClosed() {
		for _, f := range d.adopt() {
			d.connect(f)
		}
		d.takeBack(ctx)
		d.stirDue(time.Now())
		urgent = d.stirred.take(urgent)
		for _, f := range urgent {
			f.stirred.Store(false)
			switch more := d.serve(ctx, f); {
			case more && (f.machine.View().Serving || f.machine.Asked()):
				f.stir()
			case more:
				d.enqueue(f)
			}
		}
		if len(d.routine) > 0 {
			f := d.routine[0]
			if d.routine, f.queued = d.routine[1:], false; d.serve(ctx, f) {
				d.enqueue(f)
			}
		}
		wake := earliest(d.watchLocks(ctx), d.glance(ctx), d.discover(ctx), d.sweepOn(ctx), d.measure(ctx), d.earliestDue)
		if len(d.routine) > 0 {
			wake = time.Time{}
		} else {
			d.announceTargets()
		}
		timer.Reset(time.Until(wake))
		select {
		case <-timer.C:
		case <-d.signal:
		case <-ctx.Done():
		}
	}
	return errors.Join(d.broken, ctx.Err())
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// whenever is the time of what nothing waits for.
func whenever() time.Time { return time.Now().Add(time.Hour) }

func (d *driver) enqueue(f *Feed) {
	if !f.queued {
		f.queued, d.routine = true, append(d.routine, f)
	}
}

func (d *driver) stirDue(now time.Time) {
	if now.Before(d.earliestDue) {
		return
	}
	d.earliestDue = whenever()
	for _, f := range d.driven {
		switch {
		case f.due.IsZero():
		case now.Before(f.due):
			d.earliestDue = earliest(d.earliestDue, f.due)
		default:
			f.due = time.Time{}
			f.stir()
		}
	}
}

// serve gives a feed its next step, and reports whether it may have another.
func (d *driver) serve(ctx context.Context, f *Feed) (more bool) {
	if f.retired || f.step != nil || d.conn.IsClosed() {
		return false
	}
	step, due := f.machine.Next(time.Now())
	f.publish()
	switch step := step.(type) {
	case nil:
		f.due, d.earliestDue = due, earliest(d.earliestDue, due)
		f.lock.forget()
		d.askForGlance(f)
		return false
	case *feed.ListLocks:
		d.listLocks(ctx, f, step)
		return true
	}
	f.step, f.due = step, time.Time{}
	return d.attempt(ctx, f)
}

// ask runs a query on the link, and notes that the database answered.
func (d *driver) ask(ctx context.Context, query func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, d.queryTimeout)
	defer cancel()
	err := query(ctx)
	switch {
	case err == nil:
		d.answeredAt.Store(new(time.Now()))
	case ctx.Err() != nil:
		d.queryTimeout = min(2*d.queryTimeout, longestQueryTimeout)
	default:
		err = store.ExplainDenied(ctx, d.conn, err)
	}
	if d.broken == nil && d.conn.IsClosed() {
		d.broken = err
	}
	return err
}

// askPatiently is ask for a query that has nowhere else to run.
func (d *driver) askPatiently(ctx context.Context, query func(context.Context) error) error {
	return d.ask(ctx, func(ctx context.Context) error {
		return store.Patiently(ctx, d.conn, func() error { return query(ctx) })
	})
}

// askForAll runs a query that the feeds share, and returns how long it took.
func (d *driver) askForAll(ctx context.Context, kind sharedRead, query func(context.Context) error) (time.Duration, error) {
	d.opts.Metrics.countShared(kind)
	began := time.Now()
	err := d.ask(ctx, query)
	if store.IsTooSlow(err) {
		err = d.askPatiently(ctx, query)
	}
	d.sharedTook = time.Since(began)
	return d.sharedTook, err
}

func failureOf(err error) feed.Failure {
	if refusal, ok := errors.AsType[*store.RefusalError](err); ok {
		return feed.Failure{Condition: feed.Condition{State: api.StateRefused, Reason: refusal.Error()}, Breach: refusal.Breach}
	}
	switch {
	case errors.Is(err, store.ErrNoTable):
		return feed.Failure{Condition: feed.Condition{State: api.StateWaiting, Reason: err.Error() + " yet"}}
	case store.IsLockTimeout(err):
		return lockedOut
	}
	return feed.Failure{Condition: feed.Condition{State: api.StateUnavailable, Reason: err.Error()}}
}
