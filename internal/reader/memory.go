package reader

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// answerBytes bounds the rows that are read from the table for answers. With
	// feed.ShelfBytes it makes the budget.
	answerBytes = 16 << 20
	// expressBytes of it are not for those who queue. A reader that keeps asking anew is
	// healthy, and finds them free even while a crowd that has stalled is worked off.
	expressBytes = answerBytes / 4
	// An answer over largeBytes does not count against that. There is one at a time.
	largeBytes = answerBytes / 2
	// Rows are read ahead only while answers hold less than spareBytes.
	spareBytes = answerBytes / 2
	// PieceBytes is how much of an answer is copied out for one write. Rows that fit
	// in one piece are done with before a reader can stall, so they need no claim.
	PieceBytes = 30 << 10

	// A parcel keeps its rows for a turn, however many others wait: shortestTurn, and
	// longer by its size. So readers that stall, however many, set the database to
	// reading only answerBytes in each turn, and each only once.
	shortestTurn       = 500 * time.Millisecond
	turnBytesPerSecond = 8 << 20
)

// memory is the budget for all that is buffered for subscribers. The zero value is ready.
type memory struct {
	// shelf has the feeds' recent rows. Parcels share those, and lose them with it.
	shelf feed.Shelf
	// shared finds the large rows that other answers hold. Each counts them all the same.
	shared store.LargeRows
	// drops counts the parcels that lost their rows, and cutOff the answers that were broken off.
	drops, cutOff atomic.Int64

	// mu guards the lanes and their claims. It is taken before a parcel's.
	mu                       sync.Mutex
	ordinary, express, large lane
}

// lane is the claims that compete for the same room.
type lane struct {
	used    int
	waiting list.List // of *claim
	// newestNext alternates. Those who wait longest are served in the end, and yet a
	// healthy reader need not wait behind a crowd that has stalled.
	newestNext bool
	// sending is the claims whose rows can be dropped: those on offer, and then the oldest first.
	sending list.List // of *claim
	// timer is for the end of a turn that someone waits for.
	timer *time.Timer
}

// claim is the room for one answer's rows. Until yield is called, one goroutine owns it.
type claim struct {
	memory *memory
	// lane is nil while the claim has never held anything.
	lane  *lane
	bytes int
	// kept is the rows of earlier pages, which fits adds to the present one's.
	kept int

	// wanted and granted are set once the claim has had to wait.
	wanted  int
	granted chan struct{}

	// These are set by yield.
	sending  *list.Element
	turnEnds time.Time
	drop     func()
}

func claimIn(e *list.Element) *claim { return e.Value.(*claim) } //nolint:forcetypeassert // see lane

// shelve counts a tail's new rows against the budget, before the tail is published.
func (m *memory) shelve(t *feed.Tail) { m.shelf.Keep(t) }

func (m *memory) newClaim() *claim { return &claim{memory: m} }

func (m *memory) laneFor(bytes int) *lane {
	if bytes > largeBytes {
		return &m.large
	}
	return &m.ordinary
}

// limit is 0 for the lane that takes one claim of any size.
func (m *memory) limit(l *lane) int {
	switch l {
	case &m.ordinary:
		return answerBytes - expressBytes
	case &m.express:
		return expressBytes
	}
	return 0
}

// inPieces rounds up, with something to spare, so that a claim grows in few steps.
func inPieces(bytes int) int { return (bytes + PieceBytes + PieceBytes/8) / PieceBytes * PieceBytes }

// fits is a store.Room. It does not wait, and takes nothing that others wait for.
func (c *claim) fits(page int) bool {
	bytes := c.kept + page
	if bytes <= max(c.bytes, PieceBytes) {
		return true
	}
	m := c.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	bytes = inPieces(bytes)
	switch l := m.laneFor(bytes); {
	case l == &m.large && c.lane == l && c.bytes > 0, l.waiting.Len() == 0 && m.makeRoom(l, c, bytes):
		m.resize(c, l, bytes)
	case c.wanted == 0 && bytes <= expressBytes && m.makeRoom(&m.express, c, bytes):
		m.resize(c, &m.express, bytes)
	default:
		return false
	}
	return true
}

// await gives up what the claim has, so that no two wait for each other, and waits for so many bytes.
func (c *claim) await(ctx context.Context, bytes int) error {
	m := c.memory
	m.mu.Lock()
	c.wanted, c.kept, c.granted = max(inPieces(bytes), c.bytes), 0, make(chan struct{})
	m.resize(c, nil, 0)
	l := m.laneFor(c.wanted)
	place := l.waiting.PushBack(c)
	m.admit(l)
	m.mu.Unlock()
	select {
	case <-c.granted:
		return nil
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	l.waiting.Remove(place)
	m.resize(c, nil, 0)
	m.admit(l)
	return ctx.Err()
}

// settle makes the claim what its rows take. They are there, whether or not they fit.
func (c *claim) settle(bytes int) {
	if bytes <= PieceBytes {
		c.release()
		return
	}
	m := c.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.lane == &m.express && bytes <= c.bytes {
		m.resize(c, c.lane, bytes)
	} else {
		m.resize(c, m.laneFor(bytes), bytes)
	}
}

// yield starts the claim's turn. After that, drop is called if another needs the room.
func (c *claim) yield(drop func()) {
	if c.lane == nil {
		return
	}
	m := c.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.bytes > 0 {
		c.drop, c.turnEnds = drop, time.Now().Add(shortestTurn+time.Duration(c.bytes)*time.Second/turnBytesPerSecond)
		c.sending = c.lane.sending.PushBack(c)
		m.admit(c.lane)
	}
}

// spare returns a claim for rows that nobody has asked for yet, or nil unless there is plenty of room.
func (m *memory) spare(bytes int) *claim {
	m.mu.Lock()
	defer m.mu.Unlock()
	if bytes = inPieces(bytes); m.ordinary.used+bytes > spareBytes || m.ordinary.waiting.Len() > 0 {
		return nil
	}
	c := m.newClaim()
	m.set(c, &m.ordinary, bytes)
	return c
}

// offer is settle and yield for such rows. They count however few they are, get no turn, and are the first to be dropped.
func (c *claim) offer(bytes int, drop func()) {
	m := c.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resize(c, m.laneFor(bytes), max(1, bytes))
	c.drop, c.sending = drop, c.lane.sending.PushFront(c)
	m.admit(c.lane)
}

// reclaim ends an offer, and reports whether the rows are still there.
func (c *claim) reclaim() bool {
	m := c.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.set(c, c.lane, c.bytes)
	return c.bytes > 0
}

// release may be called more than once, and from any goroutine once the rows are read.
func (c *claim) release() {
	if c.lane == nil {
		return
	}
	c.memory.mu.Lock()
	defer c.memory.mu.Unlock()
	c.memory.resize(c, nil, 0)
}

// resize passes on the room that the change leaves.
func (m *memory) resize(c *claim, l *lane, bytes int) {
	was := c.lane
	m.set(c, l, bytes)
	if was != nil {
		m.admit(was)
	}
}

func (m *memory) set(c *claim, l *lane, bytes int) {
	if c.lane != nil {
		c.lane.used -= c.bytes
	}
	if c.sending != nil {
		c.lane.sending.Remove(c.sending)
		c.sending, c.drop = nil, nil
	}
	if c.bytes = bytes; bytes > 0 {
		c.lane = l
		c.lane.used += bytes
	}
}

// makeRoom reports whether a claim can have so many bytes, and to that end drops the
// rows of parcels that have had their turn.
func (m *memory) makeRoom(l *lane, c *claim, bytes int) bool {
	for {
		others := l.used
		if c.lane == l {
			others -= c.bytes
		}
		if others == 0 || others+bytes <= m.limit(l) {
			return true
		}
		if l.sending.Len() == 0 || time.Now().Before(claimIn(l.sending.Front()).turnEnds) {
			return false
		}
		oldest := claimIn(l.sending.Front())
		oldest.drop()
		m.set(oldest, nil, 0)
	}
}

// admit serves those who wait, as far as there is room.
func (m *memory) admit(l *lane) {
	for l.waiting.Len() > 0 {
		next := l.waiting.Front()
		if l.newestNext {
			next = l.waiting.Back()
		}
		c := claimIn(next)
		if !m.makeRoom(l, c, c.wanted) {
			m.admitLater(l)
			return
		}
		l.waiting.Remove(next)
		l.newestNext = !l.newestNext
		m.set(c, l, c.wanted)
		close(c.granted)
	}
}

func (m *memory) admitLater(l *lane) {
	if l.sending.Len() == 0 {
		return // the next yield or release comes back here
	}
	wait := time.Until(claimIn(l.sending.Front()).turnEnds)
	if l.timer != nil {
		l.timer.Reset(wait)
		return
	}
	l.timer = time.AfterFunc(wait, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.admit(l)
	})
}

// load returns the bytes that answers hold, and how many wait for some.
func (m *memory) load() (bytes, waiting int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ordinary.used + m.express.used + m.large.used, m.ordinary.waiting.Len() + m.large.waiting.Len()
}
