package reader

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// portionBytes is about how much of a parcel is read again at a time.
const portionBytes = 256 << 10

var errRowsChanged = errors.New("the rows were pruned or changed while the reader stalled")

// Parcel is the rows of one answer, on their way to a reader that may be slow. From the
// first Take on, the memory budget can drop them at any time. They are then read again,
// if and when the reader wants more, so one that has stalled costs nothing further.
//
// One goroutine uses it. A nil Parcel has no rows.
type Parcel struct {
	feed *Feed
	// shelved is the tail that the rows are shared with, until the first Take; else nil.
	shelved *feed.Tail
	// room is the claim for events. yielded says that its turn has begun.
	room    *claim
	yielded bool
	// stopWatching undoes what newParcel and Take have registered.
	stopWatching []func() bool

	mu sync.Mutex
	// events and then dropped are what has not been taken.
	events  []feed.Event
	dropped []portion
}

// portion stands for rows that are not in memory.
type portion struct {
	ids    idset.Set
	bytes  int
	digest uint64
}

// newParcel takes over room, and gives it up when ctx ends, if not before.
func (f *Feed) newParcel(ctx context.Context, events []feed.Event, room *claim, shelved *feed.Tail) *Parcel {
	if len(events) == 0 {
		return nil
	}
	p := &Parcel{feed: f, events: events, room: room, shelved: shelved}
	if room.lane != nil {
		p.stopWatching = append(p.stopWatching, context.AfterFunc(ctx, room.release))
	}
	return p
}

// Look shows all the events, which must not be kept. It comes before any Take.
func (p *Parcel) Look(at func([]feed.Event)) {
	if p != nil {
		at(p.events)
	}
}

// Narrow leaves only the events that choose returns, in their order. It comes before any Take.
func (p *Parcel) Narrow(choose func([]feed.Event) []feed.Event) { p.events = choose(p.events) }

// Take shows copyOut some of the next events, which it must not keep, and reports whether any
// are left. copyOut must not block. It returns how many it has finished with; the others come again.
func (p *Parcel) Take(ctx context.Context, copyOut func([]feed.Event) (finished int)) (more bool, err error) {
	if p == nil {
		return false, nil
	}
	p.mu.Lock()
	if len(p.events) == 0 {
		next := p.dropped[0]
		p.mu.Unlock()
		events, err := p.readAgain(ctx, next)
		if err != nil {
			return false, err
		}
		p.mu.Lock()
		p.events, p.dropped = events, p.dropped[1:]
	}
	if p.events = p.events[copyOut(p.events):]; len(p.events) == 0 {
		p.events = nil
	}
	left := p.events
	more = left != nil || len(p.dropped) > 0
	p.mu.Unlock()

	switch {
	case left == nil:
		p.Close()
	case !p.yielded:
		p.yield(left)
	}
	return more, nil
}

// yield lets the rows be dropped, when their turn is over or the shelf is done with them.
func (p *Parcel) yield(left []feed.Event) {
	p.yielded = true
	room := p.room
	if p.shelved != nil {
		p.stopWatching = append(p.stopWatching, p.shelved.OnLeavingShelf(feed.IDsOf(left), func() {
			p.drop()
			room.release()
		}))
		p.shelved = nil
	}
	room.yield(p.drop)
}

// Close gives up the memory. It can be called more than once.
func (p *Parcel) Close() {
	if p == nil {
		return
	}
	for _, stop := range p.stopWatching {
		stop()
	}
	p.stopWatching, p.shelved = nil, nil
	p.room.release()
}

// drop replaces the events with what it takes to read them again. Any goroutine may call it.
func (p *Parcel) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.events) == 0 {
		return
	}
	var portions []portion
	for first, last, bytes := 0, 0, 0; last < len(p.events); last++ {
		if bytes += p.events[last].Size(); bytes >= portionBytes || last == len(p.events)-1 {
			events := p.events[first : last+1]
			portions = append(portions, portion{ids: feed.IDsOf(events), bytes: bytes, digest: p.digest(events)})
			first, bytes = last+1, 0
		}
	}
	p.events, p.dropped = nil, append(portions, p.dropped...)
	p.feed.reader.memory.drops.Add(1)
}

// digest is the same only for the same text: some of it may have been sent, and its length promised.
func (p *Parcel) digest(events []feed.Event) uint64 {
	sum := xxhash.New()
	for i := range events {
		e := &events[i]
		text := e.Hash
		if len(p.feed.config.Fingerprint) > 0 { // then the mark is of some columns only
			text = xxhash.Sum64(e.Row)
		}
		var facts [3*8 + 1]byte
		binary.LittleEndian.PutUint64(facts[0:], uint64(e.ID))
		binary.LittleEndian.PutUint64(facts[8:], uint64(len(e.Row)))
		binary.LittleEndian.PutUint64(facts[16:], text)
		facts[24] = byte(e.Fault)
		_, _ = sum.Write(facts[:]) // it cannot fail
	}
	return sum.Sum64()
}

// readAgain reads a portion under a new claim.
func (p *Parcel) readAgain(ctx context.Context, want portion) (events []feed.Event, err error) {
	p.Close()
	f := p.feed
	p.room, p.yielded = f.reader.memory.newClaim(), false
	read := func(v *view) error {
		return f.withReading(ctx, v, cursor.Cursor{}, p.room, func(ctx context.Context, r *store.Reading) (err error) {
			events, _, err = readRows(ctx, r, p.room, want.ids, nil)
			return err
		})
	}
	if err := p.room.await(ctx, want.bytes); err != nil {
		return nil, err
	}
	// A feed that has rows to drop has had a tail, but its view may be out of date.
	v := f.view.Load()
	if err = errOutdated; v.Serving {
		err = read(v)
	}
	if errors.Is(err, errOutdated) {
		if v, err = f.refresh(ctx, anyRead); err == nil {
			err = read(v)
		}
	}
	if err == nil && p.digest(events) != want.digest {
		err = errRowsChanged
	}
	if err == nil {
		p.room.settle(want.bytes)
	}
	return events, err
}
