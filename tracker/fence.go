package tracker

import (
	"time"

	"github.com/gapless-feed/gapless/internal/idset"
)

// bound is how far the ids had come at one moment: the highest that was known to
// have committed, and the highest that was known to have been handed out.
//
// Only the first lets an id die. After setval(max(id)), which is common, the ids
// between the two are handed out again.
type bound struct{ last, issued int64 }

func (b bound) min(other bound) bound {
	return bound{min(b.last, other.last), min(b.issued, other.issued)}
}

// fence is the proof for writers of any kind. Whoever holds an id that was handed
// out before the locks were listed is on that list; once all of them have ended,
// a later snapshot decides the id.
//
// Rather than keep each list, it keeps for each holder the ids that it may hold. Those
// are all above the last list that it was not on, and none was handed out while it idled.
//
// The lock is the one that nextval takes on the sequence. It lasts until the top-level
// transaction ends, through savepoints and PREPARE TRANSACTION. A transaction that never
// touched the sequence is on no list, however long it runs.
type fence struct {
	holders map[string]*holding
	// lists counts those that have been applied.
	lists uint64
	// listed is the bound that was known before the latest list was read.
	listed bound
	// passed is the bound through which no running transaction holds an id.
	passed bound
	// free is the ids through listed.last that no running transaction holds. It has all
	// through passed.last.
	free idset.Set
}

func newFence() fence {
	nothing := bound{idset.MinID, idset.MinID}
	return fence{listed: nothing, passed: nothing}
}

// PendingFence is how far the ids had come before the locks were listed. The list
// says nothing of ids that the tracker learns of afterwards.
type PendingFence struct {
	// fence is nil once the list has been applied.
	fence *fence
	known bound
}

// BeginFence must be called before the locks are listed, and the holders' states read.
func (t *Tracker) BeginFence() *PendingFence {
	return &PendingFence{fence: &t.fence, known: bound{t.top, t.issued}}
}

// Apply takes in the holders of the sequence's lock, once. Lists must be applied in
// the order that they were read.
func (p *PendingFence) Apply(holders []Holder, now time.Time) {
	f := p.fence
	p.fence = nil
	f.lists++
	current := make(map[string]*holding, len(holders))
	var newlyPrepared []*holding
	for _, holder := range holders {
		h, seen := f.holders[holder.Name]
		if !seen {
			h = &holding{above: f.listed, since: now}
			if holder.PID == 0 {
				newlyPrepared = append(newlyPrepared, h)
			}
		}
		h.relist(holder, f.lists, p.known.last)
		current[holder.Name] = h
	}
	// This holds even if preparing had renamed an older holder.
	for name, gone := range f.holders {
		if current[name] == nil && gone.PID != 0 {
			for _, h := range newlyPrepared {
				h.above = h.above.min(gone.above)
			}
		}
	}

	f.holders, f.listed, f.passed, f.free = current, p.known, p.known, idset.Between(idset.MinID, p.known.last)
	for _, h := range current {
		f.passed, f.free = f.passed.min(h.above), f.free.Minus(h.mayHold(f.free))
	}
}

// locate gives the sequence's position to the holders that were idle on one of the
// first so many lists, all of which were read before it was.
func (f *fence) locate(position int64, lists uint64) {
	for _, h := range f.holders {
		if h.awaitsPosition() && h.idleList <= lists {
			h.position = &position
		}
	}
}

// Fence is BeginFence and its Apply, for a caller who knows that the holders were
// listed after every read that the tracker has been told of.
func (t *Tracker) Fence(holders []Holder, now time.Time) { t.BeginFence().Apply(holders, now) }

// Listed returns the highest id that was known to have committed before the latest list
// of the locks, and the highest that was known to have been handed out.
func (t *Tracker) Listed() (committed, issued int64) {
	return t.fence.listed.last, t.fence.listed.issued
}

// AwaitsPosition reports whether an idle holder may be taken to hold every id that is
// handed out until a read gives the sequence's Position.
func (t *Tracker) AwaitsPosition() bool {
	for _, h := range t.fence.holders {
		if h.awaitsPosition() {
			return true
		}
	}
	return false
}
