package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Table is a feed's table, as the catalog described it at one moment. Names are
// quoted, ready to go into SQL.
type Table struct {
	OID  uint32
	Name string
	// ID is the id column.
	ID string
	// Time is the configured time column, or "".
	Time     string
	Sequence Sequence
	// DefaultOID is the id column's row in pg_attrdef; 0 if it has no default. To
	// set a default, even the same one, makes a new row.
	DefaultOID uint32
	// DefaultsSum adds up those OIDs over Relations.
	DefaultsSum int64
	// Relations are the table, then its partitions and children.
	Relations []Relation
	// Partitioned says that rows can leave with a partition, firing no trigger.
	Partitioned bool
	// HasRules says that an INSERT into one of the Relations may run something else instead.
	HasRules bool
	// SetupID names the state of the triggers that record pruning; 0 without them.
	SetupID uint64
	// SetupRevision says which additions the gapless schema has; 0 if SetupID is.
	SetupRevision int
	// CanPark says that its proxied writers take the lock that a read can be parked behind.
	CanPark bool
	// FixedColumns says that the fingerprint covers only columns that never change.
	FixedColumns bool
	// Tracked lists the tables whose changes it holds; empty unless it is a change table.
	Tracked []TrackedTable
	// tracking is the zero value unless it is a change table.
	tracking trackingState
	// Warnings are what works, but could work better.
	Warnings []string
	Cluster  Cluster

	sql    statements
	layout *rowLayout
}

// SameReads reports whether both tables are read with the same statements.
func (t *Table) SameReads(other *Table) bool {
	return t.sql == other.sql && t.layout.record == other.layout.record
}

// Inspect finds a feed's table and checks it against the premise. The error is
// ErrNoTable, a *RefusalError, or the database's. It reads only the catalog.
func Inspect(ctx context.Context, conn *pgx.Conn, feed Source) (*Table, error) {
	t, err := inspect(ctx, conn, feed)
	return t, ExplainDenied(ctx, conn, err)
}

func inspect(ctx context.Context, conn *pgx.Conn, feed Source) (*Table, error) {
	found, cols, err := findEventTable(ctx, conn, feed.Table)
	if err != nil {
		return nil, err
	}
	sequence, err := findSequence(ctx, conn, found, feed.Sequence)
	if err != nil {
		return nil, err
	}
	id, err := cols.findID(ctx, conn, found, feed.ID, sequence)
	if err != nil {
		return nil, err
	}
	t := &Table{OID: found.oid, Name: found.name, ID: id.Quoted, FixedColumns: len(feed.Fingerprint) > 0, DefaultOID: id.DefaultOID}
	options, err := t.readSequence(ctx, conn, id.Sequence, found.role)
	if err != nil {
		return nil, err
	}
	if sequence.oid != 0 && sequence.oid != id.Sequence {
		return nil, refuse(setTo("sequence", []string{t.Sequence.Name}),
			"column %s of %s takes its ids from %s, not from %s", t.ID, t.Name, t.Sequence.Name, sequence.name)
	}
	// The relations come first: to make a table logged does the same to its sequence.
	if err := t.readRelations(ctx, conn, id); err != nil {
		return nil, err
	}
	if err := t.checkSequence(options, id); err != nil {
		return nil, err
	}
	t.Partitioned = found.kind == kindPartitioned || len(t.Relations) > 1
	if err := t.readRules(ctx, conn); err != nil {
		return nil, err
	}
	if err := t.readCluster(ctx, conn, found); err != nil {
		return nil, err
	}
	shape, err := cols.shape(feed)
	if err != nil {
		return nil, err
	}
	if err := t.readTracking(ctx, conn); err != nil {
		return nil, err
	}
	if len(t.Tracked) > 0 {
		shape.key, shape.stamp = changeKey, changeStamp
	}
	t.Time, t.sql, t.layout = shape.time, newStatements(t, shape), cols.layout()
	if !id.Indexed {
		t.warn("no index starts with %s, so every read scans the table; run CREATE INDEX ON %s (%s)", t.ID, t.Name, t.ID)
	}
	return t, nil
}

func findEventTable(ctx context.Context, conn *pgx.Conn, name string) (foundRelation, columns, error) {
	found, err := findRelation(ctx, conn, name)
	if err == nil {
		err = found.check(ctx, conn)
	}
	if err != nil {
		return found, columns{}, err
	}
	cols, err := readColumns(ctx, conn, found)
	return found, cols, err
}

func (t *Table) warn(format string, args ...any) {
	t.Warnings = append(t.Warnings, fmt.Sprintf(format, args...))
}

// relationKind is pg_class.relkind.
type relationKind string

const (
	kindTable       relationKind = "r"
	kindPartitioned relationKind = "p"
	kindView        relationKind = "v"
	kindSequence    relationKind = "S"
	kindForeign     relationKind = "f"
)

// foundRelation is what a name resolved to, and what this role may do with it.
type foundRelation struct {
	oid                       uint32
	name, role                string
	kind                      relationKind
	standby, readable, hidden bool
}

func findRelation(ctx context.Context, conn querier, name string) (foundRelation, error) {
	var f foundRelation
	err := conn.QueryRow(ctx, `
		SELECT pg_is_in_recovery(), quote_ident(current_user), coalesce(c.oid, 0), coalesce(c.relkind::text, ''),
		       coalesce(quote_ident(n.nspname) || '.' || quote_ident(c.relname), ''),
		       coalesce(has_table_privilege(c.oid, 'SELECT'), false), coalesce(row_security_active(c.oid), false)
		FROM (SELECT to_regclass($1) AS oid) named
		LEFT JOIN pg_class c ON c.oid = named.oid
		LEFT JOIN pg_namespace n ON n.oid = c.relnamespace`, name).
		Scan(&f.standby, &f.role, &f.oid, &f.kind, &f.name, &f.readable, &f.hidden)
	switch state := sqlState(err); {
	case state == stateNoPrivilege:
		return f, explainClosedSchema(ctx, conn, name, err)
	case state == stateSyntax || state == stateInvalidName || state == stateNotSupported:
		return f, refuse(`write it as SQL would: events, app.events or "Events"`, "%q is not a valid name", name)
	case err != nil:
		return f, fmt.Errorf("look up %s: %w", name, err)
	case f.standby:
		return f, refuse("point Gapless at the primary", "the server is a standby, where the primary's open transactions cannot be seen")
	case f.oid == 0:
		return f, fmt.Errorf("%s: %w", name, ErrNoTable)
	}
	return f, nil
}

// explainClosedSchema returns denied itself unless the schema in name is the cause.
func explainClosedSchema(ctx context.Context, conn querier, name string, denied error) error {
	var schema, role string
	err := conn.QueryRow(ctx, `
		SELECT quote_ident(nspname), quote_ident(current_user) FROM parse_ident($1) parts, pg_namespace
		WHERE nspname = parts[cardinality(parts) - 1] AND NOT has_schema_privilege(oid, 'USAGE')`, name).Scan(&schema, &role)
	if err != nil {
		return fmt.Errorf("look up %s: %w", name, denied)
	}
	return refuse(fmt.Sprintf("run GRANT USAGE ON SCHEMA %s TO %s", schema, role), "role %s may not look in the schema of %s", role, name)
}

func (f foundRelation) check(ctx context.Context, conn *pgx.Conn) error {
	if f.kind == kindTable || f.kind == kindPartitioned {
		return f.checkAccess()
	}
	rows, _ := conn.Query(ctx, `
		SELECT DISTINCT (pg_identify_object('pg_class'::regclass, c.oid, 0)).identity
		FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
		JOIN pg_class c ON c.oid = d.refobjid
		WHERE r.ev_class = $1 AND c.relkind IN ('r', 'p') ORDER BY 1`, f.oid)
	beneath, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return fmt.Errorf("look beneath %s: %w", f.name, err)
	}
	fix := "name the table that the events are inserted into"
	if len(beneath) > 0 {
		fix = setTo("table", beneath)
	}
	return refuse(fix, "%s is not a table", f.name)
}

func (f foundRelation) checkAccess() error {
	switch {
	case !f.readable:
		return refuse(fmt.Sprintf("run GRANT SELECT ON %s TO %s", f.name, f.role), "role %s may not read %s", f.role, f.name)
	case f.hidden:
		return refuse(fmt.Sprintf("use a role that the policies do not bind, or run ALTER ROLE %s BYPASSRLS", f.role),
			"row-level security on %s can hide rows from role %s", f.name, f.role)
	}
	return nil
}
