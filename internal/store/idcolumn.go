package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// findID returns the feed's id column, whose Sequence is never 0. The configured
// column and sequence may each be empty.
func (c columns) findID(ctx context.Context, conn *pgx.Conn, table foundRelation, configured string, sequence foundRelation) (column, error) {
	id, found, err := c.chooseID(configured, sequence)
	switch {
	case err != nil:
		return id, err
	case !found:
		return id, c.refuseNoSequence(ctx, conn, table, nil, c.table+" has no integer column with a sequence")
	case !id.Integer:
		problem := fmt.Sprintf("the key %s of %s is %s, not an integer from a sequence", id.Quoted, c.table, id.Type)
		if others := c.where(column.sequenced); len(others) > 0 {
			return id, refuse(setTo("id", namesOf(others)), "%s", problem)
		}
		return id, c.refuseNoSequence(ctx, conn, table, nil, problem)
	case id.Sequence == 0 && sequence.oid == 0:
		return id, c.refuseNoSequence(ctx, conn, table, &id, fmt.Sprintf("column %s of %s has no sequence", id.Quoted, c.table))
	case id.Sequence == 0:
		id.Sequence = sequence.oid
	}
	return id, nil
}

func (col column) sequenced() bool { return col.Integer && col.Sequence != 0 }

// chooseID takes the first rule that any column fits, and refuses if several do.
func (c columns) chooseID(configured string, sequence foundRelation) (id column, found bool, err error) {
	if configured != "" {
		id, err = c.named("id", configured)
		return id, err == nil, err
	}
	bare := func(col column) bool { return col.Integer && col.Sequence == 0 }
	var rules []func(column) bool
	if sequence.oid != 0 {
		rules = append(rules,
			func(col column) bool { return col.Integer && col.Sequence == sequence.oid },
			func(col column) bool { return bare(col) && col.IdentifiesRow },
			bare)
	}
	rules = append(rules, func(col column) bool { return col.sequenced() && col.InPrimaryKey }, column.sequenced)
	for _, fits := range rules {
		switch candidates := c.where(fits); {
		case len(candidates) == 1:
			return candidates[0], true, nil
		case len(candidates) > 1 && sequence.oid != 0:
			return id, false, refuse(setTo("id", namesOf(candidates)), "it is not clear which column of %s takes its ids from %s", c.table, sequence.name)
		case len(candidates) > 1:
			return id, false, refuse(setTo("id", namesOf(candidates)), "%s has several columns with a sequence", c.table)
		}
	}
	// The key is no id as it stands, but the refusal can say what it lacks.
	if key := c.where(func(col column) bool { return col.InPrimaryKey && col.IdentifiesRow }); len(key) == 1 {
		return key[0], true, nil
	}
	return id, false, nil
}

// refuseNoSequence refuses a table whose ids come from no known sequence. Its fix
// gives one to the column id or, if that is nil, to a new column.
func (c columns) refuseNoSequence(ctx context.Context, conn *pgx.Conn, table foundRelation, id *column, problem string) error {
	site, err := readSequenceSite(ctx, conn, table)
	if err != nil {
		return err
	}
	spare, err := spareSequences(ctx, conn, table)
	if err != nil {
		return err
	}
	var fix string
	if id != nil {
		fix = "leave the id out of the application's inserts, and " + runTogether(site.addSequence(*id)...)
	} else {
		name := c.unusedName("event_seq")
		fix = "add a column " + name + " as the feed's id, which rewrites the table: " + runTogether(site.addColumn(name)...)
	}
	if len(spare) > 0 && len(c.where(func(col column) bool { return col.Integer })) > 0 {
		fix = "if the application calls nextval itself, " + setTo("sequence", spare) + "; otherwise " + fix
	}
	return refuse(fix, "%s", problem)
}

func (c columns) unusedName(name string) string {
	for len(c.where(func(col column) bool { return col.Name == name })) > 0 {
		name += "_"
	}
	return name
}

// sequenceSite is what it takes to give a table a sequence. An identity column is
// best, since writers need no grant for it. But it cannot be of a domain, and
// before PostgreSQL 17 it does not reach partitions.
type sequenceSite struct {
	table string
	// alone says that the table has neither a parent nor children.
	alone bool
	// sequence is a name that is free in the table's schema.
	sequence string
	owner    string
	// writers are the roles that may insert into the table or a partition.
	writers []string
}

func readSequenceSite(ctx context.Context, conn *pgx.Conn, table foundRelation) (sequenceSite, error) {
	site := sequenceSite{table: table.name}
	err := conn.QueryRow(ctx, tableTree+`
		SELECT t.relkind = 'r' AND NOT EXISTS (SELECT FROM pg_inherits WHERE t.oid IN (inhparent, inhrelid)),
		       (SELECT format('%s.%I', t.relnamespace::regnamespace, name)
		        FROM generate_series(0, 99) n, LATERAL (SELECT left(t.relname, 24) || '_id_seq' || coalesce(nullif(n, 0)::text, '')) names (name)
		        WHERE NOT EXISTS (SELECT FROM pg_class WHERE relnamespace = t.relnamespace AND relname = name::name) ORDER BY n LIMIT 1),
		       t.relowner::regrole::text,
		       ARRAY(SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
		             FROM (SELECT relacl FROM tree JOIN pg_class USING (oid)
		                   UNION ALL SELECT attacl FROM tree JOIN pg_attribute ON attrelid = tree.oid) acls (acl), aclexplode(acl)
		             WHERE privilege_type = 'INSERT' AND grantee <> t.relowner ORDER BY 1)
		FROM pg_class t WHERE t.oid = $1`, table.oid).Scan(&site.alone, &site.sequence, &site.owner, &site.writers)
	if err != nil {
		return site, fmt.Errorf("read the grants of %s: %w", table.name, err)
	}
	return site, nil
}

func (s sequenceSite) addSequence(id column) []string {
	alter := fmt.Sprintf("ALTER TABLE %s ALTER %s", s.table, id.Quoted)
	if !s.alone || !id.FitsIdentity {
		return s.withNewSequence(id.Quoted, fmt.Sprintf("%s SET DEFAULT nextval(%s)", alter, quoteLiteral(s.sequence)),
			skipUsedIDs(quoteLiteral(s.sequence), s.table, id.Quoted, 0))
	}
	var statements []string
	if id.DefaultOID != 0 {
		statements = append(statements, alter+" DROP DEFAULT")
	}
	sequence := fmt.Sprintf("pg_get_serial_sequence(%s, %s)", quoteLiteral(s.table), quoteLiteral(id.Name))
	return append(statements, alter+" ADD GENERATED BY DEFAULT AS IDENTITY", skipUsedIDs(sequence, s.table, id.Quoted, 0))
}

func (s sequenceSite) addColumn(name string) []string {
	add := fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s bigint", s.table, name)
	if s.alone {
		return []string{add + " GENERATED ALWAYS AS IDENTITY UNIQUE"}
	}
	return s.withNewSequence(name, fmt.Sprintf("%s NOT NULL DEFAULT nextval(%s)", add, quoteLiteral(s.sequence)),
		fmt.Sprintf("CREATE INDEX ON %s (%s)", s.table, name))
}

// withNewSequence makes the sequence, runs the statements, and hands it to the column and the writers.
func (s sequenceSite) withNewSequence(id string, use ...string) []string {
	statements := append([]string{"CREATE SEQUENCE " + s.sequence}, use...)
	statements = append(statements,
		fmt.Sprintf("ALTER SEQUENCE %s OWNER TO %s", s.sequence, s.owner),
		fmt.Sprintf("ALTER SEQUENCE %s OWNED BY %s.%s", s.sequence, s.table, id))
	if len(s.writers) > 0 {
		statements = append(statements, fmt.Sprintf("GRANT USAGE ON SEQUENCE %s TO %s", s.sequence, strings.Join(s.writers, ", ")))
	}
	return statements
}
