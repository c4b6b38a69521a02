package reader

import (
	"context"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

// The sweep finds what a glance cannot: a change to the catalog, a deletion, a refusal
// that has been mended. It costs the same whatever the number of feeds, and only decides
// how soon such a thing is noticed: every read checks what its proofs rest on.

const (
	// A roll call of up to rollGroup feeds is followed by none for rollRest times its own
	// length, within these bounds. It is also the link's heartbeat.
	rollGroup   = 250
	rollRest    = 150
	rollSoonest = 500 * time.Millisecond
	rollLatest  = 2 * time.Second
	// Each visitEvery, one feed is read and one is inspected, if any is overdue. None is
	// read for visitRest times as long as its last read took.
	visitEvery = time.Second
	visitRest  = 200
	// A refused or unmended feed is inspected less often the longer that lasts, since each try can
	// leave an error in the server's log, but at least each refusedLatest. Any other is each inspectEvery.
	refusedLatest = 30 * time.Second
	inspectEvery  = 5 * time.Minute
)

type sweep struct {
	rollAt, visitAt time.Time
	// next is the place among the feeds at which the next roll call begins.
	next int
	// snapshot is the latest glance's.
	snapshot cursor.Snapshot
}

// swept is what the sweep knows of one feed.
type swept struct {
	roll store.Roll
	// written says that the roll shows writes, so that the next poll reads the feed.
	written bool
	// suspect says that the feed may have made a glance fail, and has yet to be inspected.
	suspect bool
	// readAt and inspectAt are when a visit may next bring such a step.
	readAt, inspectAt time.Time
	// refusedSince is when the feed was last inspected without being refused or unmended already.
	refusedSince time.Time
	// unmended says that the latest inspection could not mend its tracking.
	unmended bool
	// readAfter is a snapshot from before the latest read.
	readAfter cursor.Snapshot
}

// noteStep follows a step that has ended. was is the view from before that.
func (d *driver) noteStep(f *Feed, step feed.Step, was *feed.View, took time.Duration) {
	now := time.Now()
	switch step.(type) {
	case *feed.Inspect:
		if was.State != api.StateRefused && !f.unmended || f.refusedSince.IsZero() {
			f.refusedSince = now
		}
		table := f.Target().Table
		f.unmended = table != nil && table.NeedsMending()
		f.inspectAt, f.suspect = now.Add(min(now.Sub(f.refusedSince)/2, refusedLatest)), false
	case *feed.ReadTail:
		f.readAt, f.readAfter = now.Add(max(visitRest*took, visitEvery, d.opts.Poll)), d.sweep.snapshot
	}
	if was.State == api.StateRefused && f.machine.View().Serving {
		for _, other := range d.driven { // what mends one, such as a grant, often mends all
			if other.machine.View().State == api.StateRefused && !other.queued {
				d.reinspect(other)
			}
		}
	}
}

func (d *driver) reinspect(f *Feed) {
	f.inbox.RequestInspection()
	d.enqueue(f)
}

// sweepOn does what is due, and returns when more is.
func (d *driver) sweepOn(ctx context.Context) time.Time {
	s, now := &d.sweep, time.Now()
	if s.rollAt.IsZero() { // the feeds are about to be inspected anyway
		s.rollAt, s.visitAt = now.Add(rollSoonest), now.Add(visitEvery)
	}
	if !now.Before(s.rollAt) {
		if s.next >= len(d.driven) {
			s.next = 0
		}
		group := d.driven[s.next:min(s.next+rollGroup, len(d.driven))]
		took, _ := d.callRoll(ctx, group)
		s.next, s.rollAt = s.next+len(group), time.Now().Add(min(max(rollRest*took, rollSoonest), rollLatest))
	}
	if !now.Before(s.visitAt) {
		s.visitAt = now.Add(visitEvery)
		d.visit(now)
	}
	return earliest(s.rollAt, s.visitAt)
}

// callRoll has the feeds inspected whose catalog has changed, and returns them.
func (d *driver) callRoll(ctx context.Context, group []*Feed) (took time.Duration, changed []*Feed) {
	group = slices.DeleteFunc(slices.Clone(group), func(f *Feed) bool { return f.machine.View().State == api.StateRefused })
	called := make([]store.Called, len(group))
	for i, f := range group {
		called[i] = store.Called{Name: f.config.Table, Table: f.Target().Table}
	}
	var rolls []store.Roll
	took, err := d.askForAll(ctx, readCatalog, func(ctx context.Context) (err error) {
		rolls, err = store.RollCall(ctx, d.conn, called)
		return err
	})
	switch {
	case store.IsLockTimeout(err):
		return took, nil
	case err != nil: // each feed finds out for itself whether it is the cause
		took += failureRest
	}
	for i, f := range group {
		if err != nil || rolls[i].Catalog != f.roll.Catalog {
			changed = append(changed, f)
			d.reinspect(f)
		}
		if err == nil {
			f.written, f.roll = f.written || rolls[i].Writes != f.roll.Writes, rolls[i]
		}
		if t := f.machine.View().Tail; t != nil {
			f.metrics.setOpen(t) // the oldest open id ages, however long the poll
		}
	}
	return took, changed
}

// visit picks the feed that has gone unread for longest while transactions ended, and
// the one that is most overdue for an inspection.
func (d *driver) visit(now time.Time) {
	var unread, uninspected *Feed
	readBefore, dueBefore := now, now
	for _, f := range d.driven {
		due := f.inspectAt
		if f.machine.View().State != api.StateRefused && !f.unmended {
			due = due.Add(inspectEvery)
		}
		if due.Before(dueBefore) && !f.queued && !f.lock.waiting && f.step == nil {
			uninspected, dueBefore = f, due
		}
		if f.readAt.Before(readBefore) && f.readAfter != d.sweep.snapshot && f.machine.View().Serving {
			unread, readBefore = f, f.readAt
		}
	}
	if unread != nil {
		unread.Wake()
	}
	if uninspected != nil {
		d.reinspect(uninspected)
	}
}
