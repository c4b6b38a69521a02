package feed

import (
	"sync"
	"sync/atomic"

	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// maxObservations bounds the queue. Past it observations are dropped, which costs
// time but no event: their ids fall to the fence.
const maxObservations = 1 << 15

// Ticket numbers a request for a read. A view answers every ticket up to its own
// with a snapshot that was taken after the ticket was.
type Ticket uint64

// Inbox is the only way to tell a Machine anything between its steps. The machine
// empties it at the points that its proofs allow, so no caller can get the order
// wrong. Its methods are safe for concurrent use, and never block.
type Inbox struct {
	// Notify is called when the machine may have a step to take sooner than it said.
	Notify func()

	// tickets is the latest one, and readTicket the latest that no glance may answer.
	// They change under mu, readTicket first.
	tickets, readTicket atomic.Uint64
	// wakes counts the hints since the latest read began.
	wakes                                     atomic.Int64
	locksWanted, inspectionWanted, sawDeleted atomic.Bool
	// cover is nil unless a commit has yet to be judged against the read that went ahead of it.
	cover atomic.Pointer[cover]
	// behind is the backend that the next read is parked behind, or 0.
	behind atomic.Uint32

	mu           sync.Mutex
	observations []tracker.Observation
	// dropped counts the observations that did not fit since the queue was last emptied.
	dropped int
	// named spans the ids that Named has been given since they were last taken.
	named idset.Set
}

// RequestRead has the tail read at once.
func (in *Inbox) RequestRead() Ticket { return in.request(true) }

// RequestGlance is RequestRead, but a Glance that finds nothing new will do.
func (in *Inbox) RequestGlance() Ticket { return in.request(false) }

func (in *Inbox) request(read bool) Ticket {
	in.mu.Lock()
	if read {
		in.readTicket.Store(in.tickets.Load() + 1)
	}
	ticket := Ticket(in.tickets.Add(1))
	in.mu.Unlock()
	in.Notify()
	return ticket
}

// RequestInspection has the catalog read in the next step. It is for the driver, and so does not notify.
func (in *Inbox) RequestInspection() { in.inspectionWanted.Store(true) }

// RequestLocks has the holders of ids listed at once.
func (in *Inbox) RequestLocks() {
	in.locksWanted.Store(true)
	in.Notify()
}

// Wake has the tail read soon. A flood of wakes shares reads.
func (in *Inbox) Wake() {
	if in.wakes.Add(1) == 1 {
		in.Notify()
	}
}

// Deleted says that the proxy saw a statement delete from the table.
func (in *Inbox) Deleted() { in.sawDeleted.Store(true) }

// Observe takes an observation from the proxy.
func (in *Inbox) Observe(o tracker.Observation) {
	if filling := in.queue(o); filling || o.Kind == tracker.Ended {
		in.Wake()
	}
}

func (in *Inbox) queue(o tracker.Observation) (filling bool) {
	if o.Kind == tracker.Ended || o.Kind == tracker.Abandoned {
		in.behind.CompareAndSwap(o.Session.PID, 0) // or the read would wait for its next transaction
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.observations) < maxObservations {
		in.observations = append(in.observations, o)
	} else {
		in.dropped++
	}
	return len(in.observations) >= maxObservations/4
}

// Named is Wake, with word that rows may have committed among these ids. It settles
// none of them, and only has the settled ones looked at again.
func (in *Inbox) Named(ids idset.Set) {
	in.mu.Lock()
	in.named = in.named.Span(ids)
	in.mu.Unlock()
	in.Wake()
}

func (in *Inbox) takeNamed() (ids idset.Set) {
	in.mu.Lock()
	defer in.mu.Unlock()
	ids, in.named = in.named, idset.Set{}
	return ids
}

func (in *Inbox) ticket() Ticket { return Ticket(in.tickets.Load()) }

// takeObservations empties the queue, which goes on in spare's memory.
func (in *Inbox) takeObservations(spare []tracker.Observation) (batch []tracker.Observation, dropped int) {
	clear(spare)
	in.mu.Lock()
	defer in.mu.Unlock()
	batch, dropped = in.observations, in.dropped
	in.observations, in.dropped = spare[:0], 0
	return batch, dropped
}
