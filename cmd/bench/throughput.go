package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// relayThroughput holds Gapless to PgBouncer's rate at a job. Without TLS, the other
// routes are beside them.
func (l *lab) relayThroughput(ctx context.Context, title string, m metric, legs tlsLegs, job func(context.Context, *relay) (sample, error)) ([]row, error) {
	db, err := l.accounts(ctx)
	if err != nil {
		return nil, err
	}
	db = db.over(legs)
	checked := func(ctx context.Context, via *relay) (sample, error) {
		if err := l.checkTLS(ctx, via.dsn, legs); err != nil {
			return nil, err
		}
		return job(ctx, via)
	}
	contenders := []contender{gapless.through(db, checked), pgBouncer.through(db, checked)}
	if legs == plaintext {
		contenders = append(contenders, haProxy.through(db, job).asExtra(), direct.through(db, job).asExtra())
	}
	r, err := l.compete(ctx, contenders...)
	return r.versus(title+legs.suffix(), m, gapless.name, pgBouncer.name, atLeast(1), haProxy.name, direct.name), err
}

// selectOnly runs pgbench's select-only script, with prepared statements. With one client, both
// relays make the same six system calls a round trip. Polling instead of sleeping would pass
// PgBouncer there, but would spend a core on one client.
func selectOnly(clients int, legs tlsLegs) func(context.Context, *lab) ([]row, error) {
	return func(ctx context.Context, l *lab) ([]row, error) {
		title := fmt.Sprintf("pgbench select-only, prepared, `-c %d`", clients)
		return l.relayThroughput(ctx, title, transactionRate, legs, func(ctx context.Context, via *relay) (sample, error) {
			run, err := l.pgbench(ctx, via.dsn, clients, "--select-only")
			return sample{transactionRate: run.tps}, err
		})
	}
}

// insertThroughput has 16 clients run BEGIN, INSERT ... RETURNING id and COMMIT. The time
// that the subscriber then needs to get the last row counts against the rate.
func insertThroughput(ctx context.Context, l *lab) ([]row, error) {
	script, err := l.writeFile("BEGIN;\n" + insertEvent + ";\nCOMMIT;\n")
	if err != nil {
		return nil, err
	}
	job := func(ctx context.Context, p *pipeline) (sample, error) {
		run, err := l.pgbench(ctx, p.via.dsn, 16, "--file="+script)
		if err != nil {
			return nil, err
		}
		ended := time.Now()
		// The lock waits out the commits that were on their way.
		if err := p.db.exec(ctx, "BEGIN; LOCK events IN SHARE MODE; COMMIT"); err != nil {
			return nil, err
		}
		settled, table, err := p.settle(ctx)
		received, _ := p.tally.received()
		// A subscriber that falls behind must not make its writers look faster.
		tps := run.tps * run.seconds / (run.seconds + max(0, settled.Sub(ended).Seconds()))
		return sample{transactionRate: tps, lostEvents: float64(table.Minus(received).Count())}, err
	}
	rival := design{name: "PgBouncer and `pgoutput`", route: pgBouncer, read: pgoutput}
	polling := design{name: "PgBouncer and a poller", route: pgBouncer, read: poller, lossy: true}
	extras, names := l.extras(job, sidecarStream,
		design{name: "HAProxy and `pgoutput`", route: haProxy, read: pgoutput},
		design{name: "direct and `pgoutput`", route: direct, read: pgoutput},
		design{name: "PgBouncer and `NOTIFY`", route: pgBouncer, read: listenNotify},
		polling)
	r, err := l.compete(ctx, append(extras, sidecarFeed.running(l, job), rival.running(l, job), sidecarSetUp.running(l, job))...)

	rows := r.versus("`BEGIN; INSERT … RETURNING id; COMMIT`, 16 clients, a live subscriber",
		transactionRate, sidecarFeed.name, rival.name, atLeast(1), names...)
	without := r.of(sidecarFeed.name, transactionRate)
	without.name = "without them"
	return append(rows,
		row{title: "Events lost in such a trial", subject: r.of(sidecarFeed.name, lostEvents), against: r.of(polling.name, lostEvents)},
		row{"The same load with `setup`'s triggers", r.of(sidecarSetUp.name, transactionRate), without, atLeast(0.9)}), err
}

const copyRowBytes = 1000

// copyJob moves so many rows, and returns how many bytes went. Neither end stores
// them, so that the relay's cost is not hidden behind a disk's.
type copyJob func(ctx context.Context, conn *pgconn.PgConn, rows int) (int64, error)

func copyThroughput(direction string, move copyJob) func(context.Context, *lab) ([]row, error) {
	return func(ctx context.Context, l *lab) ([]row, error) {
		rows := l.scaled(1_000_000)
		title := fmt.Sprintf("`COPY` %s, %s MB", direction, number(float64(rows)*copyRowBytes/1e6))
		return l.relayThroughput(ctx, title, byteRate, plaintext, func(ctx context.Context, via *relay) (sample, error) {
			conn, err := pgconn.Connect(ctx, via.dsn)
			if err != nil {
				return nil, err
			}
			defer conn.Close(ctx)
			started := time.Now()
			moved, err := move(ctx, conn, rows)
			if err == nil && moved != int64(rows)*copyRowBytes {
				err = fmt.Errorf("%d bytes arrived for %d rows", moved, rows)
			}
			return sample{byteRate: float64(moved) / 1e6 / time.Since(started).Seconds()}, err
		})
	}
}

func copyIn(ctx context.Context, conn *pgconn.PgConn, rows int) (int64, error) {
	if err := conn.Exec(ctx, "CREATE TEMPORARY TABLE sink (line text)").Close(); err != nil {
		return 0, err
	}
	size := int64(rows) * copyRowBytes
	source := &io.LimitedReader{R: &repeater{text: bytes.Repeat([]byte(strings.Repeat("x", copyRowBytes-1)+"\n"), 100)}, N: size}
	_, err := conn.CopyFrom(ctx, source, "COPY sink FROM STDIN WHERE false")
	return size - source.N, err
}

func copyOut(ctx context.Context, conn *pgconn.PgConn, rows int) (int64, error) {
	var received byteCounter
	_, err := conn.CopyTo(ctx, &received,
		fmt.Sprintf("COPY (SELECT repeat('x', %d) FROM (SELECT generate_series(1, %d)) n) TO STDOUT", copyRowBytes-1, rows))
	return int64(received), err
}

// repeater reads its text over and over.
type repeater struct {
	text []byte
	at   int
}

func (r *repeater) Read(p []byte) (int, error) {
	n := copy(p, r.text[r.at:])
	r.at = (r.at + n) % len(r.text)
	return n, nil
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}
