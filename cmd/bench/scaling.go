package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
)

// scalingJob does a job of some size on a new sidecar, and reports its time and
// the sidecar's usage.
type scalingJob func(ctx context.Context, l *lab, size int) (sample, error)

// tenfold compares a job with a tenth of it. The clock is the sidecar's CPU time
// where the benchmark's own clients or the server's forks would fill the wall's.
func tenfold(what string, full int, clock metric, job scalingJob) func(context.Context, *lab) ([]row, error) {
	return func(ctx context.Context, l *lab) ([]row, error) {
		sized := func(size int) contender {
			return contender{name: grouped(size), trial: func(ctx context.Context) (sample, error) { return job(ctx, l, size) }}
		}
		tenth := l.scaled(full) / 10
		small, large := sized(tenth), sized(10*tenth)
		r, err := l.compete(ctx, small, large)
		rows := func(m metric) []row {
			return r.versus(fmt.Sprintf("%s %s: %s", large.name, what, m.name), m, large.name, small.name, atMost(10))
		}
		return slices.Concat(rows(clock), rows(peakMemory)), err
	}
}

// connectionsJob opens connections, and runs a query on each.
func connectionsJob(ctx context.Context, l *lab, size int) (sample, error) {
	db, err := l.filled(ctx, 0)
	if err != nil {
		return nil, err
	}
	var open connections
	defer open.closeAll(ctx)
	return wholeLife(ctx, db, func(ctx context.Context, via *relay) (sample, error) {
		return nil, open.growTo(ctx, via.dsn, size)
	})
}

// rowsJob starts on a table, and reads all of it.
func rowsJob(ctx context.Context, l *lab, size int) (sample, error) {
	db, err := l.filled(ctx, size)
	if err != nil {
		return nil, err
	}
	return wholeLife(ctx, db, readAll(db, size, stream))
}

// scalingCommits is how many events the jobs on a live feed deliver.
const scalingCommits = 20

// subscribersJob has subscribers join, and delivers some events to all.
func subscribersJob(ctx context.Context, l *lab, size int) (sample, error) {
	return sidecarFeed.running(l, func(ctx context.Context, p *pipeline) (sample, error) {
		ctx, unsubscribe := context.WithCancel(ctx)
		defer unsubscribe()
		all, err := p.gather(ctx, size)
		for i := 0; err == nil && i < scalingCommits; i++ {
			err = all.broadcast(ctx, p)
		}
		if err != nil {
			return nil, err
		}
		return p.via.usageWith(sample{})
	}).trial(ctx)
}

// everyOtherID leaves a hole before each row. The holes stay open for as long as
// an older transaction might own them.
const everyOtherID = `
	WITH taken AS MATERIALIZED (SELECT n, nextval('events_id_seq') AS id FROM generate_series(1, 2 * $1::int) n)
	INSERT INTO events (id, item, change) SELECT id, 'tea', 1 FROM taken WHERE n % 2 = 0`

// rangesJob opens ranges, delivers some events past them, and closes them.
func rangesJob(ctx context.Context, l *lab, size int) (sample, error) {
	return sidecarFeed.running(l, func(ctx context.Context, p *pipeline) (sample, error) {
		started := time.Now()
		err := p.holding(ctx, func() error {
			_, err := p.writer.Exec(ctx, everyOtherID, size)
			for i := 0; err == nil && i < scalingCommits; i++ {
				_, err = p.deliver(ctx)
			}
			if err != nil {
				return err
			}
			return p.via.awaitStatus(ctx, "the open ranges", func(feed api.FeedStatus) bool { return len(feed.Open.Ranges()) == size })
		})
		if err == nil {
			err = p.via.awaitStatus(ctx, "every range closed", func(feed api.FeedStatus) bool { return feed.Open.Empty() })
		}
		if err != nil {
			return nil, err
		}
		return p.via.usageWith(sample{wallTime: milliseconds(time.Since(started))})
	}).trial(ctx)
}
