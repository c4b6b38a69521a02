package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// Identity changes when a table's ids may have come to mean something else.
type Identity struct {
	TableOID     uint32
	SequenceFile uint32
	// Generation is the counter that `gapless setup` keeps; 0 without it.
	Generation int64
	// Ledger is as Table.SetupID.
	Ledger uint64
}

// Describes reports whether the table was inspected with this identity.
func (i Identity) Describes(t *Table) bool {
	return i.TableOID == t.OID && i.SequenceFile == t.Sequence.File && i.Ledger == t.SetupID
}

// State is what every read reports beside its rows.
type State struct {
	Identity
	// Issued is the highest id handed out, read after the snapshot was taken; nil
	// if the sequence may not be read.
	Issued *int64
	// Snapshot is empty without `gapless setup`.
	Snapshot cursor.Snapshot
}

func (s *State) targets() []any {
	return []any{&s.TableOID, &s.SequenceFile, &s.Generation, &s.Ledger, &s.Issued, &s.Snapshot}
}

// Pruning is what prune records say.
type Pruning struct {
	// Exact ids were rows, and were deleted.
	Exact idset.Set
	// Spans are ids among which some rows were removed.
	Spans idset.Set
}

// All returns every id that may have been pruned.
func (p Pruning) All() idset.Set { return p.Exact.Union(p.Spans) }

func pruningOf(records [][]int64) Pruning {
	var exact, spans idset.Builder
	for _, record := range records {
		into := &spans
		if record[2] != 0 {
			into = &exact
		}
		into.AddRange(idset.Range{Lo: record[0], Hi: record[1]})
	}
	return Pruning{Exact: exact.Set(), Spans: spans.Set()}
}

// TailQuery says what a tail read is after.
type TailQuery struct {
	IDs   idset.Set
	Limit int
	// Floor is where to start looking for the lowest row. Starting at the last
	// known one skips the index entries that pruning left behind.
	Floor int64
	// Since is the previous read's snapshot.
	Since cursor.Snapshot
}

// Tail is one snapshot's answer to a TailQuery.
type Tail struct {
	State
	Page
	// Lowest is the lowest row at or above the query's floor; nil if there is none.
	Lowest *int64
	// Pruned is what was pruned since the query's snapshot.
	Pruned Pruning
}

// ReadTail answers the query in one statement, or, if a row cannot be rendered that
// way, in one transaction with one snapshot.
func ReadTail(ctx context.Context, conn *pgx.Conn, t *Table, q TailQuery) (Tail, error) {
	var (
		tail    Tail
		records [][]int64
		err     error
	)
	lo, hi := bounds(q.IDs)
	query := func(reads *pageReads, limit int, sizeCap int64) pgx.Rows {
		args := []any{lo, hi, limit, sizeCap, q.Floor}
		if t.SetupID != 0 {
			args = append(args, string(cmp.Or(q.Since, seesNothing)))
		}
		rows, _ := conn.Query(ctx, reads.tail, args...)
		return rows
	}
	scanState := func(rows pgx.Rows) error {
		const eventColumns = 6
		targets := append(make([]any, eventColumns), tail.targets()...)
		return rows.Scan(append(targets, &tail.Lowest, &records)...)
	}
	if tail.Page, err = readPage(t, q.IDs, q.Limit, query, scanState); mayBeRowFault(err) {
		tail.Page, err = salvageInNewSnapshot(ctx, conn, t, q.IDs, q.Limit, query, scanState)
	}
	tail.Pruned = pruningOf(records)
	return tail, err
}

// Marks returns the present fingerprints of the rows with these ids. It may return
// none if one of them is too large to read in passing.
func Marks(ctx context.Context, conn *pgx.Conn, t *Table, ids idset.Set) (map[int64]cursor.Mark, error) {
	const sizeCap = 1 << 20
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

// Holders lists the other transactions that may hold ids of the table: nextval
// keeps this lock on the sequence until its top-level transaction ends. To make
// a fence, read a committed id before this call and the rows after it, each in a
// statement of its own.
func Holders(ctx context.Context, conn *pgx.Conn, t *Table) ([]tracker.Holder, error) {
	rows, _ := conn.Query(ctx, `
		SELECT virtualtransaction, coalesce(pid, 0),
		       coalesce((SELECT application_name FROM pg_stat_get_activity(l.pid) WHERE l.pid IS NOT NULL), '')
		FROM pg_locks l
		WHERE locktype = 'relation' AND database = $1 AND relation = $2 AND mode = 'RowExclusiveLock' AND granted
		  AND pid IS DISTINCT FROM pg_backend_pid()`, t.Cluster.DatabaseOID, t.Sequence.OID)
	holders, err := pgx.CollectRows(rows, pgx.RowToStructByPos[tracker.Holder])
	if err != nil {
		return nil, fmt.Errorf("list the holders of %s: %w", t.Sequence.Name, err)
	}
	return holders, nil
}

// NewGeneration makes every subscriber of a table that is set up reload, unless
// the generation has already moved on from seen.
func NewGeneration(ctx context.Context, conn *pgx.Conn, t *Table, seen int64) error {
	_, err := conn.Exec(ctx, `SELECT gapless.new_generation($1::oid, $2)`, t.OID, seen)
	return err
}
