package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
)

const (
	catchUpRows = 1_000_000
	// bulkMemoryMiB bounds the sidecar during a catch-up or a snapshot.
	bulkMemoryMiB = 100
)

func catchUp(ctx context.Context, l *lab) ([]row, error) {
	db, err := l.filled(ctx, l.scaled(catchUpRows))
	if err != nil {
		return nil, err
	}
	return l.catchUpOn(ctx, db, "")
}

func farCatchUp(ctx context.Context, l *lab) ([]row, error) {
	db, err := l.filled(ctx, l.scaled(catchUpRows))
	if err != nil {
		return nil, err
	}
	return l.catchUpOn(ctx, db.far(), " at 2 ms")
}

// catchUpOn compares like with like: neither COPY's reader nor the stream's decodes a row.
func (l *lab) catchUpOn(ctx context.Context, db *database, where string) ([]row, error) {
	rows := l.scaled(catchUpRows)
	streamed := gapless.through(db, readAll(db, rows, stream))
	decoded := gapless.through(db, readAll(db, rows, goClient(""))).asExtra()
	decoded.name = "Gapless, decoded by the Go client"
	rival := direct.through(db, copyAsJSON)
	rival.name = "`COPY (SELECT to_jsonb(…))`"
	r, err := l.compete(ctx, streamed, rival, decoded)
	return append(
		r.versus(fmt.Sprintf("Catch-up over %s rows%s", grouped(rows), where), rowRate, streamed.name, rival.name, atLeast(0.9), decoded.name),
		row{title: "The sidecar's peak memory meanwhile", subject: r.of(streamed.name, peakMemory), target: atMost(bulkMemoryMiB)}), err
}

func readAll(db *database, rows int, read reader) func(context.Context, *relay) (sample, error) {
	return func(ctx context.Context, via *relay) (sample, error) {
		ctx, unsubscribe := context.WithCancel(ctx)
		defer unsubscribe()
		started := time.Now()
		received, err := read.subscribe(ctx, db, via)
		if err != nil {
			return nil, err
		}
		ended, err := received.awaitExactly(ctx, idset.Between(1, int64(rows)))
		if err != nil {
			return nil, err
		}
		return via.usageWith(sample{rowRate: float64(rows) / ended.Sub(started).Seconds()})
	}
}

func copyAsJSON(ctx context.Context, via *relay) (sample, error) {
	conn, err := pgconn.Connect(ctx, via.dsn)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	started := time.Now()
	tag, err := conn.CopyTo(ctx, io.Discard, "COPY (SELECT to_jsonb(e) FROM events e) TO STDOUT")
	return sample{rowRate: float64(tag.RowsAffected()) / time.Since(started).Seconds()}, err
}

func snapshotMemory(ctx context.Context, l *lab) ([]row, error) {
	rows := l.scaled(catchUpRows)
	db, err := l.filled(ctx, rows)
	if err != nil {
		return nil, err
	}
	r, err := l.compete(ctx, gapless.through(db, func(ctx context.Context, via *relay) (sample, error) {
		started := time.Now()
		if err := readSnapshot(ctx, via, rows); err != nil {
			return nil, err
		}
		return via.usageWith(sample{rowRate: float64(rows) / time.Since(started).Seconds()})
	}))
	return []row{
		{title: fmt.Sprintf("A snapshot of %s rows", grouped(rows)), subject: r.of(gapless.name, rowRate)},
		{title: "The sidecar's peak memory meanwhile", subject: r.of(gapless.name, peakMemory), target: atMost(bulkMemoryMiB)},
	}, err
}

func readSnapshot(ctx context.Context, via *relay, rows int) error {
	body, err := via.open(ctx, feedPath+"/snapshot")
	if err != nil {
		return err
	}
	defer body.Close()
	lines := scanLines(body)
	for range rows + 1 {
		lines.Scan()
	}
	var closing api.SnapshotLine
	if json.Unmarshal(lines.Bytes(), &closing) != nil || closing.Rows != int64(rows) {
		return fmt.Errorf("the snapshot does not close after %d rows: %.200q", rows, lines.Bytes())
	}
	return nil
}

// startUp times the process from its launch to a first cursor.
func startUp(ctx context.Context, l *lab) ([]row, error) {
	var contenders []contender
	for _, rows := range []int{l.scaled(5_000_000), 10} {
		db, err := l.filled(ctx, rows)
		if err != nil {
			return nil, err
		}
		contenders = append(contenders, contender{name: grouped(rows) + " rows", trial: func(ctx context.Context) (sample, error) {
			return wholeLife(ctx, db, func(ctx context.Context, via *relay) (sample, error) {
				_, err := via.get(ctx, feedPath+"/events?cursor=now")
				return sample{}, err
			})
		}})
	}
	contenders[1].name = "a nearly empty table"
	r, err := l.compete(ctx, contenders...)
	return r.versus("Start-up on "+contenders[0].name, wallTime, contenders[0].name, contenders[1].name, target{}), err
}

// wholeLife times a sidecar from its launch to the end of job.
func wholeLife(ctx context.Context, db *database, job func(context.Context, *relay) (sample, error)) (sample, error) {
	started := time.Now()
	return gapless.through(db, func(ctx context.Context, via *relay) (sample, error) {
		if _, err := job(ctx, via); err != nil {
			return nil, err
		}
		return via.usageWith(sample{wallTime: milliseconds(time.Since(started))})
	}).trial(ctx)
}
