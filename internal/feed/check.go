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
	// partitions are the table's, if it is partitioned and set up.
	partitions []uint32
	// doubt spans the ids that are still open and may have been pruned unseen.
	doubt idset.Set
	// fates are those of the top, late and ahead marks, unless the cursor is vouched for.
	fates [3]fate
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
	}
	if r.Ledger != 0 && r.Ledger != c.Ledger {
		// From now on, a marked row that is gone with no record shows a restore.
		for i, mark := range marksOf(&c) {
			if k.fates[i] == pruned {
				*mark = cursor.Mark{}
			}
		}
	}
	c.History, c.Reader, c.Doubt = t.history, t.reader, k.doubt
	c.Ledger, c.Partitions = r.Ledger, cursor.PartitionsOf(k.partitions)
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
	return &api.Error{Code: v.code, Reason: v.reason, Message: fmt.Sprintf("the subscriber cannot go on: %s. %s", v.why, next)}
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
	if k.t.table.Partitioned && k.r.Ledger != 0 {
		if k.partitions, err = k.r.Partitions(ctx); err != nil {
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
	// vanished is absent and named by no record, though all pruning leaves one or an older row survives.
	vanished
)

func marksOf(c *cursor.Cursor) [3]*cursor.Mark { return [3]*cursor.Mark{&c.Top, &c.Late, &c.Ahead} }

// history checks that the rows which the cursor holds are this table's.
func (k *checker) history(ctx context.Context) (verdict, error) {
	c := k.c
	for i, mark := range marksOf(&c) {
		var err error
		if k.fates[i], err = k.fateOf(ctx, *mark); err != nil {
			return verdict{}, err
		}
	}
	top, late, newest := k.fates[0], k.fates[1], k.fates[2]
	recognised := top == intact || late == intact && c.LateIsNewer
	// A failover can take nothing from a cursor that has passed no id.
	pristine := top == unmarked && max(c.High, c.Clear) < k.t.table.Sequence.Min && c.SequenceFile == k.t.history.SequenceFile
	switch {
	case slices.Contains(k.fates[:], replaced):
		return otherHistory("fingerprint", "a row that it knows is now another; the database was restored, or the row was updated and the feed's fingerprint does not name its fixed columns"), nil
	case c.History != k.t.history && !recognised && !pristine:
		return otherHistory("timeline", "the database failed over or the sequence was restarted, and no row shows that nothing was lost"), nil
	case c.Timeline != k.t.history.Timeline && c.Done().Overlaps(k.t.revivable):
		return otherHistory("prepared", "the database failed over, and a prepared transaction may hold an id that it has passed"), nil
	case k.r.Issued != nil && c.High > *k.r.Issued, top == vanished && !recognised && (k.r.Top == nil || *k.r.Top < c.Top.ID):
		return ahead, nil
	case top == vanished && !recognised, late == vanished, newest == vanished:
		return otherHistory("missing row", "a row that it knows is gone, and pruning does not explain it; the database was restored, or rows were deleted out of order"), nil
	case newest == pruned && k.r.Ledger == 0 && c.Needs().Contains(c.Ahead.ID):
		return lostToPruning("missing row", fmt.Sprintf("it needs id %d, which had committed and was pruned or lost in a restore", c.Ahead.ID)), nil
	}
	return verdict{}, nil
}

func (k *checker) fateOf(ctx context.Context, mark cursor.Mark) (fate, error) {
	if !mark.Exists() {
		return unmarked, nil
	}
	now, sameContent, err := k.r.Recognise(ctx, mark)
	if err != nil {
		return 0, err
	}
	if now.Exists() {
		// An update changes xmin, but so does refilling a table whose sequence was restarted.
		mayBeUpdated := k.t.table.FixedColumns && k.c.SequenceFile == k.t.history.SequenceFile
		if sameContent && (now.Xmin == mark.Xmin || mayBeUpdated) {
			return intact, nil
		}
		return replaced, nil
	}
	records, err := k.r.Pruned(ctx, idset.Of(mark.ID), "")
	if !k.recorded() && k.anchor.Through(mark.ID).Empty() || !records.All().Empty() {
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
	suspects := records.Spans.Union(k.unrecorded()).Union(c.Doubt.Intersect(c.Needs())).Intersect(idset.Above(c.Clear)).Minus(k.watchedDie())
	decided := t.Done().Union(idset.Above(t.High).Through(t.clear))
	present, err := k.r.AllPresent(ctx, suspects.Intersect(decided))
	if err != nil {
		return verdict{}, err
	}
	doubtful := suspects.Minus(decided).Intersect(records.Spans.Union(k.unwatched()))
	if !doubtful.Empty() {
		k.doubt = idset.Between(doubtful.Min(), doubtful.Max())
	}
	switch {
	case present && doubtful.Minus(k.likelyHeld(records.Spans)).Empty():
		return verdict{}, nil
	case present && !t.table.Sequence.Readable && k.r.Top == nil:
		return lostToPruning("empty table", "the table is empty, and only its sequence could tell whether rows were pruned unread; run "+t.table.Sequence.Grant), nil
	case k.recorded():
		return lostToPruning("span", "ids that it needs lie where the table was truncated, or below the floor of the prune records"), nil
	}
	return lostToPruning("inferred", "ids that it needs are gone, and nothing shows that they were rolled back rather than pruned"), nil
}

// likelyHeld returns the ids whose absence a holder explains better than pruning.
// For those, doubt is carried until they settle; for any other, it is a reload now.
func (k *checker) likelyHeld(spans idset.Set) idset.Set {
	inFlight := idset.Between(idset.MinID, k.c.Issued).Union(k.c.Doubt)
	switch {
	case k.r.Top == nil:
		return inFlight
	case !k.c.Top.Exists():
		return inFlight.Union(idset.Above(idset.MinID).Minus(spans)) // nothing that it knows of is gone
	}
	return inFlight.Union(idset.Above(k.t.floor).Minus(spans))
}

// unrecorded returns the needed ids that could have been removed with no record.
func (k *checker) unrecorded() idset.Set {
	// Whoever goes round the triggers may not have gone lowest first either.
	bypassed := k.c.Ledger != 0 && k.r.Ledger != 0 && (k.c.Ledger != k.r.Ledger || !k.c.Partitions.AllAmong(k.partitions))
	switch {
	case k.recorded():
		return idset.Set{}
	case k.anchor.Empty() || bypassed:
		return k.c.Needs()
	}
	return k.c.Needs().Through(k.anchor.Min())
}

// unwatched returns the ids that could have been pruned after the cursor was made
// and before the session began.
func (k *checker) unwatched() idset.Set {
	if k.vouched {
		return k.t.inherited.Intersect(k.c.Doubt)
	}
	return k.t.inherited
}

// watchedDie returns the absent ids that the session knows were never rows.
func (k *checker) watchedDie() idset.Set {
	t := k.t
	return t.dead.Union(idset.Above(t.High).Through(t.clear).Minus(t.tainted)).Minus(k.unwatched())
}
