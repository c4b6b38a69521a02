package reader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

// A poll, or a commit whose tables are not known, could concern any feed. The one that
// moved last is the likeliest, and is read at once. One glance covers all the others.

const (
	// hotTime is how long after its last row a feed counts as the likeliest.
	hotTime = time.Second
	// A glance is followed by no poll for pollRest times its own length. So the poll
	// slows as the feeds grow, and takes the same share of the database.
	pollRest = 50
	// Commits get a glance each while those take no more than one part in wakeRest of the
	// time, or for a burst of wakeBurst. Then they share glances.
	wakeRest     = 20
	wakeInterval = 4 * time.Millisecond
	wakeBurst    = 64 * time.Millisecond
	// yieldTime leaves the processors to the delivery of rows that were just read.
	yieldTime = 2 * time.Millisecond
	// failureRest follows a glance that failed.
	failureRest = 500 * time.Millisecond
)

type glances struct {
	glancers []*store.Glancer
	// pollAt is when the next poll is due, and paidUntil when the glances so far are paid for.
	pollAt, paidUntil time.Time
	// owedAt is when a commit gets its glance; zero if none waits for one.
	owedAt time.Time
	// asked says that a request waits for one.
	asked bool
	// took is how long the latest took.
	took time.Duration
}

// Wrote reports a commit that may have written to any feed. It never blocks.
func (r *Reader) Wrote() { r.wroteBeside(nil) }

// wroteBeside is Wrote for a commit that one feed has already been told of.
func (r *Reader) wroteBeside(told *Feed) {
	if f := r.hot.Load(); f != nil {
		if f != told {
			f.Wake()
		}
		if r.hotIsAll.Load() {
			return
		}
	}
	if !r.wrote.Swap(true) {
		r.notify()
	}
}

func (f *Feed) moved() {
	f.movedAt.Store(new(time.Now()))
	f.reader.hot.Store(f)
}

// updateHot cools a feed that has stopped moving, unless it is the only one and a
// plain table: to read that costs no more than a glance.
func (d *driver) updateHot(now time.Time) {
	hot := d.hot.Load()
	if len(d.driven) == 1 && (d.driven[0].Target().Table == nil || !d.driven[0].Target().Table.Partitioned) {
		hot = d.driven[0]
		d.hot.Store(hot)
	} else if hot != nil && (hot.retired || now.Sub(*hot.movedAt.Load()) > hotTime) {
		d.hot.CompareAndSwap(hot, nil)
		hot = nil
	}
	if all := hot != nil && len(d.driven) == 1; d.hotIsAll.Swap(all) && !all {
		d.wrote.Store(true) // a commit may have counted on it just now
	}
}

func (d *driver) askForGlance(f *Feed) {
	switch {
	case !f.machine.AwaitsGlance():
	case f.lock.waiting:
		f.inbox.RequestRead()
	default:
		d.glances.asked = true
	}
}

// glance polls, and follows up commits and requests. It returns when it is next due.
func (d *driver) glance(ctx context.Context) time.Time {
	g, now := &d.glances, time.Now()
	d.updateHot(now)
	if g.owedAt.IsZero() && d.wrote.Load() {
		if g.owedAt = g.paidUntil.Add(-wakeBurst); g.owedAt.Before(now) {
			g.owedAt = now
		}
		if hot := d.hot.Load(); hot != nil && now.Sub(*hot.movedAt.Load()) < yieldTime {
			g.owedAt = g.owedAt.Add(yieldTime)
		}
	}
	polls, owed := !now.Before(g.pollAt), !g.owedAt.IsZero() && !now.Before(g.owedAt)
	if polls {
		d.wakeWritten()
	}
	if g.asked || owed || polls && !d.hotIsAll.Load() {
		d.wrote.Store(false)
		g.asked, g.owedAt = false, time.Time{}
		g.took = d.glanceAtAll(ctx)
	}
	if owed {
		g.paidUntil = latest(g.paidUntil, now).Add(max(wakeInterval, min(wakeRest*g.took, failureRest)))
	}
	if polls {
		g.pollAt = now.Add(max(d.opts.Poll, time.Since(now)+min(pollRest*g.took, RecentRead/2)))
		g.took = 0
	}
	if g.owedAt.IsZero() {
		return g.pollAt
	}
	return earliest(g.pollAt, g.owedAt)
}

// wakeWritten has the feeds read that are known to have been written to.
func (d *driver) wakeWritten() {
	hot := d.hot.Load()
	for _, f := range d.driven {
		if f == hot || f.written {
			f.written = false
			f.Wake()
		}
	}
}

// glanceAtAll returns how long its statements took.
func (d *driver) glanceAtAll(ctx context.Context) (took time.Duration) {
	g := &d.glances
	for i, group := range slices.Collect(slices.Chunk(d.driven, store.GlanceLimit)) {
		if i == len(g.glancers) {
			g.glancers = append(g.glancers, &store.Glancer{Name: fmt.Sprint("gapless_glance_", i)})
		}
		one, err := d.glanceAt(ctx, g.glancers[i], group)
		if err != nil && d.excuse(ctx, group, err) {
			one, err = d.glanceAt(ctx, g.glancers[i], group)
		}
		if took += one; err != nil {
			took += failureRest
			for _, f := range group {
				f.Wake()
			}
		}
	}
	return took
}

func (d *driver) glanceAt(ctx context.Context, glancer *store.Glancer, group []*Feed) (time.Duration, error) {
	type member struct {
		*Feed
		glance feed.Glance
		begun  bool
	}
	members, tables, now := make([]member, 0, len(group)), make([]*store.Table, 0, len(group)), time.Now()
	for _, f := range group {
		// A feed that is busy with a step stays in the statement, which so stays prepared.
		if f.machine.View().Serving && !f.lock.waiting && !f.suspect {
			glance, begun := f.machine.BeginGlance(now)
			members, tables = append(members, member{f, glance, begun}), append(tables, f.Target().Table)
		} else if f.machine.View().Serving || f.step != nil {
			f.Wake()
		}
	}
	if len(members) == 0 {
		return 0, nil
	}
	var seen []feed.Glimpse
	took, err := d.askForAll(ctx, readGlance, func(ctx context.Context) (err error) {
		seen, err = glancer.Glance(ctx, d.conn, d.backend, tables)
		return err
	})
	if err != nil {
		return took, err
	}
	d.sweep.snapshot = seen[0].Snapshot
	for i, m := range members {
		if !m.begun {
			m.Wake()
		} else if m.glance.Done(seen[i]) {
			m.stir()
		}
		m.publish()
	}
	return took, nil
}

// excuse takes the feeds that made a glance fail out of the next one, and reports
// whether it found any.
func (d *driver) excuse(ctx context.Context, group []*Feed, failure error) (found bool) {
	if d.conn.IsClosed() {
		return false
	}
	if !store.IsLockTimeout(failure) {
		_, changed := d.callRoll(ctx, group)
		for _, f := range changed {
			f.suspect = true
		}
		return len(changed) > 0
	}
	blocked := d.listBlocked(ctx)
	for _, f := range group {
		if blocked.Has(f.Target().Table) {
			d.awaitLock(f, time.Now())
			found = true
		}
	}
	return found
}
