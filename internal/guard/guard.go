// Package guard is what all of a proxy's guarded connections share: which tables are
// feeds', where their frontiers come from, and what has been done to polls.
package guard

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/frontier"
)

const (
	// Patience is how long a poll waits for a frontier.
	Patience = 3 * time.Second
	// maxAge is how old a reading may be for a poll to use it.
	maxAge = time.Second
	// A reading that may be outdated is still safe. Polls have it renewed until they do
	// so more than once a renewInterval, for more than renewBurst.
	renewInterval = frontier.Moment(100 * time.Millisecond)
	renewBurst    = 32 * renewInterval

	retrySoonest = 10 * time.Millisecond
	retryLatest  = 100 * time.Millisecond
)

// Source is where frontiers come from.
type Source interface {
	// Ask returns an error if the table may be a feed's, but no frontier can be had.
	Ask(context.Context, frontier.Question) (frontier.Answer, error)
	// Latest must not block.
	Latest(feed string) (frontier.Reading, bool)
}

// Guard is safe for concurrent use. Only Ask blocks.
type Guard struct {
	source  Source
	catalog atomic.Pointer[Catalog]
	// newsAt has when there was last a sign of each kind of news, or of a graver one.
	newsAt [Anything]atomic.Int64
	activity

	mu        sync.Mutex
	paidUntil frontier.Moment
	proofs    map[string]Proof
}

// Proof is a frontier that a poll has shown by its own rows, in one run of a feed.
type Proof struct {
	Run uint64
	frontier.Point
}

// Prove shares a frontier with the other connections, since a pool's next poll may be on any.
func (g *Guard) Prove(feed string, run uint64, through int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if old := g.proofs[feed]; old.Run != run || old.Through < through {
		g.proofs[feed] = Proof{run, frontier.Point{Through: through, At: frontier.Now()}}
	}
}

// Proven returns the latest that was shared.
func (g *Guard) Proven(feed string) Proof {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.proofs[feed]
}

// New returns a guard that takes any table for a possible feed's until SetTables is called.
func New(source Source, log *slog.Logger, metrics prometheus.Registerer) *Guard {
	g := &Guard{source: source, proofs: map[string]Proof{}}
	g.catalog.Store(&Catalog{Version: 1, unknown: true})
	g.init(source, log, metrics)
	return g
}

// Catalog returns the tables as they are known now. It is another one once they have changed.
func (g *Guard) Catalog() *Catalog { return g.catalog.Load() }

// News is what a reading may lack, from the gravest.
type News uint8

// The kinds of news.
const (
	// Gaps is ids that have died, or a table that has changed. It concerns every poll.
	Gaps News = iota
	// Rows is commits. A poll that sees every row can tell by itself that they leave no gap.
	Rows
	// Anything needs no sign.
	Anything
)

// Outdate takes a sign of news.
func (g *Guard) Outdate(news News) {
	now := int64(frontier.Now())
	for ; news < Anything; news++ {
		g.newsAt[news].Store(now)
	}
}

func (g *Guard) latest(table frontier.Table) (frontier.Reading, bool) {
	if r, ok := g.source.Latest(table.Feed); ok && r.Root == table.Root {
		return r, true
	}
	return frontier.Reading{}, false
}

// Recent returns a table's latest reading, if there is one, and whether that is new enough to use.
func (g *Guard) Recent(table frontier.Table) (frontier.Reading, bool) {
	r, ok := g.latest(table)
	return r, ok && r.ReadAt.Age() < maxAge
}

// Peek is for a poll that cannot wait. It returns the latest reading whatever its age, and
// sees that the next poll gets a newer one.
func (g *Guard) Peek(relation *Relation) (frontier.Reading, bool) {
	r, ok := g.latest(relation.Table)
	if r.ReadAt.Age() >= maxAge && g.ShouldRenew(r, Anything) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), Patience)
			defer cancel()
			_, _ = g.source.Ask(ctx, relation.Question("")) // the next poll reports a failure
		}()
	}
	return r, ok
}

// ShouldRenew reports whether a poll should wait for a newer reading than r, which it could
// use, given the news that matters to it. Each yes is charged for.
func (g *Guard) ShouldRenew(r frontier.Reading, matters News) bool {
	if matters < Anything && int64(r.ReadAt) > g.newsAt[matters].Load() {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := frontier.Now()
	if g.paidUntil > now+renewBurst {
		return false
	}
	g.paidUntil = max(g.paidUntil, now) + renewInterval
	return true
}

var errOtherServer = errors.New("the feed is read from another server than this connection's, or from before its restart")

// Ask tries until it has an answer that holds on the server, or ctx ends. The zero server is any.
func (g *Guard) Ask(ctx context.Context, question frontier.Question, server frontier.Server) (frontier.Answer, error) {
	var cause error
	for pause := (backoff.Backoff{First: retrySoonest, Longest: retryLatest}); ; {
		answer, err := g.source.Ask(ctx, question)
		if err == nil && answer.Table.Feed != "" && server != (frontier.Server{}) && answer.Reading.Server != server {
			err = errOtherServer
		}
		if err == nil {
			return answer, nil
		}
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		if !pause.Wait(ctx) || ctx.Err() != nil {
			if errors.Is(cause, context.DeadlineExceeded) {
				cause = errors.New("the feed has not answered")
			}
			return frontier.Answer{}, cause
		}
	}
}
