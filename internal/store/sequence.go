package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/idset"
)

// Sequence is where a table's ids come from.
type Sequence struct {
	OID  uint32
	Name string
	// File changes whenever the sequence is restarted or altered.
	File uint32
	// Parameters changes with its type, step, bounds or cache, but not when it is restarted.
	Parameters string
	// Min is the lowest id that it can hand out.
	Min int64
	// Readable says that this role may read its position.
	Readable bool
	// Grant is the SQL that would make it readable.
	Grant string

	max int64
}

// issued is an expression for the highest id that has been handed out.
//
// Unlike pg_sequences, a plain read takes no lock that the fence would see. But it takes the value after
// it has let go of the page, and while nextval writes to the WAL, the page holds a value 32 too high.
// A second read waits for that nextval, and the next one to write is past that value, unless a
// checkpoint began in between. So the lower of two reads counts.
func (s Sequence) issued() string {
	return fmt.Sprintf(`least((%[1]s), (%[1]s))`, `SELECT last_value - (NOT is_called)::int FROM `+s.Name)
}

// findSequence resolves a feed's sequence setting. Without one, the OID is 0.
func findSequence(ctx context.Context, conn *pgx.Conn, table foundRelation, name string) (foundRelation, error) {
	if name == "" {
		return foundRelation{}, nil
	}
	found, err := findRelation(ctx, conn, name)
	if missing := errors.Is(err, ErrNoTable) || err == nil && found.kind != kindSequence; !missing {
		return found, err
	}
	spare, err := spareSequences(ctx, conn, table)
	if err != nil {
		return found, err
	}
	fix := "remove the feed's sequence setting"
	if len(spare) > 0 {
		fix = setTo("sequence", spare)
	}
	return found, refuse(fix, "there is no sequence %s", name)
}

// spareSequences names a few sequences that no column owns or defaults to, the
// likeliest for the table first.
func spareSequences(ctx context.Context, conn *pgx.Conn, table foundRelation) ([]string, error) {
	rows, _ := conn.Query(ctx, `
		SELECT format('%I.%I', n.nspname, s.relname)
		FROM pg_class t, pg_class s JOIN pg_namespace n ON n.oid = s.relnamespace
		WHERE t.oid = $1 AND s.relkind = 'S' AND s.relpersistence <> 't' AND n.nspname <> 'gapless'
		  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = s.oid AND refobjsubid > 0)
		  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = s.oid)
		ORDER BY s.relnamespace <> t.relnamespace, NOT starts_with(s.relname, t.relname), 1 LIMIT 5`, table.oid)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("look for the sequence of %s: %w", table.name, err)
	}
	return names, nil
}

// sequenceOptions are what decides whether a sequence meets the premise.
type sequenceOptions struct {
	cache, step, start int64
	cycles, logged     bool
}

func (t *Table) readSequence(ctx context.Context, conn *pgx.Conn, oid uint32, role string) (sequenceOptions, error) {
	var (
		s            = Sequence{OID: oid}
		o            sequenceOptions
		schema       string
		schemaUsable bool
	)
	err := conn.QueryRow(ctx, `
		SELECT format('%I.%I', n.nspname, c.relname), c.relfilenode, s::text, s.seqmin, s.seqmax, has_sequence_privilege(c.oid, 'SELECT'),
		       s.seqcache, s.seqincrement, s.seqstart, s.seqcycle, c.relpersistence = 'p', quote_ident(n.nspname), has_schema_privilege(n.oid, 'USAGE')
		FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE s.seqrelid = $1`, oid).
		Scan(&s.Name, &s.File, &s.Parameters, &s.Min, &s.max, &s.Readable, &o.cache, &o.step, &o.start, &o.cycles, &o.logged, &schema, &schemaUsable)
	if err != nil {
		return o, fmt.Errorf("read the sequence of %s: %w", t.Name, err)
	}
	s.Min = max(s.Min, idset.MinID+1) // leaves room for "before the first id"
	s.Grant = fmt.Sprintf("GRANT SELECT ON SEQUENCE %s TO %s", s.Name, role)
	if !schemaUsable {
		s.Readable, s.Grant = false, fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; %s", schema, role, s.Grant)
	}
	if !s.Readable {
		t.warn("role %s may not read sequence %s, so explicit ids go unnoticed, and emptying the table or dropping a partition makes subscribers reload; run %s",
			role, s.Name, s.Grant)
	}
	t.Sequence = s
	return o, nil
}

// checkSequence holds the sequence, and the way that the id column uses it, to the premise.
func (t *Table) checkSequence(o sequenceOptions, id column) error {
	name := t.Sequence.Name
	alter := "ALTER SEQUENCE " + name
	// A pool lies just below or just above the value that nextval gave for it.
	unpool := "stop the application, make it take one id at a time (in Hibernate, allocationSize = 1), and " +
		runTogether(alter+" INCREMENT BY 1", t.skipUsedIDs(o.step))
	switch {
	case id.Computed:
		return breach("make its default a plain nextval: "+runTogether(t.defaultToSequence(t.Name), alter+" AS bigint NO MAXVALUE", t.skipUsedIDs(0)),
			"the default of column %s of %s is not just its sequence's next value", t.ID, t.Name)
	case o.step < 0:
		return breach(runTogether(alter+" INCREMENT BY 1 NO MAXVALUE", t.skipUsedIDs(0)), "sequence %s is descending", name)
	case o.cycles:
		return breach(runTogether(alter+" NO CYCLE NO MAXVALUE", t.skipUsedIDs(0)), "sequence %s cycles, so it can hand out an id twice", name)
	case o.step > 1 && id.DefaultOID == 0 && id.Identity == noIdentity:
		return breach(unpool, "sequence %s steps by %d and column %s has no default, so the application keeps a pool of ids, "+
			"and can commit a low one at any time", name, o.step, t.ID)
	case o.cache > 1:
		return breach("run "+alter+" CACHE 1", "sequence %s has CACHE %d, so a connection can keep a low id for a later transaction", name, o.cache)
	case o.start == idset.MinID:
		return refuse(runTogether(fmt.Sprintf("%s START WITH %d", alter, idset.MinID+1), t.skipUsedIDs(0)),
			"sequence %s starts at the lowest bigint, which a cursor keeps for \"before the first id\"", name)
	case !o.logged:
		return refuse("run "+alter+" SET LOGGED", "sequence %s is unlogged, so a crash restarts it", name)
	case o.step > 1 && id.Identity != identityAlways:
		t.warn("sequence %s steps by %d; if the application fills in the ids between, events are lost, so in that case %s", name, o.step, unpool)
	}
	return nil
}

// idAhead refuses a table whose highest id the sequence has not reached.
func (t *Table) idAhead(top int64) *RefusalError {
	alter := "ALTER SEQUENCE " + t.Sequence.Name
	if top >= t.Sequence.max {
		alter += " AS bigint NO MAXVALUE"
	}
	return refuse(fmt.Sprintf("let the sequence choose every id, and run %s RESTART WITH %d", alter, top+1),
		"%s has id %d, which sequence %s has not handed out: it was restarted, or a row was given an explicit id", t.Name, top, t.Sequence.Name)
}

func (t *Table) defaultToSequence(relation string) string {
	return fmt.Sprintf("ALTER TABLE %s ALTER %s SET DEFAULT nextval(%s)", relation, t.ID, quoteLiteral(t.Sequence.Name))
}

func (t *Table) skipUsedIDs(reserved int64) string {
	return skipUsedIDs(quoteLiteral(t.Sequence.Name), t.Name, t.ID, reserved)
}

// skipUsedIDs is SQL that moves a sequence, given as an expression, past the table's
// rows and past the next reserved ids. It reads the highest id when it is run, not
// when it is printed, so it must follow a statement that locks out the writers.
func skipUsedIDs(sequence, table, id string, reserved int64) string {
	next := "nextval(" + sequence + ")"
	if reserved > 0 {
		next += fmt.Sprintf(" + %d", reserved)
	}
	return fmt.Sprintf("SELECT setval(%s, greatest(max(%s), %s)) FROM %s", sequence, id, next, table)
}

// runTogether words a fix that is one transaction. SQL always ends a fix, so that
// all after "run" can be pasted into psql.
func runTogether(statements ...string) string {
	if len(statements) == 1 {
		return "run " + statements[0]
	}
	return "run BEGIN; " + strings.Join(statements, "; ") + "; COMMIT"
}

// setTo words a fix that is a setting of the feed.
func setTo(setting string, choices []string) string {
	if len(choices) == 1 {
		return fmt.Sprintf("set the feed's %s to %s", setting, choices[0])
	}
	return fmt.Sprintf("set the feed's %s to one of %s", setting, strings.Join(choices, ", "))
}
