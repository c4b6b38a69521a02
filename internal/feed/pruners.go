package feed

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// A prune passes over a row that commits after its snapshot was taken. If that row is the
// lowest, the prune shows no sign, and the row would vouch for the ids above it. But from its
// snapshot to its end, a prune is listed as a Pruner. So once all who were listed after a
// row committed are gone, every prune that is still to commit sees the row.

// Pruner is another transaction that may be pruning a table: it holds a snapshot, or has
// an xid and the table's write lock.
type Pruner struct {
	// Name and XID are as in tracker.Holder.
	Name string
	XID  uint32
	// Locked says that it has the write lock. Without it, it has begun no DELETE.
	Locked bool
	// Xmin counts only without the lock. Its snapshot sees every transaction below this one.
	Xmin uint32
}

// among returns the pruner as another list has it.
func (p Pruner) among(list []Pruner) (Pruner, bool) {
	if i := slices.IndexFunc(list, func(other Pruner) bool { return other.Name == p.Name }); i >= 0 {
		return list[i], true
	}
	return Pruner{}, false
}

// prunerFence finds the rows that no prune can pass over any more. It is never changed in place.
type prunerFence struct {
	// The rows below seenBelow are such rows. Those below awaitedBelow will be, once
	// the awaited are gone. A row that is found later lowers both.
	seenBelow, awaitedBelow int64
	awaited                 []Pruner
	// changes counts the lists after which a prune may have committed unseen.
	changes uint64
}

var noRowsSeen = prunerFence{seenBelow: idset.MinID, awaitedBelow: idset.MinID}

// listed returns the fence after a list of the pruners. No row above last had been found by then.
func (p prunerFence) listed(pruners []Pruner, last, floor int64) prunerFence {
	left := slices.DeleteFunc(slices.Clone(pruners), func(now Pruner) bool {
		_, awaited := now.among(p.awaited)
		return !awaited
	})
	if len(left) == 0 {
		p.seenBelow = p.awaitedBelow
	}
	switch {
	case len(left) == 0, floor >= p.awaitedBelow && floor <= last:
		p.awaitedBelow, left = last+1, pruners
		p.changes++
	case len(left) < len(p.awaited):
		p.changes++
	}
	if p.awaited = left; len(left) == 0 {
		p.seenBelow = p.awaitedBelow
	}
	return p
}

// awaitsWriter reports whether one of the awaited may have begun its DELETE.
func (p prunerFence) awaitsWriter() bool {
	return slices.ContainsFunc(p.awaited, func(other Pruner) bool { return other.Locked })
}

// seenAmong returns the id below which every prune that is still to commit sees the rows of a
// page, which was read in s. So a long query holds back only the rows that are younger than it.
func (p prunerFence) seenAmong(page Page, s cursor.Snapshot) int64 {
	below := idset.MinID
	if p.awaitsWriter() {
		return below
	}
	// Ages wrap around as xids do, which can only make an ancient row look young.
	xmax, oldest := s.Xmax(), uint32(0)
	for _, other := range p.awaited {
		oldest = max(oldest, xmax-other.Xmin)
	}
	for i := range page.Events {
		row := page.Events[i].Mark
		if row.ID >= p.awaitedBelow || xmax-row.Xmin <= oldest {
			break
		}
		below = row.ID + 1
	}
	return below
}

func (p prunerFence) after(found idset.Set) prunerFence {
	if !found.Empty() {
		p.seenBelow, p.awaitedBelow = min(p.seenBelow, found.Min()), min(p.awaitedBelow, found.Min())
	}
	return p
}

// FloorAwaitsPruners reports whether a prune that leaves no record may yet pass over the lowest row, which has been read.
func (t *Tail) FloorAwaitsPruners() bool {
	return !t.recordsAll() && t.IsDone(t.floor) && t.floor >= t.pruners.seenBelow
}

// needsPruners reports whether prunesShow needs a list, since a snapshot tells only of those with an xid.
func (t *Tail) needsPruners() bool {
	return t.FloorAwaitsPruners() && slices.ContainsFunc(t.pruners.awaited, func(p Pruner) bool { return p.XID == 0 })
}

// prunesShow reports whether any prune that has committed between unchangedSince and
// a reading has taken the lowest row.
func (t *Tail) prunesShow(f facts) bool {
	mayHaveEnded := func(p Pruner) bool {
		listed := true
		if p.XID == 0 { // PostgreSQL drops its name as its commit becomes visible
			p, listed = p.among(f.pruners)
		}
		return !listed || p.XID != 0 && !f.Snapshot.Running(p.XID)
	}
	return t.IsDone(t.floor) && (!t.FloorAwaitsPruners() || t.floor < t.pruners.awaitedBelow && !slices.ContainsFunc(t.pruners.awaited, mayHaveEnded))
}

// followPruners takes into the tail the fence as it was before a read.
func (r *run) followPruners(before prunerFence, found idset.Set) {
	t := &r.tail
	if t.pruners = t.pruners.after(found); t.FloorAwaitsPruners() && before.changes != t.pruners.changes {
		t.unchangedSince = t.ended
	}
	t.pruners, r.pruners = before.after(found), r.pruners.after(found)
}

// floorAwaitsList reports whether another list can tell more of the lowest row. What the
// lists have told is taken in by the next read, so an idle table is not read for it.
func (r *run) floorAwaitsList() bool {
	return r.tail.FloorAwaitsPruners() && r.tail.floor >= r.pruners.seenBelow
}
