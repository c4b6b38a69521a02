package feed

import (
	"context"
	"fmt"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// tailLimit bounds the rows of one tail read.
	tailLimit = 2_000
	// maxDeadRanges bounds what is remembered of dead ids.
	maxDeadRanges = 20_000
	// overdue is how much later than the poll a read must be to count as a lapse in watching.
	overdue = 2 * time.Second
	// surveyRest is how many times its own length a survey is followed by none.
	surveyRest = 200
	// pauseGrace lets a crowd of gaps pass unreported if its holders are brief.
	pauseGrace = time.Second
)

// readAndPublish reads the tail, and shows subscribers the result.
func (s *session) readAndPublish(ctx context.Context) error {
	// Requests are taken before observations, and those before the snapshot.
	ticket := s.feed.tickets.Load()
	if wakes := s.feed.wakes.Swap(0); wakes > 0 && ticket == s.answered {
		s.pace(wakes)
	}
	if err := s.observe(ctx); err != nil {
		return err
	}
	tainted := s.tainted
	if err := s.read(ctx); err != nil {
		return err
	}
	// Two answers hang on a fence, and are worth its delay: whether a truncation
	// took unread rows, and whether the ids missing from an empty table were rolled back.
	if !s.tainted.Minus(tainted).Empty() || ticket > s.answered && s.empty && s.unaccounted() && time.Since(s.fenced) > time.Millisecond {
		if err := s.fence(ctx); err != nil {
			return err
		}
		if s.tracker.ReadWouldSettle() {
			if err := s.read(ctx); err != nil {
				return err
			}
		}
	}
	state := live
	if s.crowded() && time.Since(s.openSince) > pauseGrace {
		state = s.paused()
	}
	s.answered, s.feed.patience = ticket, queryTimeout
	published := s.tail
	s.feed.publish(state, &published, ticket)
	s.feed.metrics.setOpen(&published)
	return nil
}

// read takes one snapshot of the ids that the tracker needs.
func (s *session) read(ctx context.Context) error {
	now, needs, crowded := time.Now(), s.tracker.Needs(), s.crowded()
	query := store.TailQuery{IDs: needs, Limit: tailLimit, Floor: s.searchFrom, Since: s.snapshot}
	if crowded {
		query.IDs = s.tracker.Decidable() // any other row could add a range
	}
	survey := now.After(s.surveyAt)
	if survey {
		query.Floor = idset.MinID
		if err := s.renewMarks(ctx); err != nil {
			return err
		}
	}
	s.feed.metrics.tailReads.Inc()
	result, err := ask(ctx, s.feed, func(ctx context.Context) (store.Tail, error) { return store.ReadTail(ctx, s.conn, s.table, query) })
	if err != nil {
		return err
	}
	if survey {
		// It walks all that pruning has left in the index, which an old snapshot can make long.
		s.surveyAt = now.Add(max(inspectEvery, surveyRest*time.Since(now)))
	}
	if err := s.checkContinuity(result, needs, now); err != nil {
		return err
	}

	ids := store.IDsOf(result.Events)
	s.followFloor(result, ids)
	s.notePruned(result.Pruned)
	s.tainted = s.tainted.Union(result.Pruned.Spans.Intersect(needs))
	// A row that was pruned unread has committed all the same. Whoever needs it
	// finds it neither buffered nor dead, and is sent to the prune records.
	read := tracker.Read{Scanned: result.Scanned(query.IDs), Committed: ids.Union(result.Pruned.Exact.Intersect(needs)), Issued: idset.MinID, At: now}
	if result.Issued != nil {
		read.Issued = *result.Issued
	}
	s.bury(s.tracker.Apply(read))
	s.keep(result.Events, ids, now)

	s.Position = cursor.Position{High: s.tracker.Last(), Open: s.tracker.Open()}
	s.issued, s.clear = s.tracker.Issued(), s.tracker.Clear()
	s.openSince, _ = s.tracker.OpenSince()
	s.tainted = s.tainted.Intersect(s.tracker.Needs())
	s.complete, s.readAt, s.snapshot = !result.Cut && !crowded, now, result.Snapshot
	if s.complete {
		s.wholeAt = now
	}
	if s.floor = s.searchFrom; s.empty {
		s.floor = max(s.High, s.clear) + 1
	}
	return nil
}

// renewMarks follows updates of the marked rows, so that cursors made here stay good elsewhere.
func (s *session) renewMarks(ctx context.Context) error {
	if !s.marks.Top.Exists() {
		return nil
	}
	current, err := ask(ctx, s.feed, func(ctx context.Context) (map[int64]cursor.Mark, error) {
		return store.Marks(ctx, s.conn, s.table, idset.Of(s.marks.Top.ID, s.marks.Late.ID))
	})
	for _, mark := range []*cursor.Mark{&s.marks.Top, &s.marks.Late} {
		if now, ok := current[mark.ID]; ok && mark.Exists() {
			*mark = now
		}
	}
	return err
}

// checkContinuity ends the session if a read does not follow on from the one before.
func (s *session) checkContinuity(result store.Tail, needs idset.Set, now time.Time) error {
	highest := s.tracker.Issued()
	if n := len(result.Events); n > 0 {
		highest = max(highest, result.Events[n-1].ID)
	}
	switch {
	case result.Identity != s.identity:
		return errMoved
	case result.Issued != nil && *result.Issued < highest:
		return fmt.Errorf("%w: the sequence is behind the ids in use", errMoved)
	case result.Lowest != nil && *result.Lowest < s.searchFrom && !needs.Contains(*result.Lowest):
		return fmt.Errorf("%w: a row has appeared at a settled id", errMoved)
	case s.table.SetupID == 0 && now.Sub(s.wholeAt) > s.feed.opts.Poll+overdue && s.pruningMayHavePassed(result, needs):
		// Without setup, an absent id is dead only to a sidecar that kept watching.
		return fmt.Errorf("%w: rows may have been pruned while the tail was not read", errMoved)
	}
	return nil
}

func (s *session) pruningMayHavePassed(result store.Tail, needs idset.Set) bool {
	if result.Lowest == nil {
		return result.Issued == nil || *result.Issued >= needs.Min()
	}
	return needs.Min() < *result.Lowest && (s.empty || *result.Lowest > s.searchFrom) && s.searchFrom != idset.MinID
}

// followFloor notes the lowest row, and forgets the rows that pruning has taken.
func (s *session) followFloor(result store.Tail, found idset.Set) {
	gone := idset.Above(idset.MinID)
	s.searchFrom = s.tracker.Last() + 1
	if result.Lowest != nil {
		s.searchFrom = *result.Lowest
		gone = gone.Through(s.searchFrom - 1)
	}
	if !found.Empty() {
		s.searchFrom = min(s.searchFrom, found.Min())
	}
	s.empty = result.Lowest == nil && found.Empty()
	s.recent.evict(gone.Union(result.Pruned.All()))
}

func (s *session) notePruned(pruned store.Pruning) {
	if all := pruned.All(); !all.Empty() {
		s.prunedThrough = max(s.prunedThrough, all.Max())
	}
}

// bury remembers dead ids, so that subscribers can pass them without asking the table.
func (s *session) bury(deaths tracker.Deaths) {
	died := deaths.Witness.Union(deaths.Fence)
	if died.Empty() {
		return
	}
	s.feed.metrics.witnessed.Add(float64(len(deaths.Witness.Ranges())))
	s.feed.metrics.fenced.Add(float64(len(deaths.Fence.Ranges())))
	s.dead = s.dead.Union(died.Minus(s.tainted))
	// What has just died is never dropped: subscribers still carry it as open.
	if keep := maxDeadRanges + len(died.Ranges()); len(s.dead.Ranges()) > keep {
		s.dead = s.dead.Newest(maxDeadRanges / 2).Union(died.Minus(s.tainted))
		s.knownFrom = s.dead.Newest(maxDeadRanges / 2).Min()
	}
}

// keep makes new rows available to subscribers.
func (s *session) keep(events []store.Event, ids idset.Set, readAt time.Time) {
	if len(events) == 0 {
		return
	}
	s.recent.add(events, ids, readAt)
	s.marks = marksAfter(s.marks, events)
	if !s.inherited.Empty() && s.inherited.Max() == idset.MaxID {
		s.inherited = s.inherited.Through(ids.Min())
	}
	s.feed.events.Add(int64(len(events)))
	s.feed.metrics.events.Add(float64(len(events)))
}

func marksAfter(marks cursor.Marks, events []store.Event) cursor.Marks {
	for i := range events {
		marks = marks.With(events[i].Mark)
	}
	return marks
}
