package tracker

import (
	"time"

	"github.com/gapless-feed/gapless/internal/idset"
)

// Holder is a transaction that holds the lock that nextval takes.
type Holder struct {
	// Name is its virtualtransaction, which it keeps when it is prepared.
	Name string
	// PID is 0 for a prepared transaction.
	PID         uint32
	Application string
}

// bound is how far the ids had come at one moment.
type bound struct{ last, issued int64 }

func (b bound) min(other bound) bound {
	return bound{min(b.last, other.last), min(b.issued, other.issued)}
}

// fence is the proof for writers of any kind. Whoever holds an id that was handed
// out before the locks were listed is on that list; once all of them have ended,
// a later snapshot decides the id.
//
// Rather than keep each list, it keeps for each holder the bound of the last list
// that it was not on: every id that it holds is above that.
type fence struct {
	holders map[string]holding
	// listed is the bound that was known before the latest list was read.
	listed bound
	// passed is the bound through which no running transaction holds an id.
	passed bound
}

type holding struct {
	Holder
	above bound
	since time.Time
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

// BeginFence must be called before the locks are listed.
func (t *Tracker) BeginFence() *PendingFence {
	return &PendingFence{fence: &t.fence, known: bound{t.last, t.issued}}
}

// Apply takes in the holders of the sequence's lock, once. Lists must be applied in
// the order that they were read.
func (p *PendingFence) Apply(holders []Holder, now time.Time) {
	f := p.fence
	p.fence = nil
	passed, current := p.known, make(map[string]holding, len(holders))
	for _, holder := range holders {
		h, seen := f.holders[holder.Name]
		if !seen {
			h = holding{above: f.listed, since: now}
			if holder.PID == 0 {
				h.above = f.passed // holds even if preparing had renamed an older holder
			}
		}
		h.Holder = holder
		current[holder.Name] = h
		passed = passed.min(h.above)
	}
	f.holders, f.listed, f.passed = current, p.known, passed
}

// Fence is BeginFence and its Apply, for a caller who knows that the holders were
// listed after every read that the tracker has been told of.
func (t *Tracker) Fence(holders []Holder, now time.Time) { t.BeginFence().Apply(holders, now) }
