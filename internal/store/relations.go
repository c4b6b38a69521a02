package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Relation is a table or one of its partitions. Names are not quoted.
type Relation struct {
	Schema, Name string
	OID          uint32
	// IDColumn is the attribute number of the id.
	IDColumn int16
}

// tableTree lists the table $1 and all below it whose rows it shows. Unlike pg_partition_tree, it takes no locks.
const tableTree = `WITH RECURSIVE tree AS (SELECT $1::oid AS oid
	UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid WHERE NOT inhdetachpending)`

// relationFacts are what decides whether a relation meets the premise.
type relationFacts struct {
	Relation
	Quoted string
	Kind   relationKind
	// Unlogged is false for a partitioned table, which holds no rows itself.
	Unlogged bool
	// Sequence is that of its id column, or the table's if the column has none.
	Sequence   uint32
	DefaultOID uint32
	Computed   bool
	Identity   identityKind
	// Detach is the statement that takes a foreign table from its parent.
	Detach string
}

// readRelations lists the table and its partitions. A refusal's fix mends all that have the same fault.
func (t *Table) readRelations(ctx context.Context, conn *pgx.Conn, id column) error {
	rows, _ := conn.Query(ctx, tableTree+`
		SELECT n.nspname, c.relname, c.oid, a.attnum, format('%I.%I', n.nspname, c.relname), c.relkind::text,
		       c.relpersistence <> 'p' AND c.relkind <> 'p', coalesce(`+sequenceOfColumn+`, $3), `+defaultOfColumn+`,
		       `+defaultIsComputed+`, a.attidentity::text,
		       CASE WHEN c.relkind = 'f' THEN (
		           SELECT format(CASE WHEN c.relispartition THEN 'ALTER TABLE %1$s DETACH PARTITION %2$I.%3$I' ELSE 'ALTER TABLE %2$I.%3$I NO INHERIT %1$s' END,
		                         (pg_identify_object('pg_class'::regclass, inhparent, 0)).identity, n.nspname, c.relname)
		           FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN (SELECT oid FROM tree) LIMIT 1
		       ) ELSE '' END
		FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = $2
		ORDER BY c.oid <> $1, c.oid`, t.OID, id.Name, id.Sequence)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[relationFacts])
	if err != nil {
		return fmt.Errorf("list the partitions of %s: %w", t.Name, err)
	}
	var foreign, unlogged, strays sharedFault
	for _, r := range all {
		switch {
		case r.Kind == kindForeign:
			foreign.add(r, r.Detach)
		case r.Unlogged:
			unlogged.add(r, "ALTER TABLE "+r.Quoted+" SET LOGGED")
		case r.OID != t.OID && (r.Sequence != id.Sequence || r.Computed && !id.Computed):
			if r.Identity != noIdentity {
				strays.add(r, fmt.Sprintf("ALTER TABLE %s ALTER %s DROP IDENTITY", r.Quoted, t.ID))
			}
			strays.add(r, t.defaultToSequence(r.Quoted))
		}
		t.Relations = append(t.Relations, r.Relation)
		t.DefaultsSum += int64(r.DefaultOID)
	}
	switch {
	case foreign.first != "":
		return refuse(runTogether(foreign.fixes...), "%s is a foreign table, whose rows do not commit with this server's transactions", foreign.first)
	case unlogged.first != "":
		return refuse(runTogether(unlogged.fixes...), "%s is unlogged, so a crash empties it", unlogged.first)
	case strays.first != "":
		fixes := append([]string{"LOCK TABLE " + t.Name}, strays.fixes...)
		return breach(runTogether(append(fixes, t.skipUsedIDs(0))...), "%s does not take its ids straight from sequence %s", strays.first, t.Sequence.Name)
	}
	return nil
}

// sharedFault gathers the statements that mend one fault in several relations.
type sharedFault struct {
	// first names the first of them; "" if there is none.
	first string
	fixes []string
}

func (f *sharedFault) add(r relationFacts, fix string) {
	f.first, f.fixes = cmp.Or(f.first, r.Quoted), append(f.fixes, fix)
}
