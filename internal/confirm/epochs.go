package confirm

import "sync"

// maxGenerations bounds the breaches that are remembered, since any role can NOTIFY.
const maxGenerations = 2_048

// Breach records that the feed with this generation is now at least in that epoch,
// and tells the other sidecars, ahead of any question that a later wait asks them.
// It does not take the Hub's lock, so a feed may call it at any time.
func (h *Hub) Breach(generation uint64, epoch uint32) {
	if h.epochs.raise(generation, epoch, true) {
		h.sendSoon()
	}
}

// Epoch returns the highest epoch known for a generation, or 0. It does not take
// the Hub's lock.
func (h *Hub) Epoch(generation uint64) uint32 { return h.epochs.highest(generation) }

// epochs remembers the breaches of the premise. It outlasts connections, and is
// safe for concurrent use.
type epochs struct {
	// mu is taken last: nothing is called while it is held.
	mu sync.Mutex
	// known has at most maxGenerations entries.
	known map[uint64]*breach
	// clock counts uses, to put them in order.
	clock uint64
	// anyUntold is false only if no breach is untold.
	anyUntold bool
}

type breach struct {
	// epoch is above 0, and only rises.
	epoch uint32
	// used is the clock when a feed here last raised or read it; 0 if none has.
	used uint64
	// untold says that the next message must carry it.
	untold bool
}

func (e *epochs) highest(generation uint64) uint32 {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := e.known[generation]
	if b == nil {
		return 0
	}
	e.clock++
	b.used = e.clock
	return b.epoch
}

// raise reports whether the epoch is news. Own says that a feed here found the breach.
func (e *epochs) raise(generation uint64, epoch uint32, own bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := e.known[generation]
	if epoch == 0 || b != nil && epoch <= b.epoch {
		return false
	}
	if b == nil {
		e.makeRoom()
		b = &breach{}
		e.known[generation] = b
	}
	if b.epoch = epoch; own {
		e.clock++
		b.used, b.untold, e.anyUntold = e.clock, true, true
	}
	return true
}

// makeRoom forgets the breach that was used least recently. So a flood of made-up
// generations displaces only its own kind, and none that a feed here relies on.
func (e *epochs) makeRoom() {
	if len(e.known) < maxGenerations {
		return
	}
	victim, oldest := uint64(0), e.clock+1
	for generation, b := range e.known {
		if b.used < oldest {
			victim, oldest = generation, b.used
		}
		if oldest == 0 {
			break
		}
	}
	delete(e.known, victim)
}

// retell has the next message carry every breach.
func (e *epochs) retell() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range e.known {
		b.untold, e.anyUntold = true, true
	}
}

// takeUntold returns the records that the next message must carry.
func (e *epochs) takeUntold() (records []record) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.anyUntold {
		return nil
	}
	for generation, b := range e.known {
		if b.untold {
			records = append(records, record{kind: kindBreach, generation: generation, epoch: b.epoch})
		}
		b.untold = false
	}
	e.anyUntold = false
	return records
}

func (e *epochs) hasUntold() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.anyUntold
}
