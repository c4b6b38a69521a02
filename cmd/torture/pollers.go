package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/idset"
)

// poller reads WHERE id > last with gapless.guard on, through any sidecar or follower.
type poller struct {
	name string
	// begin starts the transaction of each poll, unless it is empty.
	begin, sql string
	mode       pgx.QueryExecMode

	// history names the server's run and the table. No poller can follow a restore, so it
	// starts again when that changes.
	history     string
	start, last int64
	received    idset.Set
	skipped     []int64
}

func newPollers() []*poller {
	const inOrder = "SELECT id FROM events WHERE id > $1 ORDER BY id LIMIT 50"
	return []*poller{
		{name: "prepared", sql: inOrder, mode: pgx.QueryExecModeCacheStatement},
		{name: "unordered", sql: "SELECT id FROM events WHERE id > $1 AND item >= 0", mode: pgx.QueryExecModeSimpleProtocol},
		{name: "repeatable read", begin: "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(0.02)", sql: inOrder, mode: pgx.QueryExecModeExec},
	}
}

const historySQL = `concat_ws(' ', pg_postmaster_start_time(), 'events'::regclass::oid, pg_relation_filenode(pg_get_serial_sequence('events', 'id')))`

// audit notes the rows that the poller has passed without getting them. Its statement is no poll.
func (p *poller) audit(ctx context.Context, conn *pgx.Conn) error {
	var history string
	var passed []int64
	err := conn.QueryRow(ctx, "SELECT "+historySQL+", ARRAY(SELECT id FROM events WHERE int8range($1, $2, '(]') @> id)", p.start, p.last).Scan(&history, &passed)
	switch {
	case err != nil:
		return err
	case history != p.history:
		if err := conn.QueryRow(ctx, "SELECT coalesce(max(id), 0) FROM events").Scan(&p.start); err != nil {
			p.history, p.start, p.last = "", 0, 0
			return err
		}
		p.history, p.last, p.received = history, p.start, idset.Set{}
		return nil
	}
	for _, id := range passed {
		if !p.received.Contains(id) {
			p.skipped, p.received = append(p.skipped, id), p.received.Union(idset.Of(id))
		}
	}
	return nil
}

func (p *poller) poll(ctx context.Context, conn *pgx.Conn) (rows int, err error) {
	if p.begin != "" {
		if _, err := conn.Exec(ctx, p.begin); err != nil {
			return 0, err
		}
	}
	result, _ := conn.Query(ctx, p.sql, p.mode, p.last)
	ids, err := pgx.CollectRows(result, pgx.RowTo[int64])
	if err == nil && p.begin != "" {
		_, err = conn.Exec(ctx, "COMMIT")
	}
	if got := idset.Of(ids...); err == nil && !got.Empty() {
		p.received, p.last = p.received.Union(got), got.Max()
	}
	return len(ids), err
}

// visit audits, and then polls until more says no.
func (r *round) visit(ctx context.Context, p *poller, random *rand.Rand, more func(rows int) bool) error {
	ctx, cancel := context.WithTimeout(ctx, txnPatience)
	defer cancel()
	entrances := r.cluster.entrances()
	conn, err := pgx.Connect(ctx, dsnAt(entrances[random.IntN(len(entrances))].ProxyAddr)+"&gapless.guard=on&application_name="+applicationName)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for err = p.audit(ctx, conn); err == nil; {
		var rows int
		if rows, err = p.poll(ctx, conn); err == nil {
			r.counts.add(totals, "rows of guarded polls", rows)
			if !more(rows) {
				break
			}
		}
	}
	return err
}

func (r *round) pollAs(p *poller) actor {
	return func(ctx context.Context, random *rand.Rand) {
		for ; ctx.Err() == nil; pause(ctx, random, 50*time.Millisecond) {
			_ = r.visit(ctx, p, random, func(int) bool { // faults make polls fail, and a poller retries
				pause(ctx, random, 40*time.Millisecond)
				return random.IntN(30) > 0
			})
		}
	}
}

// checkPollers has each reach the highest row. No transaction may be open.
func (r *round) checkPollers(ctx context.Context, pollers []*poller) error {
	random := r.stream()
	for _, p := range pollers {
		err := retry(ctx, "the "+p.name+" poller to catch up", func() error {
			var top int64
			err := errors.Join(r.visit(ctx, p, random, func(rows int) bool { return rows > 0 }),
				r.cluster.scan(ctx, "SELECT coalesce(max(id), 0) FROM events", &top))
			if err == nil && p.last < top {
				return fmt.Errorf("it is at %d of %d", p.last, top)
			}
			return errors.Join(err, withConn(ctx, r.cluster.primary.Addr(), func(conn *pgx.Conn) error { return p.audit(ctx, conn) }))
		})
		if err != nil {
			return err
		}
		if len(p.skipped) > 0 {
			r.found = append(r.found, violation{skipped, fmt.Sprintf("the %s poller passed ids %.200s", p.name, idset.Of(p.skipped...))})
		}
	}
	if len(r.found) > 0 {
		return errViolated
	}
	return nil
}
