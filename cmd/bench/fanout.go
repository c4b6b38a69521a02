package main

import (
	"context"
	"errors"
	"time"

	"github.com/gapless-feed/gapless/internal/idset"
)

const (
	manySubscribers = 1_000
	// fanOutPace leaves a small machine the time to serve every subscriber.
	fanOutPace = 300 * time.Millisecond
	// The sidecar rereads its newest row with the first commit after each second, which at this
	// pace is every fourth. Whole cycles, after one to settle, count the same in every trial.
	fanOutCycle = 4
)

// crowd is the subscribers of one pipeline.
type crowd []*tally

// gather brings the pipeline to so many subscribers, all caught up.
func (p *pipeline) gather(ctx context.Context, size int) (crowd, error) {
	all := crowd{p.tally}
	for len(all) < size {
		t, err := p.read.subscribe(ctx, p.db, p.via)
		if err != nil {
			return nil, err
		}
		all = append(all, t)
	}
	// The first event may be read from the table; by the second, all are live.
	for range 2 {
		if err := all.broadcast(ctx, p); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// broadcast commits an event, and waits for all to hold every event so far.
func (c crowd) broadcast(ctx context.Context, p *pipeline) error {
	id, _, err := p.commit(ctx)
	if err != nil {
		return err
	}
	return c.awaitThrough(ctx, id)
}

func (c crowd) awaitThrough(ctx context.Context, id int64) error {
	for _, t := range c {
		if _, err := t.awaitExactly(ctx, idset.Between(1, id)); err != nil {
			return err
		}
	}
	return nil
}

// fanOut counts the sidecar's reads of rows while the same commits go out, at the
// same pace, to one subscriber and to many. The poll is off, since it would add
// a read more or less by chance.
func fanOut(ctx context.Context, l *lab) ([]row, error) {
	counting := route{start: func(ctx context.Context, db *database) (*relay, error) {
		if err := db.exec(ctx, "CREATE EXTENSION pg_stat_statements"); err != nil {
			return nil, err
		}
		// The later --upstream wins. Its parameters apply to the sidecar's own sessions only.
		return startSidecar(ctx, db, "--poll", "1h", "--upstream", db.dsn()+"&pg_stat_statements.track=top")
	}}
	serving := func(name string, size int) contender {
		d := design{name: name, route: counting, read: sidecarFeed.read}
		return d.running(l, func(ctx context.Context, p *pipeline) (sample, error) {
			ctx, unsubscribe := context.WithCancel(ctx)
			defer unsubscribe()
			all, err := p.gather(ctx, size)
			if err != nil {
				return nil, err
			}
			return all.countReads(ctx, p)
		})
	}
	size := l.scaled(manySubscribers)
	many, one := serving(grouped(size)+" live subscribers", size), serving("one", 1)
	r, err := l.compete(ctx, many, one)
	return r.versus("Database reads for "+many.name, statements, many.name, one.name, atMost(1)), err
}

// paced commits so many events, and waits for all to hold them.
func (c crowd) paced(ctx context.Context, p *pipeline, commits int) (err error) {
	var last int64
	for tick := time.Tick(fanOutPace); commits > 0; commits-- {
		if last, _, err = p.commit(ctx); err != nil {
			return err
		}
		<-tick
	}
	return c.awaitThrough(ctx, last)
}

func (c crowd) countReads(ctx context.Context, p *pipeline) (sample, error) {
	if err := c.paced(ctx, p, fanOutCycle); err != nil {
		return nil, err
	}
	if err := p.db.exec(ctx, "SELECT pg_stat_statements_reset()"); err != nil {
		return nil, err
	}
	if err := c.paced(ctx, p, 2*fanOutCycle); err != nil {
		return nil, err
	}
	var calls float64
	err := p.db.conn.QueryRow(ctx, "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query LIKE '%to_jsonb%'").Scan(&calls)
	if err == nil && calls == 0 {
		err = errors.New("pg_stat_statements counted none of the sidecar's statements")
	}
	return sample{statements: calls}, err
}
