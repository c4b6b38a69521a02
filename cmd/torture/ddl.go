package main

import (
	"context"
	"errors"
)

// alteration is DDL that keeps every event and the premise, and the DDL that undoes it.
type alteration struct {
	name, change, undo string
	// table is the table's name between the two.
	table string
}

var alterations = []alteration{
	{"a column added and dropped", "ALTER TABLE events ADD note text DEFAULT 'new'", "ALTER TABLE events DROP note", "events"},
	{"the table rewritten", "VACUUM FULL events", "ALTER TABLE events ALTER item TYPE integer USING item + 0", "events"},
	{
		"the id narrowed and widened",
		"ALTER TABLE events ALTER id TYPE integer; ALTER SEQUENCE events_id_seq AS integer",
		"ALTER TABLE events ALTER id TYPE bigint; ALTER SEQUENCE events_id_seq AS bigint", "events",
	},
	{"SET SCHEMA and back", "ALTER TABLE events SET SCHEMA elsewhere", "ALTER TABLE events SET SCHEMA public", "events"},
	{"renamed and back", "ALTER TABLE events RENAME TO renamed", "ALTER TABLE renamed RENAME TO events", "renamed"},
}

// alter makes a change, calls meanwhile, and undoes it.
func (r *round) alter(ctx context.Context, a alteration, meanwhile func()) error {
	began := now()
	run := func(sql string) error {
		// Under load it can lose a deadlock to a writer.
		err := retry(ctx, sql, func() error { return r.cluster.exec(ctx, sql) })
		r.record.note("  %s", sql)
		return err
	}
	if err := run(a.change); err != nil {
		return err
	}
	meanwhile()
	err := errors.Join(run(a.undo), r.awaitSidecars(ctx))
	r.record.alterations = append(r.record.alterations, span{began, now()})
	return err
}
