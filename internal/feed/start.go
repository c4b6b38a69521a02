package feed

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// lingerTime is how long the start waits for the first fence before it looks
	// for the missing ids instead.
	lingerTime = 500 * time.Millisecond
	// scanPage is how many ids one step of that search reads from the index.
	scanPage = 200_000
)

// runSession follows the table for as long as its ids keep their meaning.
func (f *Feed) runSession(ctx context.Context, l link) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	table, err := f.inspect(ctx, l)
	if err != nil {
		return err
	}
	f.observations.take(nil) // they may be of another table, or another life of the server
	s, err := ask(ctx, f, func(query context.Context) (*session, error) { return f.newSession(query, l, table) })
	if err != nil {
		return err
	}
	s.ctx = ctx
	defer s.timer.Stop()
	if err := s.settleHistory(ctx); err != nil {
		return err
	}
	return s.follow(ctx)
}

// newSession reads the top row. Everything below it starts out open.
func (f *Feed) newSession(ctx context.Context, l link, table *store.Table) (*session, error) {
	if err := store.Rehearse(ctx, l.conn, table); err != nil {
		return nil, err
	}
	r, err := store.Begin(ctx, l.conn, table, l.backend)
	if err != nil {
		return nil, err
	}
	defer r.Close(ctx)
	if !r.Describes(table) {
		return nil, errMoved
	}
	if err := r.CheckSequence(); err != nil {
		return nil, err
	}
	now, first := time.Now(), table.Sequence.Min
	s := &session{feed: f, link: l, timer: time.NewTimer(0), inspected: now, wholeAt: now, searchFrom: idset.MinID}
	s.tail = tail{source: newSource(l, table, r.Identity), snapshot: r.Snapshot, prunedThrough: idset.MinID}
	s.setTable(table)

	last := first - 1
	if r.Top != nil {
		last = *r.Top
		if s.marks.Top, err = r.Mark(ctx, last); err != nil {
			return nil, err
		}
	}
	issued := last
	switch {
	case r.Issued != nil:
		issued = max(issued, *r.Issued)
		s.inherited = idset.Above(last).Through(issued)
	case r.Top == nil:
		s.inherited = idset.Above(last) // until the first row shows how far the ids had come
	}
	pruned, err := r.Pruned(ctx, idset.Above(idset.MinID), "")
	s.notePruned(pruned)
	s.tracker, s.knownFrom = tracker.New(first, last, issued, now), last+1
	return s, err
}

func newSource(l link, table *store.Table, identity store.Identity) *source {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	// Stored cursors carry this hash, so its input must never change.
	generation := xxhash.Sum64(fmt.Appendf(nil, "%d/%d/%d/%d", table.Cluster.SystemID, table.Cluster.DatabaseOID, table.OID, identity.Generation))
	return &source{
		backend: l.backend, identity: identity, reader: binary.BigEndian.Uint64(random[:]) | 1,
		history: cursor.History{Generation: generation, Timeline: table.Cluster.Timeline, SequenceFile: identity.SequenceFile},
	}
}

// settleHistory decides the ids below the top row. The first fence does that with
// no scan; only if a holder lingers are the missing ids looked for.
func (s *session) settleHistory(ctx context.Context) error {
	began, unscanned := time.Now(), s.tracker.Open()
	for delay := time.Millisecond; ; delay = min(2*delay, fenceSoonest) {
		ticket := s.feed.tickets.Load()
		if err := s.observe(ctx); err != nil {
			return err
		}
		if err := s.fence(ctx); err != nil {
			return err
		}
		var err error
		switch {
		case s.tracker.SettleUnread():
			return nil
		case s.crowded():
			s.feed.publish(s.paused(), nil, ticket)
			s.sleep(ctx, time.Now().Add(fenceLatest), nil)
		case unscanned.Empty():
			s.inheritOpen()
			return nil
		case time.Since(began) < lingerTime:
			s.sleep(ctx, time.Now().Add(delay), nil)
		default:
			unscanned, err = s.scan(ctx, unscanned)
		}
		if err != nil {
			return err
		}
	}
}

// scan finds the rows among the lowest of ids, and returns the ids that are left.
func (s *session) scan(ctx context.Context, ids idset.Set) (idset.Set, error) {
	s.feed.metrics.startupScans.Inc()
	present, err := ask(ctx, s.feed, func(ctx context.Context) (idset.Set, error) {
		return store.Present(ctx, s.conn, s.table, ids, scanPage)
	})
	if err != nil {
		return ids, err
	}
	// No id counts as scanned: the next tail read, which delivers, decides the missing ones.
	s.tracker.Apply(tracker.Read{Committed: present})
	if present.Count() < scanPage {
		return idset.Set{}, nil
	}
	return ids.Intersect(idset.Above(present.Max())), nil
}

func (s *session) inheritOpen() {
	open := s.tracker.Open()
	s.inherited = s.inherited.Union(open)
	if slices.ContainsFunc(s.tracker.Transactions(), func(txn tracker.Transaction) bool { return txn.PID == 0 }) {
		s.revivable = open
	}
}
