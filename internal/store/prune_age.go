package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/idset"
)

// creationColumns are the usual names for when a row was inserted.
var creationColumns = []string{"created_at", "inserted_at", `"createdAt"`, "created_on", "created", "create_time"}

type timestampColumn struct {
	Quoted     string
	DefaultNow bool
}

// TimeColumn returns the quoted column that says how old an event is: the
// configured one, or else one that plainly holds the time of the insert. A guess
// such as expires_at would delete the wrong rows, so it makes none.
func TimeColumn(ctx context.Context, conn *pgx.Conn, t *Table) (string, error) {
	rows, _ := conn.Query(ctx, `
		SELECT quote_ident(attname), coalesce(pg_get_expr(adbin, adrelid), '') ~
		       '^(now\(\)|CURRENT_TIMESTAMP|LOCALTIMESTAMP|(clock|statement|transaction)_timestamp\(\))$'
		FROM pg_attribute JOIN pg_type ty ON ty.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
		WHERE attrelid = $1 AND NOT attisdropped
		  AND coalesce(nullif(typbasetype, 0), ty.oid) IN ('timestamp'::regtype, 'timestamptz'::regtype)
		ORDER BY attnum`, t.OID)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[timestampColumn])
	if err != nil {
		return "", fmt.Errorf("read the columns of %s: %w", t.Name, err)
	}
	var all, defaultNow []string
	for _, col := range found {
		all = append(all, col.Quoted)
		if col.DefaultNow {
			defaultNow = append(defaultNow, col.Quoted)
		}
	}
	choose := "name one of " + strings.Join(all, ", ") + " in --time, or as the feed's time in the config file"
	usual := slices.IndexFunc(creationColumns, func(name string) bool { return slices.Contains(all, name) })
	switch {
	case len(all) == 0:
		return "", refuse("prune with --through, or add one", "%s has no timestamp column to read an event's time from", t.Name)
	case slices.Contains(all, t.Time):
		return t.Time, nil
	case t.Time != "":
		return "", refuse(choose, "column %s of %s is not a timestamp", t.Time, t.Name)
	case usual >= 0:
		return creationColumns[usual], nil
	case len(defaultNow) == 1:
		return defaultNow[0], nil
	}
	return "", refuse(choose, "it is not clear which column of %s holds the time of an event", t.Name)
}

// LastRowOlder returns the highest id, up to top, whose row is older than age by
// the server's clock, with no younger row below it; idset.MinID if there is none.
// A row without a time counts as neither.
func LastRowOlder(ctx context.Context, conn *pgx.Conn, t *Table, timeColumn string, age time.Duration, top int64) (int64, error) {
	query := fmt.Sprintf(`
		SELECT coalesce(max(t.%[1]s)::int8, $3) FROM %[2]s t
		WHERE t.%[3]s IS NOT NULL AND t.%[1]s <= coalesce(
			(SELECT min(y.%[1]s)::int8 - 1 FROM %[2]s y WHERE y.%[1]s <= $2::int8 AND y.%[3]s >= now() - $1::interval), $2)`,
		t.ID, t.Name, timeColumn)
	var id int64
	if err := conn.QueryRow(ctx, query, age, top, idset.MinID).Scan(&id); err != nil {
		return 0, fmt.Errorf("read the times in %s: %w", t.Name, err)
	}
	return id, nil
}
