package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/idset"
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
	// FixedColumns says that the fingerprint covers only columns that never change.
	FixedColumns bool
	// Warnings are what works, but could work better.
	Warnings []string
	Cluster  Cluster

	sql statements
}

// Relation is a table or one of its partitions. Names are not quoted.
type Relation struct {
	Schema, Name string
	OID          uint32
	// IDColumn is the attribute number of the id.
	IDColumn int16
}

// Sequence is where a table's ids come from.
type Sequence struct {
	OID  uint32
	Name string
	// File changes whenever the sequence is restarted or altered.
	File uint32
	// Type is the OID of its data type: smallint, integer or bigint.
	Type uint32
	// Min is the lowest id that it can hand out.
	Min int64
	// Readable says that this role may read its position.
	Readable bool
	// Grant is the statement that would make it readable.
	Grant string
}

// SameReads reports whether both tables are read with the same statements.
func (t *Table) SameReads(other *Table) bool { return t.sql == other.sql }

// Inspect finds a feed's table and checks it against the premise. The error is
// ErrNoTable, a *Refusal, or the database's. It reads only the catalog.
func Inspect(ctx context.Context, conn *pgx.Conn, feed config.Feed) (*Table, error) {
	found, err := findRelation(ctx, conn, feed.Table)
	if err != nil {
		return nil, err
	}
	if err := found.check(); err != nil {
		return nil, err
	}
	cols, err := readColumns(ctx, conn, found)
	if err != nil {
		return nil, err
	}
	id, err := cols.id(feed.ID)
	if err != nil {
		return nil, err
	}
	t := &Table{OID: found.oid, Name: found.name, ID: id.Quoted, FixedColumns: len(feed.Fingerprint) > 0, DefaultOID: id.DefaultOID}
	if err := t.readSequence(ctx, conn, id.Sequence, found.role); err != nil {
		return nil, err
	}
	if err := t.readRelations(ctx, conn, id); err != nil {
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
	t.Time, t.sql = shape.time, newStatements(t, shape)
	if !id.Indexed {
		t.warn("no index starts with %s, so every read scans the table; run CREATE INDEX ON %s (%s)", t.ID, t.Name, t.ID)
	}
	return t, nil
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
		schema := name[:max(strings.LastIndexByte(name, '.'), 0)]
		return f, refuse(fmt.Sprintf("run GRANT USAGE ON SCHEMA %s TO the sidecar's role", schema), "the sidecar's role may not look in the schema of %s", name)
	case state == stateSyntax || state == stateInvalidName || state == stateNotSupported:
		return f, refuse(`write it as SQL would: events, app.events or "Events"`, "%q is not a table's name", name)
	case err != nil:
		return f, fmt.Errorf("look up %s: %w", name, err)
	case f.standby:
		return f, refuse("point Gapless at the primary", "the server is a standby, where the primary's open transactions cannot be seen")
	case f.oid == 0:
		return f, fmt.Errorf("%s: %w", name, ErrNoTable)
	}
	return f, nil
}

func (f foundRelation) check() error {
	if f.kind != kindTable && f.kind != kindPartitioned {
		return refuse("name the table that the events are inserted into", "%s is not a table", f.name)
	}
	return f.checkAccess()
}

func (f foundRelation) checkAccess() error {
	switch {
	case !f.readable:
		return refuse(fmt.Sprintf("run GRANT SELECT ON %s TO %s", f.name, f.role), "role %s may not read %s", f.role, f.name)
	case f.hidden:
		return refuse(fmt.Sprintf("run ALTER ROLE %s BYPASSRLS, or use a role that the policies do not bind", f.role),
			"row-level security on %s can hide rows from role %s", f.name, f.role)
	}
	return nil
}

func (t *Table) readSequence(ctx context.Context, conn *pgx.Conn, oid uint32, role string) error {
	s := Sequence{OID: oid}
	var cache, step int64
	var cycles, logged bool
	err := conn.QueryRow(ctx, `
		SELECT format('%I.%I', n.nspname, c.relname), c.relfilenode, s.seqtypid, s.seqmin, s.seqcache, s.seqincrement, s.seqcycle,
		       c.relpersistence = 'p' OR (SELECT relpersistence <> 'p' FROM pg_class WHERE oid = $2),
		       has_sequence_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
		FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE s.seqrelid = $1`, oid, t.OID).Scan(&s.Name, &s.File, &s.Type, &s.Min, &cache, &step, &cycles, &logged, &s.Readable)
	alter := "run ALTER SEQUENCE " + s.Name
	switch {
	case err != nil:
		return fmt.Errorf("read the sequence of %s: %w", t.Name, err)
	case step < 0:
		return breach(alter+" INCREMENT BY 1 NO MAXVALUE, and restart it above the highest id", "sequence %s is descending", s.Name)
	case cycles:
		return breach(alter+" NO CYCLE", "sequence %s cycles, so it can hand out an id twice", s.Name)
	case cache > 1:
		return breach(alter+" CACHE 1", "sequence %s has CACHE %d, so a connection can keep a low id for a later transaction", s.Name, cache)
	case !logged:
		return refuse(alter+" SET LOGGED", "sequence %s is unlogged, so a crash restarts it", s.Name)
	}
	s.Min = max(s.Min, idset.MinID+1) // leaves room for "before the first id"
	s.Grant = fmt.Sprintf("GRANT SELECT ON SEQUENCE %s TO %s", s.Name, role)
	if !s.Readable {
		t.warn("role %s may not read sequence %s, so explicit ids go unnoticed, and a restart while the table is empty makes subscribers reload; run %s",
			role, s.Name, s.Grant)
	}
	t.Sequence = s
	return nil
}

// tableTree lists the table $1 and all below it. Unlike pg_partition_tree, it takes no locks.
const tableTree = `WITH RECURSIVE tree AS (SELECT $1::oid AS oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)`

func (t *Table) readRelations(ctx context.Context, conn *pgx.Conn, id column) error {
	rows, _ := conn.Query(ctx, tableTree+`
		SELECT n.nspname, c.relname, c.oid, a.attnum, format('%I.%I', n.nspname, c.relname), c.relkind::text,
		       c.relpersistence = 'p', coalesce(`+sequenceOfColumn+`, $3), `+defaultOfColumn+`
		FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = $2
		ORDER BY c.oid <> $1, c.oid`, t.OID, id.Name, id.Sequence)
	var (
		r          Relation
		name       string
		kind       relationKind
		logged     bool
		sequence   uint32
		defaultOID uint32
	)
	_, err := pgx.ForEachRow(rows, []any{&r.Schema, &r.Name, &r.OID, &r.IDColumn, &name, &kind, &logged, &sequence, &defaultOID}, func() error {
		switch {
		case kind == kindForeign:
			return refuse("detach it", "%s is a foreign table, whose rows do not commit with this server's transactions", name)
		case !logged:
			return refuse(fmt.Sprintf("run ALTER TABLE %s SET LOGGED", name), "%s is unlogged, so a crash empties it", name)
		case sequence != id.Sequence:
			return breach("make it use "+t.Sequence.Name, "%s takes its ids from a sequence of its own", name)
		}
		t.Relations = append(t.Relations, r)
		t.DefaultsSum += int64(defaultOID)
		return nil
	})
	return err
}
