package feed

import (
	"fmt"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Condition says whether a feed is served, and if not, why.
type Condition struct {
	State  api.State
	Reason string
}

// The conditions that need no reason from the database.
var (
	Live     = Condition{State: api.StateLive}
	Starting = Condition{State: api.StateWaiting, Reason: "it is starting"}
)

// View is what a Machine published. It never changes.
type View struct {
	Condition
	// Serving says that Tail is current. Otherwise Tail is the last one that was, or nil.
	Serving bool
	Tail    *Tail
	// Ticket is the latest request for a read that this view answers.
	Ticket Ticket
}

// Differs reports whether a subscriber who waits on old could now be told more.
func (v *View) Differs(old *View) bool {
	if v.Condition != old.Condition || v.Serving != old.Serving || !v.Serving {
		return v.Condition != old.Condition || v.Serving != old.Serving
	}
	t, was := v.Tail, old.Tail
	return t.Issuer != was.Issuer || t.High != was.High || t.Complete != was.Complete || t.doubtedAt != was.doubtedAt ||
		!t.Open.Equal(was.Open) || !t.doubted.Equal(was.doubted) || t.horizon != was.horizon || t.clear != was.clear && t.clear > t.High
}

// Tail is the table as of one read, with what the run had learnt by then.
type Tail struct {
	// Issuer names the run. It is in every cursor that the run has made or checked.
	Issuer cursor.Issuer
	// Table and Counter must be the same in any snapshot that is used with this tail.
	Table   Table
	Counter int64
	// generation is of Table and Counter alone; history's has the epoch added.
	generation uint64
	history    cursor.History
	// earlierFiles are the sequence's files before changes that the run found harmless.
	earlierFiles []earlierFile

	// Position is done with every id that is settled.
	cursor.Position
	limits limits
	// oldThrough is the id through which open ids are old holes. It never falls.
	oldThrough int64
	horizon    horizon
	// marks follow the order in which rows were read.
	marks cursor.Marks
	// Complete says that the read reached the end of the table, so that the settled
	// rows are exactly those that had committed at one instant.
	Complete bool
	// ReadAt is when the read began, or the latest glance that stood in for one.
	// OpenSince is when the oldest open id was found
	// missing, if any is open.
	ReadAt, OpenSince time.Time
	// snapshot is the read's, and ended is its count.
	snapshot cursor.Snapshot
	ended    cursor.Ended
	// found is the ids of the rows that the read brought.
	found idset.Set

	// issued is the highest id known to have been handed out; at least High.
	issued int64
	// clear is the id through which no id has a holder. It can lie above High.
	clear int64
	// floor is the lowest row. If the table is empty, it is the next id that can have one.
	floor int64
	empty bool
	// prunedThrough is the highest id in any prune record; idset.MinID if there is none.
	prunedThrough int64

	// recent is some of the rows that were read last, and that were not seen to be pruned.
	recent buffer
	// dead is ids that can no longer commit, and that the run never saw as rows. From
	// knownFrom on it has them all, so every other settled id there was a row.
	dead      idset.Set
	knownFrom int64
	// doubted is the dead and unsettled ids that may have been rows at some time up to
	// doubtedAt. No dead or unsettled id has been a row since then, and the others never.
	doubted   idset.Set
	doubtedAt cursor.Ended
	// detached is those of them that may have committed into a partition as it left.
	// No older row vouches for them.
	detached idset.Set
	// unchangedSince is since when the lowest row has been the same, with no sign of a deletion.
	unchangedSince cursor.Ended
	// unsupportedThrough is the highest id that may still commit and has no older row
	// to vouch for it; idset.MinID if there is none.
	unsupportedThrough int64
	// noneEarly says that such an id may have been deleted before any sign. The rows that
	// have committed since it was missed must not vouch for it on another sidecar either.
	noneEarly  bool
	milestones milestones
	pruners    prunerFence
	// outOfOrder is as in habits.
	outOfOrder bool
	// preparedAtStart is the ids that were open when the run began, if a prepared
	// transaction held any. A lossy failover can bring back one that was rolled back.
	preparedAtStart idset.Set
}

// earlierFile is a file that the sequence had before it was altered.
type earlierFile struct {
	file uint32
	// settled is how far the run had come by then. Of other ids it cannot tell whether
	// the change handed them out a second time.
	settled cursor.Position
}

// knowsSequence reports whether no id that the cursor has passed can have been handed
// out again by a change to the sequence.
func (t *Tail) knowsSequence(c cursor.Cursor) bool {
	return c.SequenceFile == t.history.SequenceFile || slices.ContainsFunc(t.earlierFiles, func(e earlierFile) bool {
		return e.file == c.SequenceFile && !c.Done().Overlaps(e.settled.Needs())
	})
}

// clearOf returns the cursor's Clear, unless the sequence has been altered since.
func (t *Tail) clearOf(c cursor.Cursor) int64 {
	if c.SequenceFile != t.history.SequenceFile {
		return t.Table.Sequence.Min - 1
	}
	return c.Clear
}

func (t *Tail) epoch() uint32 { return uint32(t.history.Generation - t.generation) }

func (t *Tail) life() cursor.ServerLife {
	life, _ := t.Issuer.Life()
	return life
}

// Continues reports whether what an earlier tail had settled still holds.
func (t *Tail) Continues(earlier *Tail) bool {
	return t.Issuer == earlier.Issuer && t.history == earlier.history && t.LowestNeeded() >= earlier.LowestNeeded()
}

// Generation names the tail's history for people.
func (t *Tail) Generation() string { return GenerationText(t.history) }

// GenerationText names a history for people.
func GenerationText(h cursor.History) string {
	return fmt.Sprintf("%016x-%d", h.Generation, h.SequenceFile)
}

// Floor returns the lowest id that can still be replayed.
func (t *Tail) Floor() int64 { return t.floor }

// statusDeadRanges is how many dead ranges a status lists.
const statusDeadRanges = 200

// Describe fills in what a status says of the table.
func (t *Tail) Describe(status *api.FeedStatus) {
	status.Generation, status.Setup = t.Generation(), t.Table.SetupID != 0
	status.Floor, status.Last, status.Open = t.floor, t.High, t.Open.Newest(t.limits.cursor)
	if t.prunedThrough <= t.clear {
		status.Last = max(t.High, t.prunedThrough) // the highest committed row may be gone
	}
	// Below the floor, an id in doubt was most likely pruned.
	status.Dead, status.KnownFrom = t.dead.Minus(t.doubted.Through(t.floor)), t.knownFrom
	if len(status.Dead.Ranges()) > statusDeadRanges {
		status.Dead = status.Dead.Newest(statusDeadRanges)
		status.KnownFrom = max(status.KnownFrom, status.Dead.Min())
	}
}
