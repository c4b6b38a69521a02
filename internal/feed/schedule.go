package feed

import "time"

const (
	// Most gaps close by themselves at once, so the locks are listed only for a gap
	// that is fenceSoonest old, and less often as it ages.
	fenceSoonest = 20 * time.Millisecond
	fenceLatest  = 250 * time.Millisecond
	// fenceAtHorizon is how often they are listed while a crowd of gaps holds cursors back.
	fenceAtHorizon = 5 * time.Millisecond
	// Commits get a read each until they come faster than one an interval, for more than
	// wakeBurst. Then they share reads. The interval is longer while reads find nothing, and
	// longest under a heavy load, which needs the processor for its writers.
	fruitfulInterval = time.Millisecond
	emptyInterval    = 4 * time.Millisecond
	heavyInterval    = 10 * time.Millisecond
	wakeBurst        = 64 * time.Millisecond
	// fruitfulTime is how long after a row the reads count as finding some.
	fruitfulTime = 8 * time.Millisecond
	// A load is heavy once wakes have come faster than one a heavyWake for wakeBurst. Most commits bring two.
	heavyWake = time.Second / 6_000
	// A survey is followed by none for surveyRest times its own length, and at least surveySoonest.
	surveyRest    = 200
	surveySoonest = time.Second
	// fenceAtLeisure is how often the locks are listed again for what keeps nobody waiting: ids
	// above the top row that may be held, or pruners that may pass over the lowest.
	fenceAtLeisure = time.Second
)

// schedule is when a run last did its work. It decides how soon something is
// learnt and at what cost, and never what is concluded.
type schedule struct {
	// readAt is when the latest read of the tail began; zero if one is due at once.
	readAt time.Time
	// foundAt is when the latest one that found a row began.
	foundAt time.Time
	// fencedAt is when the locks were last listed.
	fencedAt time.Time
	// paidUntil is when the reads that commits caused so far are paid for.
	paidUntil time.Time
	// floodUntil is when the wakes so far would have ended, at one a heavyWake.
	floodUntil time.Time
	// surveyAt is when a read next looks for rows from the very bottom. That walks all
	// that pruning has left in the index, which an old snapshot can make long.
	surveyAt time.Time
	// withholdUntil gives the stranded ids that are merely in flight time to commit,
	// before their absence is published as a doubt. It is zero after any publication.
	withholdUntil time.Time
}

// next returns the step that is due, or else when one will be.
func (r *run) next(now time.Time) (Step, time.Time) {
	if r.starting != nil {
		return r.nextToStart(now)
	}
	r.judgeCover()
	fenceAt, fencing := r.nextFence()
	readAt := r.nextRead()
	// A fence that is due comes first, but never twice running: reads must not starve.
	if fencing && !now.Before(fenceAt) && (now.Before(readAt) || !r.schedule.fencedAt.After(r.schedule.readAt)) {
		r.observe(now)
		return r.beginListLocks(), now
	}
	switch {
	case r.held != nil && !r.held.fenced, r.holes.unconfirmed != nil:
		return r.beginListLocks(), now
	case !now.Before(readAt):
		return r.beginRead(now), now
	case fencing && fenceAt.Before(readAt):
		return nil, fenceAt
	}
	return nil, readAt
}

// nextRead returns when the tail is next read; the zero time for at once.
func (r *run) nextRead() time.Time {
	s, in := &r.schedule, r.m.opts.Inbox
	switch {
	case s.readAt.IsZero(), r.recheck.due():
		return time.Time{}
	case !s.withholdUntil.IsZero() && r.tail.Complete:
		return s.readAt.Add(fenceSoonest)
	case r.held != nil, in.ticket() > r.m.view.Ticket && !r.awaitsGlance(),
		r.tracker.ReadWouldSettle() && (!r.crowded() || !r.tracker.Decidable().Empty()),
		// Until then, each id that is handed out is one more that an idle holder keeps open.
		r.tracker.AwaitsPosition() && !r.settled() && r.tail.Table.Sequence.Grant == "":
		return time.Time{}
	case r.crowded():
		return s.readAt.Add(fenceLatest)
	case !r.tail.Complete:
		return time.Time{}
	case in.wakes.Load() > 0:
		return s.paidUntil.Add(-wakeBurst)
	case r.tail.horizon.holds():
		return r.tail.horizon.until
	}
	return notDue
}

// charge makes a read that so many wakes caused delay the next ones.
func (s *schedule) charge(wakes int64, now time.Time) {
	flood := min(max(s.floodUntil.Sub(now), 0)+time.Duration(wakes)*heavyWake, 2*wakeBurst)
	rest := emptyInterval
	switch s.floodUntil = now.Add(flood); {
	case flood > wakeBurst:
		rest = heavyInterval
	case now.Sub(s.foundAt) < fruitfulTime:
		rest = fruitfulInterval
	}
	s.paidUntil = now.Add(max(s.paidUntil.Sub(now), 0) + rest)
}

// nextFence returns when the locks are next listed, if anything waits for that.
func (r *run) nextFence() (time.Time, bool) {
	since, open := r.tracker.OpenSince()
	listed, listedIssued := r.tracker.Listed()
	switch fenced := r.schedule.fencedAt; {
	case r.m.opts.Inbox.locksWanted.Load(), len(rangesAbove(r.tracker.Open(), listed)) > r.tail.limits.few:
		return time.Time{}, true
	case r.tail.horizon.holds():
		return fenced.Add(fenceAtHorizon), true
	case open && fenced.Before(since):
		return since.Add(fenceSoonest), true
	case open:
		return fenced.Add(min(max(fenced.Sub(since)/4, fenceSoonest), fenceLatest)), true
	case r.tracker.Issued() > listedIssued && !r.settled(): // a holder is best seen to idle before more ids go
		return fenced.Add(fenceLatest), true
	default:
		return fenced.Add(fenceAtLeisure), !r.settled() || r.floorAwaitsList()
	}
}

func (r *run) beginListLocks() *ListLocks {
	r.m.opts.Inbox.locksWanted.Store(false)
	return &ListLocks{step: r.m.begin(), fence: r.tracker.BeginFence()}
}

func (r *run) fenced(pruners []Pruner, ticket Ticket, now time.Time) {
	if r.schedule.fencedAt = now; r.starting != nil {
		r.fencedAtStart(pruners, ticket, now)
		return
	}
	r.pruners = r.pruners.listed(pruners, r.tracker.Last(), r.tail.floor)
	switch {
	case r.holes.unconfirmed != nil:
		r.confirmByList(now)
	case r.held == nil:
	case r.tracker.ReadWouldSettle():
		r.held.fenced = true
	default:
		r.publish(r.held.ticket)
	}
}
