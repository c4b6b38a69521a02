package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

// errOtherBackend ends a connection that a pooler has moved: nothing known of it still holds.
var errOtherBackend = errors.New("the connection now leads to another backend, or has lost its settings; if this is a pooler, " + fixDirect)

// stateTargets are where the columns of statements.state go.
func stateTargets(s *feed.State) []any {
	return []any{&s.TableOID, &s.SequenceFile, &s.Defaults, &s.Partitions.Count, &s.Partitions.Newest, &s.SetupID, &s.Counter, &s.Issued, &s.Snapshot, &s.Tracked}
}

func pruningOf(records [][]int64) feed.Pruning {
	var exact, spans idset.Builder
	for _, record := range records {
		into := &spans
		if record[2] != 0 {
			into = &exact
		}
		into.AddRange(idset.Range{Lo: record[0], Hi: record[1]})
	}
	return feed.Pruning{Exact: exact.Set(), Spans: spans.Set()}
}

// ReadTail answers the query in one statement, or, if a row cannot be rendered that
// way, in one transaction with one snapshot. It closes conn if that no longer leads to backend.
func ReadTail(ctx context.Context, conn *pgx.Conn, t *Table, backend Backend, q feed.TailQuery) (feed.TailResult, error) {
	var (
		tail          feed.TailResult
		records       [][]int64
		deleted, life *int64
		sameBackend   bool
		err           error
	)
	lo, hi := bounds(q.IDs)
	query := func(reads *pageReads, limit int, sizeCap int64) pgx.Rows {
		args := []any{lo, hi, limit, sizeCap, q.Floor, q.Top, q.Statistics, backend.PID, backend.ServerStarted}
		if t.SetupID != 0 {
			args = append(args, string(cmp.Or(q.Since, seesNothing)))
		}
		if backend := q.Behind; backend != 0 {
			q.Behind = 0 // a second query has no more to wait for
			return queryBehind(ctx, conn, backend, reads.tail, args...)
		}
		rows, _ := conn.Query(ctx, reads.tail, args...)
		return rows
	}
	scanState := func(rows pgx.Rows) error {
		const eventColumns = 8
		targets := append(make([]any, eventColumns), stateTargets(&tail.State)...)
		return rows.Scan(append(targets, &tail.Lowest, &tail.Highest, &tail.TopPresent, &records, &tail.Files, &deleted, &life, &sameBackend)...)
	}
	if tail.Page, err = readPage(t, q.IDs, q.Limit, query, scanState); mayBeRowFault(err) {
		tail.Page, err = salvageInNewSnapshot(ctx, conn, t, q.IDs, q.Limit, query, scanState)
	}
	if err == nil && !sameBackend {
		return tail, errors.Join(errOtherBackend, conn.Close(ctx))
	}
	if tail.Pruned = pruningOf(records); deleted != nil && life != nil {
		tail.Statistics = &feed.Statistics{Deleted: *deleted, Life: cursor.ServerLife(*life)}
	}
	return tail, err
}

// ReadTop reads the highest row, and what else a run begins with, in one snapshot.
func ReadTop(ctx context.Context, conn *pgx.Conn, t *Table, backend Backend) (top feed.Top, err error) {
	r, err := Begin(ctx, conn, t, backend)
	if err != nil {
		return top, err
	}
	defer r.Close(ctx)
	top.State = r.header.State
	if refusal := r.CheckSequence(); refusal != nil {
		top.Refusal = refusal.Error()
	}
	if r.header.Top != nil {
		if top.Row, err = r.Mark(ctx, *r.header.Top); err != nil {
			return top, err
		}
	}
	if err := r.tx.QueryRow(ctx, t.sql.statistics).Scan(&top.Deleted, &top.Life); err != nil {
		return top, fmt.Errorf("read the statistics of %s: %w", t.Name, err)
	}
	top.Pruned, err = r.Pruned(ctx, idset.Above(idset.MinID), "")
	return top, err
}

// Marks returns the present fingerprints of the rows with these ids. It may return
// none if one of them is too large to read in passing.
func Marks(ctx context.Context, conn *pgx.Conn, t *Table, ids idset.Set) (map[int64]cursor.Mark, error) {
	const sizeCap = 1 << 20
	if ids.Empty() {
		return nil, nil
	}
	lo, hi := bounds(ids)
	query := func(reads *pageReads, limit int, sizeCap int64) pgx.Rows {
		rows, _ := conn.Query(ctx, reads.events, lo, hi, limit, sizeCap)
		return rows
	}
	limit := int(ids.Count())
	page, _, err := scanPage(query(&t.sql.quick, limit, sizeCap), limit, nil)
	if mayBeRowFault(err) {
		page, err = salvageInNewSnapshot(ctx, conn, t, ids, limit, query, nil)
	}
	marks := make(map[int64]cursor.Mark, len(page.Events))
	for _, e := range page.Events {
		marks[e.ID] = e.Mark
	}
	return marks, err
}

// NewGeneration makes every subscriber of a table that is set up reload, unless
// the generation has already moved on from seen.
func NewGeneration(ctx context.Context, conn *pgx.Conn, t *Table, seen int64) error {
	// The role's transactions may be read-only by default. This is the one write that it is granted.
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{AccessMode: pgx.ReadWrite}, func(tx pgx.Tx) error {
		var counter int64
		if _, err := tx.Exec(ctx, `SELECT gapless.new_generation($1::oid, $2)`, t.OID, seen); err != nil {
			return err
		}
		// A table that setup does not list has no counter to move.
		return tx.QueryRow(ctx, `SELECT generation FROM gapless.feeds WHERE feed = $1::oid AND generation <> $2`, t.OID, seen).Scan(&counter)
	})
}
