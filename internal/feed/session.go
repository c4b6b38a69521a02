package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// inspectEvery is how often the catalog is read, which is also the heartbeat.
	inspectEvery = time.Second
	// Most gaps close by themselves at once, so the locks are listed only for a gap
	// that is fenceSoonest old, and less often as it ages.
	fenceSoonest = 20 * time.Millisecond
	fenceLatest  = 250 * time.Millisecond
	// Commits get a read each until they come faster than one a wakeInterval, for
	// more than wakeBurst. Then they share reads, and leave the processor to the writers.
	wakeInterval = 4 * time.Millisecond
	wakeBurst    = 16 * wakeInterval
	// A read that heavyWakes wakes share shows a heavy load, and earns a longer rest.
	heavyWakes    = 16
	heavyInterval = 10 * time.Millisecond
)

// session follows one table over one unbroken connection. Only the feed's
// goroutine touches it.
type session struct {
	feed *Feed
	link
	// tail is the next view, in the making.
	tail
	tracker *tracker.Tracker

	timer             *time.Timer
	inspected, fenced time.Time
	// wholeAt is when the latest complete read began.
	wholeAt time.Time
	// paced is when the reads that commits caused so far are paid for.
	paced time.Time
	// searchFrom is where the lowest row is looked for.
	searchFrom int64
	// surveyAt is when a read next looks from the very bottom, and renews the marks.
	surveyAt time.Time
	empty    bool

	answered  uint64
	observed  []tracker.Observation
	inquirers []chan<- []tracker.Transaction
}

// follow works until the session must end.
func (s *session) follow(ctx context.Context) error {
	for ctx.Err() == nil {
		err := s.step(ctx)
		switch {
		case err == nil:
			s.sleep(ctx, s.nextStep(), s.feed.signal)
		case store.IsLockTimeout(err):
			s.feed.publish(conditionOf(err), nil, s.answered)
			s.readAt = time.Time{}
		default:
			if err := s.explain(ctx, err); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// explain asks the catalog why a step failed. It returns nil for a change to the
// table's columns, which the session can outlive.
func (s *session) explain(ctx context.Context, failure error) error {
	if s.conn.IsClosed() || errors.Is(failure, errMoved) {
		return failure
	}
	before := s.table
	if err := s.reinspect(ctx); err != nil || !s.table.SameReads(before) {
		return err
	}
	return failure
}

// step does whatever is due.
func (s *session) step(ctx context.Context) error {
	now := time.Now()
	if !now.Before(s.inspected.Add(inspectEvery)) {
		if err := s.reinspect(ctx); err != nil {
			return err
		}
	}
	if due, ok := s.nextFence(); ok && !now.Before(due) || len(s.inquirers) > 0 {
		if err := s.observe(ctx); err != nil {
			return err
		}
		if err := s.fence(ctx); err != nil {
			return err
		}
	}
	if time.Now().Before(s.nextRead()) {
		return nil
	}
	return s.readAndPublish(ctx)
}

func (s *session) nextStep() time.Time {
	times := []time.Time{s.inspected.Add(inspectEvery), s.nextRead()}
	if due, ok := s.nextFence(); ok {
		times = append(times, due)
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// nextRead returns when the tail is next read; the zero time for at once.
func (s *session) nextRead() time.Time {
	poll := s.readAt.Add(s.feed.opts.Poll)
	switch {
	case s.feed.tickets.Load() > s.answered, s.tracker.ReadWouldSettle() && (!s.crowded() || !s.tracker.Decidable().Empty()):
		return time.Time{}
	case s.crowded():
		return s.readAt.Add(fenceLatest)
	case !s.complete:
		return time.Time{}
	case s.feed.wakes.Load() > 0 && s.paced.Add(-wakeBurst).Before(poll):
		return s.paced.Add(-wakeBurst)
	}
	return poll
}

// pace charges for a read that so many wakes caused.
func (s *session) pace(wakes int64) {
	if now := time.Now(); s.paced.Before(now) {
		s.paced = now
	}
	rest := wakeInterval
	if wakes >= heavyWakes {
		rest = heavyInterval
	}
	s.paced = s.paced.Add(rest)
}

// nextFence returns when the locks are next listed, if anything waits for that.
func (s *session) nextFence() (time.Time, bool) {
	since, open := s.tracker.OpenSince()
	switch {
	case open && s.fenced.Before(since):
		return since.Add(fenceSoonest), true
	case open:
		return s.fenced.Add(min(max(s.fenced.Sub(since)/4, fenceSoonest), fenceLatest)), true
	}
	return s.fenced.Add(inspectEvery), s.unaccounted()
}

// unaccounted reports whether ids above the top row were handed out, and may be held.
func (s *session) unaccounted() bool {
	return s.tracker.Issued() > max(s.tracker.Last(), s.tracker.Clear())
}

// sleep waits until the deadline, a signal, or an inquiry.
func (s *session) sleep(ctx context.Context, deadline time.Time, signal <-chan struct{}) {
	if wait := time.Until(deadline); wait > 0 {
		s.timer.Reset(wait)
		select {
		case <-s.timer.C:
		case <-signal:
		case inquirer := <-s.feed.inquiries:
			s.inquirers = append(s.inquirers, inquirer)
		case <-ctx.Done():
		}
	}
	for {
		select {
		case inquirer := <-s.feed.inquiries:
			s.inquirers = append(s.inquirers, inquirer)
		default:
			return
		}
	}
}

// reinspect holds the table to the premise again, and takes up new columns,
// partitions and setup.
func (s *session) reinspect(ctx context.Context) error {
	s.inspected = time.Now()
	table, err := s.feed.inspect(ctx, s.link)
	if err != nil {
		return err
	}
	if !s.identity.Describes(table) || table.Sequence.OID != s.table.Sequence.OID {
		return errMoved
	}
	if !table.SameReads(s.table) {
		s.readAt = time.Time{}
	}
	s.setTable(table)
	s.feed.metrics.setOpen(&s.tail)
	return nil
}

func (s *session) setTable(table *store.Table) {
	var oids []uint32
	if table.Partitioned && table.SetupID != 0 {
		for _, r := range table.Relations {
			oids = append(oids, r.OID)
		}
	}
	s.table, s.partitions = table, cursor.PartitionsOf(oids)
}

// fence lists the holders of the sequence's lock.
func (s *session) fence(ctx context.Context) error {
	s.feed.metrics.lockReads.Inc()
	holders, err := ask(ctx, s.feed, func(ctx context.Context) ([]tracker.Holder, error) {
		return store.Holders(ctx, s.conn, s.table)
	})
	if err != nil {
		return err
	}
	s.fenced = time.Now()
	s.tracker.Fence(holders, s.fenced)
	if len(s.inquirers) > 0 {
		transactions := s.tracker.Transactions()
		for _, inquirer := range s.inquirers {
			inquirer <- transactions // each has room for its one answer
		}
		s.inquirers = nil
	}
	return nil
}

// observe hands the proxy's observations to the tracker.
func (s *session) observe(ctx context.Context) error {
	var dropped int
	s.observed, dropped = s.feed.observations.take(s.observed)
	named := s.tracker.Observe(s.observed, s.trusts, time.Now())
	if dropped > 0 {
		s.feed.metrics.droppedObservations.Add(float64(dropped))
		s.tracker.ForgetRunning()
	}
	if named.Overlaps(s.dead) {
		return s.checkReuse(ctx, named.Intersect(s.dead))
	}
	return nil
}

// trusts reports whether a proxied connection is known to reach the same server
// and database as the reserved one: it went to the same address while that one
// was open, or that one saw it there.
func (s *session) trusts(other *tracker.Session) bool {
	own := s.backend
	return own.Direct && !s.feed.opts.Pooled && other.Server == own.Address && other.Database == own.Database &&
		(other.Dialed.After(s.opened) || slices.Contains(own.Neighbours, other.PID))
}

// checkReuse looks for rows at ids that were proven dead, and that a transaction
// has named since. Only a row counts: the name may be forged, or rolled back.
func (s *session) checkReuse(ctx context.Context, ids idset.Set) error {
	reused, err := ask(ctx, s.feed, func(ctx context.Context) (idset.Set, error) {
		return store.Present(ctx, s.conn, s.table, ids, api.MaxLimit)
	})
	if err != nil || reused.Empty() {
		return err
	}
	s.dead = s.dead.Minus(reused)
	s.feed.metrics.reusedIDs.Add(float64(reused.Count()))
	const problem = "a row was committed at an id that was proven dead; the writer must take a new id for each attempt"
	log := s.feed.log.With("ids", fmt.Sprintf("%.200s", reused))
	if s.table.SetupID == 0 {
		log.Error(problem, "effect", "subscribers lack the row until they reload; after gapless setup they are told to")
		return nil
	}
	log.Error(problem, "effect", "every subscriber is told to reload")
	s.readAt = time.Time{}
	_, err = ask(ctx, s.feed, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, store.NewGeneration(ctx, s.conn, s.table, s.identity.Generation)
	})
	return err
}

// crowded reports whether the open ranges have reached their limit.
func (s *session) crowded() bool { return len(s.tracker.Open().Ranges()) > maxOpenRanges }

func (s *session) paused() condition {
	holder, _ := s.tracker.Blocker()
	who := fmt.Sprintf("pid %d (application %q)", holder.PID, holder.Application)
	if holder.PID == 0 {
		who = "a prepared transaction (see pg_prepared_xacts)"
	}
	return condition{state: api.StatePaused, reason: fmt.Sprintf(
		"more than %d ranges of ids cannot be settled while %s stays open; end that transaction and the feed goes on, with nothing lost", maxOpenRanges, who)}
}
