package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

// GlanceLimit bounds the tables of one glance. Each takes a slot in the server's lock
// table, which by default has 6,400 for everyone.
const GlanceLimit = 500

// Glancer looks at many feeds in one statement, which it keeps prepared on one
// connection. pgx's cache would keep every outdated one too, at megabytes each.
type Glancer struct {
	// Name tells its statement from those of the connection's other glancers.
	Name string

	tables []*Table
	sql    string
	// unchangedIn is the latest snapshot in which no table was redefined.
	unchangedIn cursor.Snapshot
}

// Glance returns a glimpse of each table. It reads their sequences and not the tables,
// so that partitions cost nothing. It closes conn if that no longer leads to backend.
func (g *Glancer) Glance(ctx context.Context, conn *pgx.Conn, backend Backend, tables []*Table) ([]feed.Glimpse, error) {
	if err := g.prepare(ctx, conn, tables); err != nil {
		return nil, fmt.Errorf("prepare a glance at the feeds: %w", err)
	}
	var (
		snapshot    cursor.Snapshot
		reaches     []*int64
		redefined   []int
		counters    [][]int64
		sameBackend bool
	)
	err := conn.QueryRow(ctx, g.Name, backend.PID, backend.ServerStarted, string(g.unchangedIn)).Scan(&snapshot, &reaches, &redefined, &counters, &sameBackend)
	switch {
	case err != nil:
		return nil, fmt.Errorf("glance at the feeds: %w", err)
	case !sameBackend:
		return nil, errors.Join(errOtherBackend, conn.Close(ctx))
	}
	counterOf := make(map[uint32]int64, len(counters))
	for _, pair := range counters {
		counterOf[uint32(pair[0])] = pair[1]
	}
	seen := make([]feed.Glimpse, len(tables))
	for i, t := range tables {
		seen[i] = feed.Glimpse{Reach: idset.MinID, Snapshot: snapshot}
		if reaches[i] != nil {
			seen[i].Reach = *reaches[i]
		}
		if t.SetupID != 0 {
			seen[i].Counter = counterOf[t.OID]
		}
	}
	for _, n := range redefined {
		seen[n-1].Redefined = true
	}
	if len(redefined) == 0 {
		g.unchangedIn = snapshot
	}
	return seen, nil
}

func (g *Glancer) prepare(ctx context.Context, conn *pgx.Conn, tables []*Table) error {
	if slices.Equal(g.tables, tables) {
		return nil
	}
	if sql := glanceSQL(tables); sql != g.sql {
		g.tables, g.sql = nil, ""
		if err := conn.Deallocate(ctx, g.Name); err != nil {
			return err
		}
		if _, err := conn.Prepare(ctx, g.Name, sql); err != nil {
			return err
		}
		g.sql = sql
	}
	g.tables, g.unchangedIn = tables, ""
	return nil
}

func glanceSQL(tables []*Table) string {
	reaches, definitions, counters := make([]string, len(tables)), make([]string, len(tables)), "NULL::int8[]"
	var altered strings.Builder
	for i, t := range tables {
		if len(t.Tracked) > 0 {
			fmt.Fprintf(&altered, " UNION ALL SELECT %d WHERE %s <> %d", i+1, t.tracking.versionsSince("$3"), t.tracking.versions)
		}
		reaches[i] = fmt.Sprintf(`(SELECT max(t.%s)::int8 FROM %s t)`, t.ID, t.Name)
		if s := t.Sequence; s.Readable {
			reaches[i] = fmt.Sprintf(`(SELECT last_value - (NOT is_called)::int FROM %s WHERE tableoid = %d::oid)`, s.Name, s.OID)
		}
		definitions[i] = fmt.Sprintf(`(%d, %s, %d::oid, %d::oid, %d::oid, %d::int2, %d::oid)`,
			i+1, quoteLiteral(t.Name), t.OID, t.Sequence.OID, t.Sequence.File, t.Relations[0].IDColumn, t.DefaultOID)
		if t.SetupID != 0 {
			counters = `(SELECT array_agg(ARRAY[feed::oid::int8, generation]) FROM gapless.feeds WHERE generation <> 0)`
		}
	}
	return `SELECT pg_current_snapshot()::text, ARRAY[` + strings.Join(reaches, ", ") + `],
		ARRAY(SELECT n FROM (VALUES ` + strings.Join(definitions, ", ") + `) f (n, name, relation, sequence, file, id, id_default)
			WHERE to_regclass(name)::oid IS DISTINCT FROM relation OR pg_relation_filenode(sequence) IS DISTINCT FROM file
			   OR coalesce((SELECT oid FROM pg_attrdef WHERE adrelid = relation AND adnum = id), 0) <> id_default` + altered.String() + `),
		` + counters + `, pg_backend_pid() = $1 AND pg_postmaster_start_time() = $2 AND $3::text IS NOT NULL`
}
