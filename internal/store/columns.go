package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// sequenceOfColumn is the sequence behind pg_attribute a: the one that its
// default calls, or else the one that it owns.
const sequenceOfColumn = `coalesce(
	(SELECT min(d.refobjid) FROM pg_attrdef def
	 JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = def.oid AND d.refclassid = 'pg_class'::regclass
	 JOIN pg_sequence s ON s.seqrelid = d.refobjid
	 WHERE def.adrelid = a.attrelid AND def.adnum = a.attnum),
	(SELECT min(d.objid) FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid
	 WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid AND d.refobjsubid = a.attnum
	   AND d.classid = 'pg_class'::regclass))`

// defaultOfColumn is the OID of the default of pg_attribute a; 0 if it has none.
const defaultOfColumn = `coalesce((SELECT oid FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum), 0)`

// defaultIsComputed says that the default of pg_attribute a is more than a call of nextval.
// pg_get_expr locks the default's table, so it stays out of the WHERE clause: as a condition
// of EXISTS, the planner may apply it to every table's defaults, and wait for any locked one.
const defaultIsComputed = `coalesce((
	SELECT pg_get_expr(adbin, adrelid) !~ '^[(]*nextval[(][(]*''([^'']|'''')*''(::text[)])?::regclass[)]([)]::[a-z]+)?$'
	FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum), false)`

// identityKind is pg_attribute.attidentity.
type identityKind string

const (
	noIdentity     identityKind = ""
	identityAlways identityKind = "a"
)

type column struct {
	Name, Quoted, Type string
	Integer            bool
	// Text says that octet_length gives the size without reading the value.
	Text          bool
	VariableWidth bool
	InPrimaryKey  bool
	// IdentifiesRow says that a unique index starts with the column, and goes on only
	// with the partition key, which PostgreSQL demands in it.
	IdentifiesRow bool
	// Indexed says that a b-tree starts with the column.
	Indexed bool
	// Computed says that its default is more than a call of nextval.
	Computed   bool
	Sequence   uint32
	DefaultOID uint32
	Identity   identityKind
	// FitsIdentity says that it could be made an identity column as it is.
	FitsIdentity bool
}

type columns struct {
	table string
	all   []column
}

func readColumns(ctx context.Context, conn *pgx.Conn, table foundRelation) (columns, error) {
	partitionKeys := `'{}'`
	if table.kind == kindPartitioned {
		partitionKeys = `ARRAY(` + tableTree + ` SELECT unnest(partattrs) FROM tree JOIN pg_partitioned_table ON partrelid = tree.oid)`
	}
	rows, _ := conn.Query(ctx, `
		SELECT a.attname, quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
		       base IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype),
		       base IN ('text'::regtype, 'varchar'::regtype, 'bytea'::regtype),
		       a.attlen = -1,
		       EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indisprimary AND a.attnum = ANY (indkey)),
		       EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indisunique AND indpred IS NULL AND indkey[0] = a.attnum
		               AND indkey[1:indnkeyatts - 1] <@ `+partitionKeys+`),
		       EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indkey[0] = a.attnum AND indisvalid AND indpred IS NULL
		               AND pg_index_column_has_property(indexrelid, 1, 'orderable')),
		       `+defaultIsComputed+`, coalesce(`+sequenceOfColumn+`, 0), `+defaultOfColumn+`,
		       a.attidentity::text, a.attnotnull AND ty.typtype <> 'd'
		FROM pg_attribute a JOIN pg_type ty ON ty.oid = a.atttypid, coalesce(nullif(ty.typbasetype, 0), ty.oid) base
		WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
		ORDER BY a.attnum`, table.oid)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[column])
	if err != nil {
		return columns{}, fmt.Errorf("read the columns of %s: %w", table.name, err)
	}
	return columns{table: table.name, all: all}, nil
}

// named finds a column by a name written as in SQL, or else exactly as stored.
func (c columns) named(setting, name string) (column, error) {
	parsed := strings.ToLower(name)
	if len(name) > 2 && name[0] == '"' && name[len(name)-1] == '"' {
		parsed = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
	}
	for _, want := range []string{parsed, name} {
		if i := slices.IndexFunc(c.all, func(col column) bool { return col.Name == want }); i >= 0 {
			return c.all[i], nil
		}
	}
	return column{}, refuse(setTo(setting, namesOf(c.all)), "%s has no column %s", c.table, name)
}

func (c columns) where(keep func(column) bool) []column {
	return slices.DeleteFunc(slices.Clone(c.all), func(col column) bool { return !keep(col) })
}

func namesOf(cols []column) []string {
	names := make([]string, len(cols))
	for i, col := range cols {
		names[i] = col.Quoted
	}
	return names
}
