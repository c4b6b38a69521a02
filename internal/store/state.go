package store

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
)

// serverLife is an expression for cursor.ServerLife. PostgreSQL discards its statistics
// whenever it starts by recovery, and keeps them through a clean restart. The
// default of gapless.pruned.life is the same expression.
const serverLife = `hashtextextended(extract(epoch FROM coalesce(pg_stat_get_bgwriter_stat_reset_time(), pg_postmaster_start_time()))::text, 0) & 4294967295`

// ForFeed returns what the feed's core needs to know of the table.
func (t *Table) ForFeed() feed.Table {
	described := feed.Table{
		Definition: feed.Definition{TableOID: t.OID, SequenceFile: t.Sequence.File, Defaults: t.DefaultsSum, SetupID: t.SetupID, Tracked: t.tracking.versions},
		SystemID:   t.Cluster.SystemID, DatabaseOID: t.Cluster.DatabaseOID, Timeline: t.Cluster.Timeline,
		Sequence:     feed.Sequence{OID: t.Sequence.OID, Parameters: t.Sequence.Parameters, Min: t.Sequence.Min},
		FixedColumns: t.FixedColumns, Uncounted: !t.Cluster.CountsRows, Lineage: t.tracking.lineage,
	}
	if !t.Sequence.Readable {
		described.Sequence.Grant = t.Sequence.Grant
	}
	if t.Partitioned {
		oids := make([]uint32, len(t.Relations))
		for i, r := range t.Relations {
			oids[i] = r.OID
		}
		described.Partitions, described.PartitionOIDs = cursor.PartitionsOf(oids), oids
	}
	return described
}

// stateColumns are what a read selects beside its rows, so that all which the proofs
// rest on is checked in the same snapshot.
type stateColumns struct {
	// every are the columns of stateTargets.
	every []string
	// tail are those, and then the rest of a feed.TailResult. They take the query's Floor
	// as $5, Top as $6 and Statistics as $7, the backend's pid as $8 and its server's
	// start as $9, and with setup, Since as $10.
	tail []string
	// statistics are the columns of a feed.Statistics.
	statistics []string
	// from is their FROM clause, or "".
	from string
}

func newStateColumns(t *Table) stateColumns {
	table := fmt.Sprintf("%d::oid", t.OID)
	issued, counter, pruned := "NULL::int8", "0::int8", "NULL::int8[]"
	if t.Sequence.Readable {
		issued = t.Sequence.issued()
	}
	if t.SetupID != 0 {
		counter = `coalesce((SELECT generation FROM gapless.feeds WHERE feed = ` + table + `), 0)`
		pruned = pruneRecords(t, `xid >= pg_snapshot_xmin($10::text::pg_snapshot) AND NOT pg_visible_in_snapshot(xid, $10::text::pg_snapshot)`)
	}

	var c stateColumns
	defaults := fmt.Sprintf(`(SELECT oid FROM pg_attrdef WHERE adrelid = %s AND adnum = %d)`, table, t.Relations[0].IDColumn)
	count, newest, files, deleted := "0::int8", "0::oid", "pg_relation_filenode("+table+")", "pg_stat_get_tuples_deleted("+table+")"
	if t.Partitioned {
		c.from = fmt.Sprintf(`FROM (%s SELECT array_agg(oid), count(*), max(oid) FROM tree) tree (oids, count, newest)`, treeOf(table))
		defaults = fmt.Sprintf(`(SELECT sum(d.oid::int8) FROM pg_attrdef d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
			WHERE d.adrelid = ANY (tree.oids) AND a.attname = (parse_ident(%s))[1]::name)`, quoteLiteral(t.ID))
		count, newest = "tree.count", "tree.newest"
		files = "(SELECT sum(pg_relation_filenode(part)::int8) FROM unnest(tree.oids) part)"
		deleted = "(SELECT sum(pg_stat_get_tuples_deleted(part))::int8 FROM unnest(tree.oids) part)"
	}
	c.statistics = []string{deleted, serverLife}
	c.every = []string{
		quoteLiteral(t.Name) + "::regclass::oid", // the name resolves again whenever the table is dropped or renamed
		fmt.Sprintf("coalesce(pg_relation_filenode(%d::oid), 0)", t.Sequence.OID),
		"coalesce(" + defaults + "::int8, 0)", count, newest, setupIDOf(table), counter, issued, "pg_current_snapshot()::text",
	}
	c.tail = slices.Concat(c.every, []string{
		t.tracking.versionsSince("$10"),
		fmt.Sprintf(`(SELECT t.%[1]s::int8 FROM %[2]s t WHERE t.%[1]s >= $5::int8 ORDER BY t.%[1]s LIMIT 1)`, t.ID, t.Name),
		fmt.Sprintf(`CASE WHEN $7 THEN (SELECT max(t.%s)::int8 FROM %s t) END`, t.ID, t.Name),
		fmt.Sprintf(`EXISTS (SELECT FROM %s t WHERE t.%s = $6::int8)`, t.Name, t.ID),
		pruned, "coalesce(" + files + "::int8, 0)",
		"CASE WHEN $7 THEN " + deleted + " END", "CASE WHEN $7 THEN " + serverLife + " END",
		`pg_backend_pid() = $8 AND pg_postmaster_start_time() = $9 AND current_setting('default_transaction_isolation') = 'read committed'`,
	})
	c.every = append(c.every, t.tracking.versionsNow())
	return c
}

// treeOf is tableTree for a table that is given as an expression.
func treeOf(table string) string { return strings.Replace(tableTree, "$1::oid", table, 1) }
