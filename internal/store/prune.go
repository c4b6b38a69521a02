package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// holderPatience is how long a prune waits for the fence. Running out of it
	// only makes the prune stop earlier.
	holderPatience = 2 * time.Second
	holderPoll     = 50 * time.Millisecond
	// pruneLockTimeout bounds a batch's wait for a row that another transaction has locked.
	pruneLockTimeout = "30s"
)

// Settled is the part of a table that has no open id.
type Settled struct {
	// Top is the highest row's id; idset.MinID if the table is empty.
	Top int64
	// Through is at most Top. No row can still commit at or below it.
	Through int64
	// Holders are the transactions that keep Through below Top.
	Holders []tracker.Holder
}

// FindSettled runs a fence: it reads the top id, then the holders, and waits a
// little for them to end. If some linger, any absent id may be theirs.
func FindSettled(ctx context.Context, conn *pgx.Conn, t *Table) (Settled, error) {
	var s Settled
	err := conn.QueryRow(ctx, fmt.Sprintf(`SELECT coalesce(max(t.%s)::int8, $1) FROM %s t`, t.ID, t.Name), idset.MinID).Scan(&s.Top)
	if err != nil {
		return s, fmt.Errorf("read the top of %s: %w", t.Name, err)
	}
	if s.Through = s.Top; s.Top == idset.MinID {
		return s, nil
	}
	if s.Holders, err = lingeringHolders(ctx, conn, t); err != nil || len(s.Holders) == 0 {
		return s, err
	}
	s.Through, err = beforeFirstHole(ctx, conn, t, s.Top)
	return s, err
}

func lingeringHolders(ctx context.Context, conn *pgx.Conn, t *Table) ([]tracker.Holder, error) {
	holders, err := Holders(ctx, conn, t)
	for deadline := time.Now().Add(holderPatience); err == nil && len(holders) > 0 && time.Now().Before(deadline); {
		time.Sleep(holderPoll)
		var still []tracker.Holder
		still, err = Holders(ctx, conn, t)
		holders = slices.DeleteFunc(holders, func(h tracker.Holder) bool {
			return !slices.ContainsFunc(still, func(other tracker.Holder) bool { return other.Name == h.Name })
		})
	}
	return holders, err
}

// beforeFirstHole returns the id of the last row before the sequence skips one,
// or top. Without setup's records, what was pruned earlier is such a hole too.
func beforeFirstHole(ctx context.Context, conn *pgx.Conn, t *Table, top int64) (int64, error) {
	pruned := "NULL"
	if t.SetupID != 0 {
		pruned = fmt.Sprintf(`(SELECT max(hi) FROM gapless.pruned WHERE feed = %d::oid AND hi < (SELECT min(t.%s) FROM %s t))`, t.OID, t.ID, t.Name)
	}
	var through int64
	err := conn.QueryRow(ctx, fmt.Sprintf(`
		WITH s AS (SELECT seqincrement AS step, coalesce(%[3]s::numeric, seqmin::numeric - seqincrement) AS start FROM pg_sequence WHERE seqrelid = $1)
		SELECT coalesce((
			SELECT coalesce(previous, $3) FROM (
				SELECT t.%[1]s AS id, lag(t.%[1]s::int8) OVER (ORDER BY t.%[1]s) AS previous FROM %[2]s t WHERE t.%[1]s <= $2::int8 ORDER BY t.%[1]s
			) pairs
			WHERE id - coalesce(previous, (SELECT start FROM s)) > (SELECT step FROM s) ORDER BY id LIMIT 1
		), $2)`, t.ID, t.Name, pruned), t.Sequence.OID, top, idset.MinID).Scan(&through)
	if err != nil {
		return 0, fmt.Errorf("look for open ids in %s: %w", t.Name, err)
	}
	return through, nil
}

// LastRowThrough returns the highest id that has a row and is at most id;
// idset.MinID if there is none.
func LastRowThrough(ctx context.Context, conn *pgx.Conn, t *Table, id int64) (int64, error) {
	query := fmt.Sprintf(`SELECT coalesce(max(t.%[1]s)::int8, $2) FROM %[2]s t WHERE t.%[1]s <= $1::int8`, t.ID, t.Name)
	if err := conn.QueryRow(ctx, query, id, idset.MinID).Scan(&id); err != nil {
		return 0, fmt.Errorf("read %s: %w", t.Name, err)
	}
	return id, nil
}

// Pruned is how far a prune has come.
type Pruned struct {
	Rows int64
	// Through is the highest id reached. It means nothing while Rows is 0.
	Through int64
}

// CountPrune returns what Prune would delete.
func CountPrune(ctx context.Context, conn *pgx.Conn, t *Table, through int64) (Pruned, error) {
	var would Pruned
	query := fmt.Sprintf(`SELECT count(*), coalesce(max(t.%[1]s)::int8, 0) FROM %[2]s t WHERE t.%[1]s <= $1::int8`, t.ID, t.Name)
	if err := conn.QueryRow(ctx, query, through).Scan(&would.Rows, &would.Through); err != nil {
		return would, fmt.Errorf("count the rows of %s: %w", t.Name, err)
	}
	return would, nil
}

// Prune deletes rows lowest id first, each batch in a transaction of its own. Before each, it
// asks bound for the highest id that may go, and after each it calls progress.
func Prune(ctx context.Context, conn *pgx.Conn, t *Table, bound func() (int64, error), batchSize int, progress func(Pruned)) (Pruned, error) {
	var done Pruned
	for above := idset.MinID; ; above = done.Through {
		through, err := bound()
		if err != nil || above >= through {
			return done, err
		}
		var last *int64
		var rows int64
		var batch pgx.Batch // one transaction, which the setting does not outlast
		batch.Queue(`SELECT set_config('lock_timeout', $1, true)`, pruneLockTimeout)
		batch.Queue(deleteBatchQuery(t), above, through, batchSize).QueryRow(func(row pgx.Row) error { return row.Scan(&last, &rows) })
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			return done, explainPruneError(t, err)
		}
		if last == nil {
			return done, nil
		}
		done = Pruned{Rows: done.Rows + rows, Through: *last}
		progress(done)
	}
}

// deleteBatchQuery deletes the lowest $3 rows above $1 and up to $2. It returns the last
// one's id, or NULL, and how many went. Starting above the previous batch skips the
// index entries that it left behind.
func deleteBatchQuery(t *Table) string {
	return fmt.Sprintf(`
		WITH batch AS (
			SELECT max(id) AS last FROM (
				SELECT t.%[1]s::int8 AS id FROM %[2]s t WHERE t.%[1]s > $1::int8 AND t.%[1]s <= $2::int8 ORDER BY t.%[1]s LIMIT $3
			) ids
		), gone AS (
			DELETE FROM %[2]s t WHERE t.%[1]s > $1::int8 AND t.%[1]s <= (SELECT last FROM batch) RETURNING 1
		)
		SELECT last, (SELECT count(*) FROM gone) FROM batch`, t.ID, t.Name)
}

func explainPruneError(t *Table, err error) error {
	switch {
	case sqlState(err) == stateNoPrivilege:
		return fmt.Errorf("prune %s: %w; the role needs GRANT DELETE ON %[1]s", t.Name, err)
	case lostLockRace(err):
		return fmt.Errorf("prune %s: %w; another transaction holds a lock on these rows, so run it again later", t.Name, err)
	}
	return fmt.Errorf("prune %s: %w", t.Name, err)
}
