package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const drainedEvents = 1_000_000

// destination is a kind of server that a sink drains a feed into.
type destination struct {
	name, feed string
	// prepare makes the feed, and fill commits so many events to it.
	prepare func(context.Context, *database) error
	fill    string
	start   func() (nodes, error)
	// sink takes the server's address.
	sink string
	// connect returns a client of the server.
	connect func(addr string) (destinationClient, error)
}

// nodes are one, or a cluster.
type nodes []*rig.Server

func (s nodes) kill() {
	for _, one := range s {
		one.Kill()
	}
}

type destinationClient interface {
	// prepare makes the server ready for the bare writer. The sink does that for itself.
	prepare(context.Context) error
	// count returns how many events the server has.
	count(context.Context) (int, error)
	// write is a bare pipelined writer of what the sink would write.
	write(ctx context.Context, items []item) error
	close()
}

// item is a row under its key, or a message under its subject.
type item struct {
	Name string
	Data []byte
}

func (d destination) serve(ctx context.Context, db *database, server nodes) (*relay, error) {
	return serve(ctx, db, "--upstream", db.dsn(), "--feed", d.feed, "--sinks", fmt.Sprintf(d.sink, server[0].Addr))
}

func sinkIs(wanted func(api.ConsumerStatus) bool) func(api.FeedStatus) bool {
	return func(feed api.FeedStatus) bool { return slices.ContainsFunc(feed.Consumers, wanted) }
}

func hasLease(feed api.FeedStatus) bool {
	return slices.ContainsFunc(feed.Subscribers, func(s api.SubscriberStatus) bool { return s.Leased })
}

// with runs job on a new server, and on a new database whose feed is empty.
func (d destination) with(ctx context.Context, l *lab, job func(*database, nodes, destinationClient) error) error {
	db, err := l.newDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.drop(ctx)
	server, err := d.start()
	if err != nil {
		return err
	}
	defer server.kill()
	client, err := d.connect(server[0].Addr)
	if err != nil {
		return err
	}
	defer client.close()
	if err := d.prepare(ctx, db); err != nil {
		return err
	}
	return job(db, server, client)
}

// drain gives the sink, the catch-up and the bare writer the same events in each round. The
// sink has run once before they commit, so that a mirror cannot load a snapshot instead.
func (d destination) drain(ctx context.Context, l *lab) ([]row, error) {
	const sink, reading, writing = "the sink", "catch-up", "a bare pipelined writer"
	events, r := l.scaled(drainedEvents), results{}
	var slower []float64
	for round := range l.rounds {
		err := d.with(ctx, l, func(db *database, server nodes, client destinationClient) error {
			via, err := d.serve(ctx, db, server)
			if err != nil {
				return err
			}
			err = errors.Join(via.awaitStatus(ctx, "a lease", hasLease), via.shutDown())
			if _, filled := db.conn.Exec(ctx, d.fill, events); err != nil || filled != nil {
				return errors.Join(err, filled)
			}
			if err := db.exec(ctx, "VACUUM (FREEZE, ANALYZE)", "CHECKPOINT"); err != nil {
				return err
			}
			trials := []contender{
				{name: sink, trial: func(ctx context.Context) (sample, error) { return d.timeSink(ctx, db, server, client, events) }},
				{name: reading, trial: func(ctx context.Context) (sample, error) { return d.timeCatchUp(ctx, db, events) }},
				{name: writing, trial: func(ctx context.Context) (sample, error) { return d.timeBareWriter(ctx, db) }},
			}
			return l.takeTurns(ctx, round, trials, r)
		})
		if err != nil {
			return nil, err
		}
		slower = append(slower, min(r[reading][round][rowRate], r[writing][round][rowRate]))
	}
	own := r.of(sink, rowRate)
	return slices.Concat(
		[]row{{fmt.Sprintf("Draining %s events into %s", grouped(events), d.name), own, series{"the slower of these two", rowRate, slower}, atLeast(0.7)}},
		r.beside(own, reading, writing), []row{r.figure("The sidecar's peak memory meanwhile", sink, peakMemory, target{})}), nil
}

// timeSink counts from the sidecar's launch, since the sink starts with it.
func (d destination) timeSink(ctx context.Context, db *database, server nodes, client destinationClient, events int) (sample, error) {
	started := time.Now()
	via, err := d.serve(ctx, db, server)
	if err != nil {
		return nil, err
	}
	defer via.stop()
	if err := awaitCount(ctx, client, events); err != nil {
		return nil, err
	}
	s, err := via.usageWith(sample{rowRate: float64(events) / time.Since(started).Seconds()})
	if err == nil {
		err = via.awaitStatus(ctx, "the sink at the end", sinkIs(func(c api.ConsumerStatus) bool { return c.LagIDs == 0 }))
	}
	return s, errors.Join(err, awaitCount(ctx, client, events))
}

func awaitCount(ctx context.Context, client destinationClient, events int) error {
	return until(ctx, func() error {
		count, err := client.count(ctx)
		if err == nil && count != events {
			time.Sleep(25 * time.Millisecond) // the count takes the server's time too
			err = fmt.Errorf("the server has %d events of %d", count, events)
		}
		return err
	})
}

func (d destination) timeCatchUp(ctx context.Context, db *database, events int) (sample, error) {
	via, err := serve(ctx, db, "--upstream", db.dsn(), "--feed", d.feed)
	if err != nil {
		return nil, err
	}
	defer via.stop()
	return readAll(db, events, streamOf(d.feed))(ctx, via)
}

// timeBareWriter has its data in memory, and a server of its own.
func (d destination) timeBareWriter(ctx context.Context, db *database) (sample, error) {
	query := `SELECT 'events.rows', format('{"id":%s,"row":%s}', id, to_jsonb(e)) FROM events e`
	if d.feed == changesFeed {
		query = `SELECT 'users:' || (key ->> 0), data::text FROM gapless.changes`
	}
	rows, _ := db.conn.Query(ctx, query)
	items, err := pgx.CollectRows(rows, pgx.RowToStructByPos[item])
	if err != nil {
		return nil, err
	}
	server, err := d.start()
	if err != nil {
		return nil, err
	}
	defer server.kill()
	client, err := d.connect(server[0].Addr)
	if err != nil {
		return nil, err
	}
	defer client.close()
	if err := client.prepare(ctx); err != nil {
		return nil, err
	}
	started := time.Now()
	if err := client.write(ctx, items); err != nil {
		return nil, err
	}
	return sample{rowRate: float64(len(items)) / time.Since(started).Seconds()}, awaitCount(ctx, client, len(items))
}

// outageMemory kills the destination under a running sink. It waits for each part of the
// events to be read, and at last for all of them to arrive.
func (d destination) outageMemory(ctx context.Context, l *lab) ([]row, error) {
	const parts = 50
	events := l.scaled(drainedEvents/parts) * parts
	var resident []float64
	err := d.with(ctx, l, func(db *database, server nodes, client destinationClient) error {
		via, err := d.serve(ctx, db, server)
		if err != nil {
			return err
		}
		defer via.stop()
		if err := via.awaitStatus(ctx, "a lease", hasLease); err != nil {
			return err
		}
		server.kill()
		for part := 1; part <= parts; part++ {
			_, err := db.conn.Exec(ctx, d.fill, events/parts)
			err = errors.Join(err, via.awaitStatus(ctx, "the events, and a problem", func(feed api.FeedStatus) bool {
				return feed.Events == int64(part*events/parts) && sinkIs(func(c api.ConsumerStatus) bool { return c.Problem != "" })(feed)
			}))
			kib, readErr := via.residentKiB()
			if resident = append(resident, kib/1024); err != nil || readErr != nil {
				return errors.Join(err, readErr)
			}
		}
		return errors.Join(server[0].Restart(), awaitCount(ctx, client, events))
	})
	if err != nil {
		return nil, err
	}
	l.progress("resident MiB at each fiftieth: %.0f", resident)
	memory := metric{"resident memory", "MiB"}
	return []row{{
		fmt.Sprintf("Memory with %s down, in the last fifth of %s events", d.name, grouped(events)),
		series{metric: memory, values: resident[4*parts/5:]}, series{"in the second fifth", memory, resident[parts/5 : 2*parts/5]}, atMost(1.1),
	}}, nil
}
