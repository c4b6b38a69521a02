// Package ahead has a feed read while a commit is still on its way.
//
// A read that follows the commit's reply costs a second round trip to the database. So the
// proxy says when it sends a commit, and the read goes beside it. If the writer holds the lock
// that the triggers of setup and track take, the read is parked behind that. Otherwise it is
// timed, by the replies to earlier commits, to arrive just after this one is done.
//
// Either way it can come too early, and then the usual read follows. It stands in for that one
// only if it found the transaction's own rows, which shows that the transaction had committed.
package ahead

import (
	"context"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/alarm"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// nearby is the round trip below which the usual read is as quick.
	nearby = 500 * time.Microsecond
	// parkEarly is how long before a commit is likely to be done a read may park. It is half of the longest that one waits.
	parkEarly = 5 * time.Millisecond
	// Commits are read ahead until they come faster than one a commitInterval, for more
	// than commitBurst. Then the feed is being read all the time anyway.
	commitInterval = 4 * time.Millisecond
	commitBurst    = 16 * commitInterval
)

// Feed is a sink of the proxy's that can be read ahead. Its methods must not block.
type Feed interface {
	// RoundTrip is how long its database takes to answer nothing; 0 if that is not known.
	RoundTrip() time.Duration
	// CanPark reports whether its triggers take the lock that a read can be parked behind.
	CanPark() bool
	// ReadAhead has its tail read at once, and parked behind a backend's transaction unless that is 0.
	ReadAhead(behind uint32) Read
}

// Read is a read that was asked for before a transaction's end was heard of.
type Read interface {
	// Cover takes the end of a transaction that committed rows, in place of the sink and of
	// the proxy's report of a write. Unless the read finds them, another follows. It must not block.
	Cover(end tracker.Observation, rows idset.Range)
	// Saw waits for the read. It returns the instant of a snapshot that has all the rows, or zero.
	Saw(ctx context.Context, rows idset.Range) cursor.Instant
}

// Peers are the other sidecars. Its methods must not block.
type Peers interface {
	// Committing has them read their feeds for a commit that is under way, and which may then wait.
	Committing(waits bool)
	// Wrote has them read their feeds for one that is done.
	Wrote()
}

// Kind tells apart the commits that take different times.
type Kind uint8

// The kinds of commit.
const (
	// Bare is a COMMIT after the transaction's writes were answered.
	Bare Kind = iota
	// WithWrites comes with writes that are still to be run, as in autocommit.
	WithWrites
)

// Timer starts the reads, one at a time. It is safe for concurrent use.
type Timer struct {
	peers Peers
	alarm *alarm.Alarm

	mu sync.Mutex
	// next is the commit that the alarm is set for, or nil.
	next    *Commit
	replies [WithWrites + 1]replies
	// paidUntil is when the commits so far are paid for.
	paidUntil time.Time
}

// New returns a timer. It starts no read until Run is called.
func New(peers Peers) (*Timer, error) {
	clock, err := alarm.New()
	return &Timer{peers: peers, alarm: clock}, err
}

// Run starts reads until ctx ends.
func (t *Timer) Run(ctx context.Context) {
	context.AfterFunc(ctx, t.alarm.Close)
	for t.alarm.Wait() {
		t.ring()
	}
}

// Worthwhile reports whether the feed's database is far enough to gain from reading ahead.
func Worthwhile(feed Feed) bool { return feed.RoundTrip() >= nearby }

// Sent describes a commit that is likely to bring a feed rows.
type Sent struct {
	Feed Feed
	Kind Kind
	// Writer is the pid of its backend, or 0 if the triggers there do not know of the proxy.
	Writer uint32
	// Waits says that it will wait for subscribers.
	Waits bool
}

// Commit is one that is on its way.
type Commit struct {
	Sent
	timer  *Timer
	sentAt time.Time

	// These change under the timer's lock. Each time is zero once that is done.
	readAt, tellAt time.Time
	// behind is the Writer if the read is to be parked, and otherwise 0.
	behind uint32
	// read is nil unless one was asked for before the commit's end.
	read Read

	// rows are those that End was given.
	rows idset.Range
}

// Follow returns nil under a heavy load. Otherwise the caller must call End or Abandon.
func (t *Timer) Follow(sent Sent) *Commit {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	debt := max(t.paidUntil.Sub(now), 0)
	if t.paidUntil = now.Add(min(debt+commitInterval, 2*commitBurst)); debt > commitBurst {
		return nil
	}
	c, roundTrip := &Commit{Sent: sent, timer: t, sentAt: now}, sent.Feed.RoundTrip()
	delay, known := t.replies[sent.Kind].bestDelay(roundTrip)
	if !known || t.next != nil {
		return c
	}
	// The word has to reach the peers, and their reads to come back.
	c.readAt, c.tellAt = now.Add(delay), now.Add(delay-roundTrip/2)
	if sent.Kind == Bare && sent.Writer != 0 && sent.Feed.CanPark() {
		c.behind, c.readAt = sent.Writer, c.readAt.Add(-parkEarly)
	}
	t.next = c
	t.setAlarm(now)
	return c
}

// setAlarm is for the earlier of what is left to do, under the lock.
func (t *Timer) setAlarm(now time.Time) {
	switch c := t.next; {
	case c.readAt.IsZero() && c.tellAt.IsZero():
		t.next = nil
	case c.tellAt.IsZero(), !c.readAt.IsZero() && c.readAt.Before(c.tellAt):
		t.alarm.Set(c.readAt.Sub(now))
	default:
		t.alarm.Set(c.tellAt.Sub(now))
	}
}

func (t *Timer) ring() {
	if c := t.takeDue(time.Now()); c != nil {
		t.peers.Committing(c.Waits)
	}
}

// takeDue starts the read if it is due, and returns the commit if the peers are to be told.
func (t *Timer) takeDue(now time.Time) (tell *Commit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.next
	if c == nil {
		return nil
	}
	if !c.readAt.IsZero() && !now.Before(c.readAt) {
		c.readAt, c.read = time.Time{}, c.Feed.ReadAhead(c.behind)
	}
	if !c.tellAt.IsZero() && !now.Before(c.tellAt) {
		c.tellAt, tell = time.Time{}, c
	}
	t.setAlarm(now)
	return tell
}

// Abandon says that the transaction did not commit to the feed, or may not have.
func (c *Commit) Abandon() {
	t := c.timer
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.next == c {
		t.next = nil
	}
}

// End says that the server has answered: the transaction committed to the feed, and no other.
// rows, if known, span ids of which some are its own new rows, and committed with all else that
// it did. If End returns true, it has told the feed and the peers, and the caller must not.
func (c *Commit) End(end tracker.Observation, rows idset.Range, known bool) (covered bool) {
	c.Abandon()
	t := c.timer
	t.mu.Lock()
	t.replies[c.Kind].add(time.Since(c.sentAt))
	t.mu.Unlock()
	if c.read == nil || !known {
		return false
	}
	c.rows = rows
	c.read.Cover(end, rows)
	t.peers.Wrote() // one that is nearer to the database may have read too early
	return true
}

type commitKey struct{}

// Awaiting returns a context for the wait of a commit that End has covered, or of nil.
func Awaiting(ctx context.Context, c *Commit) context.Context {
	return context.WithValue(ctx, commitKey{}, c)
}

// Seen returns an instant that is known to be after the commit that ctx waits for, or zero.
func Seen(ctx context.Context) cursor.Instant {
	if c, _ := ctx.Value(commitKey{}).(*Commit); c != nil {
		return c.read.Saw(ctx, c.rows)
	}
	return cursor.Instant{}
}
