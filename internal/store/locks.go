package store

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/tracker"
)

// listHolders reads pg_locks once, for the relations' locks and their holders' transaction ids. With $3,
// a row with no relation names a user's transaction that holds a snapshot, or took its xid too late
// to show among the locks. Every role may see those columns.
//
// A client's backend says "idle in transaction" only as it sends ReadyForQuery, and says
// otherwise before it runs any Query, Parse, Bind, Execute or FunctionCall. A spell counts
// once the clock has moved past its start, so that a coarse clock cannot give two the same time.
var listHolders = fmt.Sprintf(`
	WITH locks AS MATERIALIZED (
		SELECT locktype, relation, virtualtransaction, pid, transactionid FROM pg_locks
		WHERE granted AND pid IS DISTINCT FROM pg_backend_pid() AND (
			locktype = 'relation' AND database = $1 AND relation = ANY ($2) AND mode = 'RowExclusiveLock'
			OR locktype IN ('transactionid', 'virtualxid') AND mode = 'ExclusiveLock')
	), xids AS (
		SELECT DISTINCT ON (virtualtransaction) virtualtransaction, transactionid FROM locks
		WHERE transactionid IS NOT NULL ORDER BY virtualtransaction, age(transactionid) DESC
	)
	SELECT l.relation, l.virtualtransaction, coalesce(l.pid, 0), coalesce(xids.transactionid::text::int8, 0), coalesce(a.application_name, ''),
	       CASE WHEN l.pid IS NULL THEN %[1]d
	            WHEN a.backend_type = 'client backend' AND a.state IN ('idle in transaction', 'idle in transaction (aborted)')
	                 AND a.state_change < statement_timestamp() THEN %[1]d
	            WHEN a.state = 'disabled' THEN %[2]d
	            WHEN a.pid IS NOT NULL AND a.backend_start IS NULL THEN %[3]d
	            ELSE %[4]d END,
	       coalesce((extract(epoch FROM a.query_start) * 1000000)::int8, 0), coalesce((extract(epoch FROM a.state_change) * 1000000)::int8, 0),
	       coalesce(a.backend_xmin::text::int8, 0)
	FROM locks l LEFT JOIN xids USING (virtualtransaction) LEFT JOIN pg_stat_get_activity(NULL) a ON a.pid = l.pid
	WHERE l.relation IS NOT NULL OR $3 AND l.locktype = 'virtualxid' AND a.datid = $1 AND a.usesysid IS NOT NULL
	      AND (a.backend_xmin IS NOT NULL OR a.backend_xid IS NOT NULL AND xids.transactionid IS NULL)`, tracker.Idle, tracker.Untracked, tracker.Hidden, tracker.Working)

// Locks is one list of the other transactions' write locks and snapshots. nextval keeps a write
// lock on the sequence, and DELETE on the table, until its top-level transaction ends.
type Locks struct {
	// locked is by the relation's OID.
	locked map[uint32][]tracker.Holder
	// snapshots is by the holder's name.
	snapshots map[string]feed.Pruner
}

// Holders returns those that may hold ids of the table.
func (l Locks) Holders(t *Table) []tracker.Holder { return l.locked[t.Sequence.OID] }

// Pruners returns those that may be deleting from the table with no prune record.
func (l Locks) Pruners(t *Table) []feed.Pruner {
	relations := t.ForFeed().Unrecorded()
	if relations == nil {
		return nil
	}
	pruners := maps.Clone(l.snapshots)
	for _, relation := range relations {
		for _, h := range l.locked[relation] {
			if _, listed := pruners[h.Name]; listed || h.XID != 0 {
				pruners[h.Name] = feed.Pruner{Name: h.Name, XID: h.XID, Locked: true}
			}
		}
	}
	return slices.Collect(maps.Values(pruners))
}

// ListLocks reads the locks on tables of one database, at least one. To make a fence, read a
// committed id before this call and the rows after it, each in a transaction of its own,
// since the states are cached for one.
func ListLocks(ctx context.Context, conn *pgx.Conn, tables ...*Table) (Locks, error) {
	var sequences, unrecorded []uint32
	for _, t := range tables {
		sequences, unrecorded = append(sequences, t.Sequence.OID), append(unrecorded, t.ForFeed().Unrecorded()...)
	}
	rows, _ := conn.Query(ctx, listHolders, tables[0].Cluster.DatabaseOID, append(sequences, unrecorded...), len(unrecorded) > 0)
	var (
		relation *uint32
		xmin     uint32
		h        tracker.Holder
		locks    = Locks{locked: map[uint32][]tracker.Holder{}, snapshots: map[string]feed.Pruner{}}
	)
	targets := []any{&relation, &h.Name, &h.PID, &h.XID, &h.Application, &h.Activity, &h.Spell.QueryStart, &h.Spell.StateChange, &xmin}
	_, err := pgx.ForEachRow(rows, targets, func() error {
		if relation == nil {
			locks.snapshots[h.Name] = feed.Pruner{Name: h.Name, XID: h.XID, Xmin: xmin}
		} else {
			locks.locked[*relation] = append(locks.locked[*relation], h)
		}
		return nil
	})
	if err != nil {
		return Locks{}, fmt.Errorf("list the holders of ids: %w", err)
	}
	return locks, nil
}

// Pruners lists those of the reading's table.
func (r *Reading) Pruners(ctx context.Context) ([]feed.Pruner, error) {
	locks, err := ListLocks(ctx, r.tx.Conn(), r.table)
	return locks.Pruners(r.table), err
}

// Holders lists the other transactions that may hold ids of a table.
func Holders(ctx context.Context, conn *pgx.Conn, t *Table) ([]tracker.Holder, error) {
	locks, err := ListLocks(ctx, conn, t)
	return locks.Holders(t), err
}

// IdleHolderWarning says why the sidecar could not tell that a writer is idle, and what
// to do; "" if it can.
func IdleHolderWarning(ctx context.Context, conn *pgx.Conn) (string, error) {
	const consequence = ", so one that idles with an id keeps every later gap open, and can pause a feed; "
	var (
		tracked, visible bool
		role             string
	)
	err := conn.QueryRow(ctx, `SELECT current_setting('track_activities')::bool, pg_has_role('pg_read_all_stats', 'USAGE'), quote_ident(current_user)`).
		Scan(&tracked, &visible, &role)
	switch {
	case err != nil:
		return "", fmt.Errorf("find out whose states the role may see: %w", err)
	case !tracked:
		return "track_activities is off, which hides the state of transactions" + consequence + "turn it on", nil
	case !visible:
		return "role " + role + " cannot see the state of other roles' transactions" + consequence + "run GRANT pg_read_all_stats TO " + role, nil
	}
	return "", nil
}
