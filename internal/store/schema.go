package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/sqlname"
)

// Schema describes the rows that a feed carries under a filter, for templates. A plain
// feed's one table is called by the feed's name.
func (t *Table) Schema(ctx context.Context, conn *pgx.Conn, feedName string, source Source, wanted *filter.Filter) (naming.Schema, error) {
	schema := naming.Schema{Tracked: len(t.Tracked) > 0}
	if err := t.CheckFilter(wanted); err != nil {
		return schema, refuse("correct the sink's tables and scopes", "%v", err)
	}
	tables := t.Tracked
	if !schema.Tracked {
		own := TrackedTable{}
		own.Name, own.Table, own.Key = feedName, t.Name, []string{t.ID}
		if source.Key != "" {
			own.Key = []string{source.Key}
		}
		tables = []TrackedTable{own}
	}
	var batch pgx.Batch
	for _, one := range tables {
		if one.Table == "" || !wanted.PassesTable(one.Name) {
			continue
		}
		table := naming.Table{Name: one.Name, Scope: sqlname.Unquote(one.Scope)}
		for _, column := range one.Key {
			table.Key = append(table.Key, sqlname.Unquote(column))
		}
		batch.Queue(`
			SELECT attname, CASE WHEN base IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN $3::int WHEN base IN ('json'::regtype, 'jsonb'::regtype) THEN $4
			                     WHEN base IN ('text'::regtype, 'varchar'::regtype, 'uuid'::regtype) THEN $5 ELSE $6 END
			FROM pg_attribute JOIN pg_type ty ON ty.oid = atttypid, coalesce(nullif(ty.typbasetype, 0), ty.oid) base
			WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND coalesce(quote_ident(attname) = ANY ($2), true) ORDER BY attnum`,
			one.Table, one.shown, naming.Integer, naming.JSON, naming.Text, naming.Other,
		).Query(func(rows pgx.Rows) (err error) {
			table.Columns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[naming.Column])
			schema.Tables = append(schema.Tables, table)
			return err
		})
	}
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return schema, fmt.Errorf("read the columns of %s: %w", t.Name, err)
	}
	return schema, nil
}
