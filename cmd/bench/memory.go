package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/gapless-feed/gapless/internal/idset"
)

const manyConnections = 1_000

// connections are sessions that have each run a prepared query and are now idle.
type connections []*pgx.Conn

func (c *connections) growTo(ctx context.Context, dsn string, size int) error {
	for len(*c) < size {
		conn, err := pgx.Connect(ctx, dsn)
		if err != nil {
			return err
		}
		*c = append(*c, conn)
		if _, err := conn.Exec(ctx, "SELECT $1::int", 1); err != nil {
			return err
		}
	}
	return nil
}

func (c *connections) closeAll(ctx context.Context) {
	for _, conn := range *c {
		_ = conn.Close(ctx)
	}
}

// idleMemory starts counting at a tenth of the connections, which leaves out what
// a process pays only once.
func idleMemory(ctx context.Context, l *lab) ([]row, error) {
	db, err := l.filled(ctx, 0)
	if err != nil {
		return nil, err
	}
	size := l.scaled(manyConnections)
	job := func(ctx context.Context, via *relay) (sample, error) {
		var open connections
		defer open.closeAll(ctx)
		var resident [2]float64
		for i, size := range []int{size / 10, size} {
			err := open.growTo(ctx, via.dsn, size)
			if err == nil {
				resident[i], err = via.residentKiB()
			}
			if err != nil {
				return nil, err
			}
		}
		return sample{connectionCost: (resident[1] - resident[0]) / float64(size-size/10)}, nil
	}
	r, err := l.compete(ctx, gapless.through(db, job), pgBouncer.through(db, job).asExtra(), haProxy.through(db, job).asExtra())
	own := r.of(gapless.name, connectionCost)
	rows := []row{{title: fmt.Sprintf("Memory for each of %s idle connections", grouped(size)), subject: own, target: atMost(16)}}
	return append(rows, r.beside(own, pgBouncer.name, haProxy.name)...), err
}

// relayAllocations reads the allocations of the whole process, so logins and
// timers leave a remainder: hence a target just above none.
func relayAllocations(ctx context.Context, l *lab) ([]row, error) {
	// Bind, Describe, Execute and Sync, and the five replies.
	const messagesPerSelect = 9
	db, err := l.accounts(ctx)
	if err != nil {
		return nil, err
	}
	unpolled := route{gapless.name, func(ctx context.Context, db *database) (*relay, error) { return startSidecar(ctx, db, "--poll=1h") }}
	r, err := l.compete(ctx, unpolled.through(db, func(ctx context.Context, via *relay) (sample, error) {
		_, warmErr := via.mallocs(ctx)
		first, firstErr := via.mallocs(ctx)
		before, beforeErr := via.mallocs(ctx)
		run, runErr := l.pgbench(ctx, via.dsn, 4, "--select-only")
		after, afterErr := via.mallocs(ctx)
		scrape := before - first
		return sample{allocations: max(0, after-before-scrape) / (run.transactions * messagesPerSelect)},
			errors.Join(warmErr, firstErr, beforeErr, runErr, afterErr)
	}))
	return []row{{title: "Allocations while relaying select-only", subject: r.of(gapless.name, allocations), target: atMost(0.01)}}, err
}

var mallocsLine = regexp.MustCompile(`(?m)^go_memstats_mallocs_total (\S+)$`)

func (via *relay) mallocs(ctx context.Context) (float64, error) {
	text, err := via.get(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	match := mallocsLine.FindSubmatch(text)
	if match == nil {
		return 0, errors.New("/metrics lacks go_memstats_mallocs_total")
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// flatMemory takes one long run instead of rounds. It samples resident memory at
// each hundredth of the events, and compares the last tenth with the second.
func flatMemory(ctx context.Context, l *lab) ([]row, error) {
	const samples, writers, rowsEach = 100, 4, 100
	transactions := l.scaled(10_000_000 / rowsEach / writers)
	events := int64(transactions * rowsEach * writers)
	var resident []float64
	err := sidecarFeed.with(ctx, l, func(p *pipeline) error {
		group, running := errgroup.WithContext(ctx)
		for range writers {
			group.Go(func() error { return writeMany(running, p.via.dsn, transactions, rowsEach) })
		}
		group.Go(func() error {
			for i := range int64(samples) {
				_, err := p.tally.await(running, func(ids idset.Set) bool { return ids.Count() >= events*(i+1)/samples })
				kib, readErr := p.via.residentKiB()
				if err := errors.Join(err, readErr); err != nil {
					return err
				}
				resident = append(resident, kib/1024)
			}
			return nil
		})
		if err := group.Wait(); err != nil {
			return err
		}
		_, _, err := p.settle(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	l.progress("resident MiB at each hundredth: %.0f", resident)
	memory := metric{"resident memory", "MiB"}
	return []row{{
		fmt.Sprintf("Memory in the last tenth of %s events", grouped(int(events))),
		series{metric: memory, values: resident[90:]}, series{"in the second tenth", memory, resident[10:20]}, atMost(1.1),
	}}, nil
}

// writeMany commits so many transactions, and leaves gaps by rolling back others.
func writeMany(ctx context.Context, dsn string, transactions, rowsEach int) error {
	const rollbackEvery = 100
	conn, err := pgx.Connect(ctx, dsn+"&synchronous_commit=off")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for i := 0; err == nil && i < transactions; i++ {
		if _, err = conn.Exec(ctx, insertEvents+" RETURNING id", rowsEach); err == nil && i%rollbackEvery == 0 {
			_, err = conn.Exec(ctx, "BEGIN; "+insertEvent+"; ROLLBACK")
		}
	}
	return err
}
