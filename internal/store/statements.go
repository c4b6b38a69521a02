package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// querier is a connection or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// statements are the reads of one table. Those that take a set of ids take the
// bounds of its ranges as $1 and $2, and walk them through a lateral join: unlike
// a multirange, that uses the index.
type statements struct {
	// quick reads take the ranges in order, but leave it to the plan which rows of
	// the last one make the limit. exact reads leave nothing to it, and cost half as much again.
	quick, exact pageReads

	versions string // the id and xmin of the lowest $3 rows, ascending
	// The lowest $3 ids, as ranges. A set of one range needs no sorting.
	presentInOne, presentInMany string

	count, statistics string
	header            string // $1 and $2 identify the feed's own backend
	// shape is for the statements that are made only when they are needed.
	shape rowShape
}

// pageReads give rows in an order that the reader must verify.
type pageReads struct {
	events string // $3 limit, $4 size above which a row's text is withheld
	tail   string // as events, and the parameters of stateColumns.tail
}

// seesNothing stands in for the empty snapshot, which PostgreSQL cannot parse.
const seesNothing cursor.Snapshot = "1:1:"

const eachRange = `unnest($1::int8[], $2::int8[]) WITH ORDINALITY AS r(lo, hi, n)`

const quickCutOff = `ORDER BY r.n LIMIT $3`

// rangeClauses select the rows t of a range r: all of them, and the lowest $3.
func rangeClauses(t *Table) (inRange, firstInRange string) {
	inRange = fmt.Sprintf(`FROM %s t WHERE t.%s BETWEEN r.lo AND r.hi`, t.Name, t.ID)
	return inRange, fmt.Sprintf(`%s ORDER BY t.%s LIMIT $3`, inRange, t.ID)
}

// eventsSQL is a read of events, with each row in the form that the expression row gives.
func eventsSQL(t *Table, shape rowShape, ranges, row, cutOff string) string {
	_, firstInRange := rangeClauses(t)
	return fmt.Sprintf(`SELECT e.* FROM %[1]s, LATERAL (
				SELECT t.%[2]s::int8, t.xmin, CASE WHEN %[3]s > $4 THEN %[3]s END,
				       CASE WHEN %[3]s <= $4 THEN %[4]s END, %[5]s, %[6]s, %[7]s %[8]s
			) e %[9]s`, ranges, t.ID, shape.size, row, shape.key.jsonb(), shape.fingerprint.jsonb(), shape.stamp.list(), firstInRange, cutOff)
}

func newStatements(t *Table, shape rowShape) statements {
	inRange, firstInRange := rangeClauses(t)

	state := newStateColumns(t)
	reads := func(ranges, cutOff string) pageReads {
		events := eventsSQL(t, shape, ranges, rowAsJSONB, cutOff)
		// One statement, so one snapshot. The state is the row with no id.
		tail := fmt.Sprintf(`SELECT NULL::int8, NULL::xid, NULL::int8, NULL::text, NULL::text, NULL::text, NULL::text, NULL::text, %s %s
			UNION ALL SELECT *%s FROM (%s) events`, strings.Join(state.tail, ", "), state.from, strings.Repeat(", NULL", len(state.tail)), events)
		return pageReads{events: events, tail: tail}
	}
	// PostgreSQL knows that the ranges come in order of n, so it sorts the ids of one
	// range at a time, and stops at the limit.
	lowest := fmt.Sprintf(`(SELECT n, e.* FROM %s, LATERAL (SELECT t.%s AS id %s) e ORDER BY n, id LIMIT $3) ids`, eachRange, t.ID, firstInRange)
	lowestInOne := fmt.Sprintf(`(SELECT ($1::int8[])[1] AS lo, ($2::int8[])[1] AS hi) r, LATERAL (SELECT t.%s AS id %s) ids`, t.ID, firstInRange)
	const islands = `SELECT min(id)::int8, max(id)::int8
		FROM (SELECT id, id - dense_rank() OVER (ORDER BY id) AS island FROM %s) numbered GROUP BY island`

	return statements{
		shape: shape,
		quick: reads(eachRange, quickCutOff),
		exact: reads(`(SELECT min(id) AS lo, max(id) AS hi FROM `+lowest+` GROUP BY n ORDER BY n) r`, ``),
		versions: fmt.Sprintf(`SELECT id::int8, e.xmin FROM %s, LATERAL (SELECT t.%s AS id, t.xmin %s) e ORDER BY n, e.id LIMIT $3`,
			eachRange, t.ID, firstInRange),
		presentInOne:  fmt.Sprintf(islands, lowestInOne),
		presentInMany: fmt.Sprintf(islands, lowest),
		count:         fmt.Sprintf(`SELECT coalesce(sum((SELECT count(*) %s)), 0)::int8 FROM %s`, inRange, eachRange),
		statistics:    fmt.Sprintf(`SELECT %s %s`, strings.Join(state.statistics, ", "), state.from),
		header: fmt.Sprintf(`SELECT %[1]s, (SELECT max(t.%[2]s)::int8 FROM %[3]s t),
				EXISTS (SELECT FROM pg_stat_get_activity($1) WHERE backend_start = $2) %[4]s`, strings.Join(state.every, ", "), t.ID, t.Name, state.from),
	}
}

// pruneRecords is an expression for the table's prune records that meet the
// condition, as an array of (lo, hi, exact) triples. A record whose transaction
// lies in the future came from another cluster's dump.
func pruneRecords(t *Table, condition string) string {
	return fmt.Sprintf(`(SELECT array_agg(ARRAY[lo, hi, exact::int]) FROM gapless.pruned
		WHERE feed = %d::oid AND xid < pg_snapshot_xmax(pg_current_snapshot()) AND %s)`, t.OID, condition)
}

var literalEscapes = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// quoteLiteral quotes text whatever standard_conforming_strings is.
func quoteLiteral(text string) string { return "E'" + literalEscapes.Replace(text) + "'" }

// bounds returns a set as the two arrays that eachRange takes.
func bounds(ids idset.Set) (lo, hi []int64) {
	ranges := ids.Ranges()
	lo, hi = make([]int64, len(ranges)), make([]int64, len(ranges))
	for i, r := range ranges {
		lo[i], hi[i] = r.Lo, r.Hi
	}
	return lo, hi
}
