package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	polledRows = 1_000
	// writePace is the time between the commits of the writer that a poller keeps up with.
	writePace = 2 * time.Millisecond
	// The two sides of a trial take turns of this length, so that they meet the same machine.
	turnLength = 20 * time.Millisecond
	// Each side has several connections, which so lie on all of the proxy's loops.
	pollersASide = 4
	guardOn      = "&gapless.guard=on"
)

var (
	guardedTime   = metric{"guarded", "µs"}
	unguardedTime = metric{"unguarded", "µs"}
)

// pollCase is a statement that is timed with the guard on and off.
type pollCase struct {
	title string
	// sql takes the highest id that has been seen, and returns ids in its first column.
	sql  string
	mode pgx.QueryExecMode
	// behind is how far below the highest id the statement starts.
	behind                 int64
	held, writer, follower bool
	limit                  float64
}

const (
	pollSQL         = "SELECT * FROM events WHERE id > $1 ORDER BY id LIMIT 100"
	filteredPollSQL = "SELECT * FROM events WHERE id > $1 AND item = 'tea' ORDER BY id LIMIT 100"
)

var pollCases = []pollCase{
	{title: "A prepared poll that finds nothing", sql: pollSQL, mode: pgx.QueryExecModeCacheStatement, limit: 1.2},
	{title: "A prepared poll that finds 100 rows", sql: pollSQL, mode: pgx.QueryExecModeCacheStatement, behind: 100, limit: 1.2},
	{title: "A poll as a simple query", sql: pollSQL, mode: pgx.QueryExecModeSimpleProtocol, behind: 10, limit: 1.2},
	{title: "A poll that is parsed each time", sql: pollSQL, mode: pgx.QueryExecModeExec, behind: 10, limit: 1.2},
	{title: "A poll that is held back", sql: pollSQL, mode: pgx.QueryExecModeCacheStatement, behind: 100, held: true, limit: 1.2},
	{title: "A poll beside a writer", sql: pollSQL, mode: pgx.QueryExecModeCacheStatement, writer: true, limit: 1.2},
	{title: "The same with a further condition", sql: filteredPollSQL, mode: pgx.QueryExecModeCacheStatement, writer: true, limit: 1.2},
	{title: "A poll beside a writer, through a follower", sql: pollSQL, mode: pgx.QueryExecModeCacheStatement, writer: true, follower: true, limit: 1.2},
	{title: "Another prepared statement", sql: "SELECT * FROM events WHERE id = $1", mode: pgx.QueryExecModeCacheStatement, limit: 1.03},
	{title: "A simple query of another table", sql: "SELECT * FROM others WHERE id > $1 ORDER BY id", mode: pgx.QueryExecModeSimpleProtocol, limit: 1.03},
}

// guardedPolls gives the mean time of a statement that pgx runs without a pause. A starting
// point such as max(id) is slower than these, since it waits for a new frontier. So is a
// follower's poll after a second's rest, which first asks the full sidecar.
func guardedPolls(ctx context.Context, l *lab) (rows []row, _ error) {
	for _, c := range pollCases {
		r, err := l.compete(ctx, contender{name: c.title, trial: func(ctx context.Context) (sample, error) { return c.trial(ctx, l) }})
		if err != nil {
			return nil, err
		}
		unguarded := r.of(c.title, unguardedTime)
		unguarded.name = "guard off"
		rows = append(rows, row{c.title + ", guard on", r.of(c.title, guardedTime), unguarded, atMost(c.limit)})
	}
	return rows, nil
}

func (c pollCase) trial(ctx context.Context, l *lab) (sample, error) {
	db, err := l.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	defer db.drop(ctx)
	statements := []string{strings.Replace(insertEvents, "$1", fmt.Sprint(polledRows), 1), "CREATE TABLE others (LIKE events INCLUDING INDEXES)", "VACUUM ANALYZE"}
	if c.held {
		statements = append(statements, "DELETE FROM events WHERE id > 950", "SELECT setval('events_id_seq', 950)", "BEGIN", insertEvent)
	}
	if err := db.exec(ctx, statements...); err != nil {
		return nil, err
	}
	via, err := startSidecar(ctx, db)
	if err != nil {
		return nil, err
	}
	defer via.stop()
	if c.follower {
		if via, err = serve(ctx, db, "--upstream", db.dsn(), "--follow", via.url); err != nil {
			return nil, err
		}
		defer via.stop()
	}
	var conns connections
	defer conns.closeAll(ctx)
	if err := errors.Join(conns.growTo(ctx, via.dsn+guardOn, pollersASide), conns.growTo(ctx, via.dsn, 2*pollersASide+1)); err != nil {
		return nil, err
	}
	return c.run(ctx, l.duration(), conns)
}

// run has the guarded connections, then the unguarded ones, and then the writer's.
func (c pollCase) run(ctx context.Context, duration time.Duration, conns connections) (sample, error) {
	writer := conns[2*pollersASide]
	if c.held {
		if _, err := writer.Exec(ctx, insertEvents, polledRows-951); err != nil {
			return nil, err
		}
	}
	var spent [2]time.Duration
	var polls [2]int
	last, wroteAt := [2]int64{polledRows, polledRows}, time.Now()
	for turn := range int(duration / turnLength) {
		side := turn % 2
		conn := conns[side*pollersASide+turn/2%pollersASide]
		for ends := time.Now().Add(turnLength); time.Now().Before(ends); {
			if c.writer && time.Since(wroteAt) > writePace {
				if _, err := writer.Exec(ctx, insertEvent); err != nil {
					return nil, err
				}
				wroteAt = time.Now()
			}
			began := time.Now()
			rows, _ := conn.Query(ctx, c.sql, c.mode, last[side]-c.behind)
			var id int64
			if _, err := pgx.ForEachRow(rows, []any{&id, nil, nil, nil}, func() error { return nil }); err != nil {
				return nil, err
			}
			if last[side] = max(last[side], id); turn >= 2*pollersASide { // the first of each warms up
				spent[side], polls[side] = spent[side]+time.Since(began), polls[side]+1
			}
		}
	}
	mean := func(side int) float64 { return 1000 * milliseconds(spent[side]) / float64(polls[side]) }
	return sample{guardedTime: mean(0), unguardedTime: mean(1)}, nil
}

// guardedReply reads a whole table as one poll.
func guardedReply(ctx context.Context, l *lab) ([]row, error) {
	size := l.scaled(catchUpRows)
	var contenders []contender
	for _, c := range []struct {
		name, option string
		rows         int
	}{{"guard on", guardOn, size}, {"guard off", "", size}, {"a tenth of the rows", guardOn, size / 10}} {
		db, err := l.filled(ctx, c.rows)
		if err != nil {
			return nil, err
		}
		reading := gapless.through(db, func(ctx context.Context, via *relay) (sample, error) {
			conn, err := pgx.Connect(ctx, via.dsn+c.option)
			if err != nil {
				return nil, err
			}
			defer conn.Close(ctx)
			began := time.Now()
			rows, _ := conn.Query(ctx, "SELECT * FROM events WHERE id > $1 ORDER BY id", 0)
			if rows.Close(); rows.Err() != nil || rows.CommandTag().RowsAffected() != int64(c.rows) {
				return nil, fmt.Errorf("the poll ended with %q: %w", rows.CommandTag(), rows.Err())
			}
			return via.usageWith(sample{wallTime: milliseconds(time.Since(began))})
		})
		reading.name = c.name
		contenders = append(contenders, reading)
	}
	r, err := l.compete(ctx, contenders...)
	return append(
		r.versus(fmt.Sprintf("A poll that finds %s rows, guard on", grouped(size)), wallTime, "guard on", "guard off", atMost(1.2)),
		r.versus("The sidecar's peak memory meanwhile", peakMemory, "guard on", "a tenth of the rows", atMost(1.5))...), err
}
