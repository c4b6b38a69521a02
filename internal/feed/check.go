package feed

import (
	"context"
	"fmt"
	"slices"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// verdict is why a cursor is refused. The zero value accepts it.
type verdict struct {
	code   api.Code
	reason api.Reason
	// path names the check that decided, for the log.
	path string
	why  string
}

func otherHistory(path, why string) verdict {
	return verdict{code: api.CodeSnapshotRequired, reason: api.ReasonGeneration, path: path, why: why}
}

func lostToPruning(path, why string) verdict {
	return verdict{code: api.CodeSnapshotRequired, reason: api.ReasonPruned, path: path, why: why}
}

var ahead = verdict{code: api.CodeCursorAhead, path: "ahead", why: "it holds ids that this database has not reached; " +
	"it may have been restored from a backup, or Gapless may point at another copy"}

// checker holds one cursor against one snapshot of the table.
type checker struct {
	r *store.Reading
	t *tail
	c cursor.Cursor
	// vouched says that this session made the cursor, or has checked it before.
	vouched bool
	// anchor is the lowest surviving row among those that the cursor holds, if any.
	// Rows are pruned lowest first, so pruning has not reached anything above it.
	anchor idset.Set
	// doubt says that an id that is still open may have been pruned unseen.
	doubt bool
}

// check returns the cursor, now of this session, unless it must be refused.
func (f *Feed) check(ctx context.Context, r *store.Reading, t *tail, c cursor.Cursor) (cursor.Cursor, error) {
	k := checker{r: r, t: t, c: c, vouched: c.Reader == t.reader}
	v, err := k.run(ctx)
	switch {
	case err != nil:
		return c, err
	case v != verdict{}:
		return c, f.refuse(v, t, c)
	case k.doubt:
		c.Reader = 0 // so that it is checked again, until the id settles
	default:
		c.Reader, c.Ledger = t.reader, r.Ledger
	}
	c.History = t.history
	return c, nil
}

func (f *Feed) refuse(v verdict, t *tail, c cursor.Cursor) *api.Error {
	f.log.Warn("cursor refused", "code", v.code, "reason", v.reason, "path", v.path,
		"generation", generationText(t.history), "cursor_generation", generationText(c.History),
		"cursor_high", c.High, "cursor_open_ranges", len(c.Open.Ranges()), "floor", t.floor, "last", t.High)
	f.metrics.countRefusal(v)
	next := "Reload from /snapshot, or take cursor=now and then load your state"
	if v.code == api.CodeCursorAhead {
		next = "Check which database this is; if it is the right one, reload"
	}
	return &api.Error{Code: v.code, Reason: v.reason, Message: fmt.Sprintf("the cursor cannot be resumed: %s. %s", v.why, next)}
}

func generationText(h cursor.History) string {
	return fmt.Sprintf("%016x-%d", h.Generation, h.SequenceFile)
}

func (k *checker) run(ctx context.Context) (v verdict, err error) {
	if k.c.Generation != k.t.history.Generation {
		return otherHistory("generation", "it is from another table or cluster, or from before an id was reused"), nil
	}
	if !k.vouched || !k.recorded() {
		if k.anchor, err = k.r.Present(ctx, k.c.Done().Intersect(idset.Above(k.t.searchedFrom())), 1); err != nil {
			return v, err
		}
	}
	if !k.vouched {
		if v, err = k.history(ctx); err != nil || v != (verdict{}) {
			return v, err
		}
	}
	return k.losses(ctx)
}

// searchedFrom returns an id below which the cursor can hold no surviving row.
func (t *tail) searchedFrom() int64 {
	if t.Open.Empty() {
		return min(t.floor-1, t.High)
	}
	return min(t.floor, t.Open.Min()) - 1
}

// recorded reports whether every removal since the cursor's last check left a record.
func (k *checker) recorded() bool {
	return k.c.Ledger != 0 && k.c.Ledger == k.r.Ledger && !k.t.table.Partitioned
}

// fate is what became of a marked row.
type fate uint8

const (
	unmarked fate = iota
	intact
	replaced
	// pruned is absent, in a way that pruning explains.
	pruned
	// vanished is absent, though an older row survives and no record names it.
	vanished
)

// history checks that the rows which the cursor holds are this table's.
func (k *checker) history(ctx context.Context) (verdict, error) {
	c := k.c
	var fates [3]fate
	for i, mark := range []cursor.Mark{c.Top, c.Late, c.Ahead} {
		var err error
		if fates[i], err = k.fateOf(ctx, mark); err != nil {
			return verdict{}, err
		}
	}
	top, late, newest := fates[0], fates[1], fates[2]
	recognised := top == intact || late == intact && c.LateIsNewer
	pristine := top == unmarked && max(c.High, c.Clear) < k.t.table.Sequence.Min
	switch {
	case slices.Contains(fates[:], replaced):
		return otherHistory("fingerprint", "a row that it knows is now another; the database was restored, or the row was updated and the feed's fingerprint does not name its fixed columns"), nil
	case c.History != k.t.history && !recognised && !pristine:
		return otherHistory("timeline", "the database failed over or the sequence was restarted, and its newest row is gone"), nil
	case c.Timeline != k.t.history.Timeline && c.Done().Overlaps(k.t.revivable):
		return otherHistory("prepared", "the database failed over, and a prepared transaction may hold an id that it has passed"), nil
	case k.r.Issued != nil && c.High > *k.r.Issued, top == vanished && !recognised && *k.r.Top < c.Top.ID:
		return ahead, nil
	case top == vanished && !recognised, late == vanished, newest == vanished:
		return otherHistory("missing row", "a row that it knows is gone while older ones remain; the database was restored, or rows were deleted out of order"), nil
	}
	return verdict{}, nil
}

func (k *checker) fateOf(ctx context.Context, mark cursor.Mark) (fate, error) {
	if !mark.Exists() {
		return unmarked, nil
	}
	now, err := k.r.Mark(ctx, mark.ID)
	if err != nil {
		return 0, err
	}
	if now.Exists() {
		// An update changes xmin, but so does refilling a table whose sequence was restarted.
		mayBeUpdated := k.t.table.FixedColumns && k.c.SequenceFile == k.t.history.SequenceFile
		if now.Hash == mark.Hash && (now.Xmin == mark.Xmin || mayBeUpdated) {
			return intact, nil
		}
		return replaced, nil
	}
	records, err := k.r.Pruned(ctx, idset.Of(mark.ID), "")
	if k.anchor.Through(mark.ID).Empty() || !records.All().Empty() {
		return pruned, err
	}
	return vanished, err
}

// losses checks that no id which the cursor needs was pruned.
func (k *checker) losses(ctx context.Context) (verdict, error) {
	c, t := k.c, k.t
	records, err := k.r.Pruned(ctx, c.Needs(), c.Since)
	if err != nil {
		return verdict{}, err
	}
	if !records.Exact.Empty() {
		return lostToPruning("record", fmt.Sprintf("it needs id %d, which was pruned", records.Exact.Min())), nil
	}

	// An absent suspect may have been dead or pruned, and only a witness can say which.
	suspects := records.Spans.Union(k.unrecorded()).Intersect(idset.Above(c.Clear)).Minus(k.watchedDie())
	decided := t.Done().Union(idset.Above(t.High).Through(t.clear))
	present, err := k.r.AllPresent(ctx, suspects.Intersect(decided))
	if err != nil {
		return verdict{}, err
	}
	// Ids that the session has watched since they were handed out are above suspicion.
	unwatched := records.Spans
	if !k.vouched {
		unwatched = unwatched.Union(t.inherited)
	}
	doubtful := suspects.Minus(decided).Intersect(unwatched)
	k.doubt = !doubtful.Empty()

	// Doubt is carried only where a holder is the likelier cause: for ids that were in
	// flight when the cursor was made, and for those above a surviving row.
	if k.r.Top != nil {
		doubtful = doubtful.Minus(idset.Above(t.floor).Minus(records.Spans))
	}
	switch {
	case present && !doubtful.Overlaps(idset.Above(c.Issued)):
		return verdict{}, nil
	case present && !t.table.Sequence.Readable && k.r.Top == nil:
		return lostToPruning("empty table", "the table is empty, and only its sequence could tell whether rows were pruned unread; run "+t.table.Sequence.Grant), nil
	case k.recorded():
		return lostToPruning("span", "ids that it needs lie where the table was truncated, or below the floor of the prune records"), nil
	}
	return lostToPruning("inferred", "ids that it needs are gone, and nothing shows that they were rolled back rather than pruned"), nil
}

// unrecorded returns the needed ids that could have been removed with no record.
func (k *checker) unrecorded() idset.Set {
	tampered := k.c.Ledger != 0 && k.r.Ledger != 0 && k.c.Ledger != k.r.Ledger
	inDoubt := k.c.Reader == 0 // the anchor may have been delivered since, and be a late row
	switch {
	case k.recorded():
		return idset.Set{}
	case k.anchor.Empty() || tampered || inDoubt:
		return k.c.Needs()
	}
	return k.c.Needs().Through(k.anchor.Min())
}

// watchedDie returns the absent ids that the session knows were never rows.
func (k *checker) watchedDie() idset.Set {
	t := k.t
	dead := t.dead.Union(idset.Above(t.High).Through(t.clear).Minus(t.tainted))
	if k.vouched {
		return dead
	}
	return dead.Minus(t.inherited)
}
