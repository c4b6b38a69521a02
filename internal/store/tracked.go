package store

import (
	"cmp"
	"context"
	_ "embed" // for the query
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/sqlname"
)

// trackingFormat is the newest version of tracking that the feed can read.
const trackingFormat = 1

//go:embed tracksql/describe.sql
var describeSQL string

// IsChangeTable reports whether a name, as in SQL, is in the schema where gapless track makes its tables.
func IsChangeTable(name string) bool {
	schema, _, _ := sqlname.CutLast(name)
	return sqlname.Unquote(schema) == "gapless"
}

// TrackedTable is a table whose changes a change table holds.
type TrackedTable struct {
	api.TrackedStatus
	// shown are the columns that events have, quoted; nil for all.
	shown []string
}

// TrackedStatus describes the tables whose changes t holds.
func (t *Table) TrackedStatus() (all []api.TrackedStatus) {
	for _, one := range t.Tracked {
		all = append(all, one.TrackedStatus)
	}
	return all
}

// trackingState says what the catalog has on the tracked tables. Two numbers sum it up.
// versions is cheap enough for every read, and any DDL changes it. The feed then inspects
// the tables, and only a new lineage makes subscribers reload.
type trackingState struct {
	versions int64
	lineage  uint64
	// watched is what versions is made of, as SQL literals.
	watched  watchedObjects
	mendable bool
}

// watchedObjects are SQL expressions: feed is an OID, places a text array, and the others OID arrays.
type watchedObjects struct{ feed, relations, shapes, types, places string }

// versions is an expression that hashes the versions of their catalog rows.
func (w watchedObjects) versions() string {
	return fmt.Sprintf(`(SELECT coalesce(sum(hashtext(version::text)), 0)::int8 FROM (
		SELECT xmin FROM pg_class WHERE oid = ANY (%[2]s || %[1]s)
		UNION ALL SELECT xmin FROM pg_namespace WHERE nspname = 'gapless'
		UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY (%[2]s)
		UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY (%[2]s)
		UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY (%[3]s) AND attnum > 0
		UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY (%[3]s) AND indisprimary
		UNION ALL SELECT xmin FROM pg_enum WHERE enumtypid = ANY (%[4]s)
		UNION ALL SELECT xmin FROM pg_class WHERE relname = ANY (%[5]s::name[])
		UNION ALL SELECT xmin FROM gapless.tracked WHERE feed = %[1]s
		UNION ALL SELECT xmin FROM gapless.partitions) versions (version))`, w.feed, w.relations, w.shapes, w.types, w.places)
}

func (s trackingState) versionsNow() string {
	if s.lineage == 0 {
		return "0::int8"
	}
	return s.watched.versions()
}

// versionsSince skips the work if no transaction has ended since a snapshot in which versions held.
func (s trackingState) versionsSince(snapshot string) string {
	if s.lineage == 0 {
		return "0::int8"
	}
	return fmt.Sprintf(`CASE WHEN pg_current_snapshot()::text = %s::text THEN (%d)::int8 ELSE %s END`, snapshot, s.versions, s.versionsNow())
}

// trackedFacts is one table's part of describeSQL.
type trackedFacts struct {
	api.TrackedStatus
	Shown   []string `json:"shown"`
	Lineage string   `json:"lineage"`
	Problem string   `json:"problem"`
	Fix     string   `json:"fix"`
	// Successor is the table that has taken its name, if one has.
	Successor string `json:"successor"`
	// Off are the triggers that miss ordinary writes, and Odd those that are wrong only under replication.
	Off, Odd []string
	// Its triggers were made for another name if it is Renamed, and another owner or layout if it is Altered.
	Renamed, Altered bool
	// Unpinned says that a column is excluded, or the scope, by its name alone.
	Unpinned bool
	// Denied is the role that its triggers run as, if that may not write events.
	Denied string
}

// readTracking refuses a change table whose triggers could be missing changes.
func (t *Table) readTracking(ctx context.Context, conn *pgx.Conn) error {
	facts, err := t.describeTracked(ctx, conn)
	if err != nil || len(facts) == 0 {
		return err
	}
	again := func(names ...string) string {
		return "run gapless track " + strings.Join(names, " ") + t.intoFlag()
	}
	if t.SetupID == 0 {
		return breach(again(ShellWord(facts[0].Name)), "the triggers that record what is deleted from %s are missing or disabled", t.Name)
	}
	lineage := xxhash.New()
	for _, f := range facts {
		if err := f.judge(again); err != nil {
			return err
		}
		if f.Warning != "" {
			t.warn("%s", f.Warning)
		}
		t.tracking.mendable = t.tracking.mendable || len(f.Odd) > 0 || f.Unpinned
		_, _ = lineage.WriteString(f.Lineage + "\n") // it cannot fail
		t.Tracked = append(t.Tracked, TrackedTable{f.TrackedStatus, f.Shown})
	}
	t.tracking.lineage = lineage.Sum64() | 1<<63 // so that no epoch can pass for it
	return nil
}

// NeedsMending reports whether a migration has left something that gapless.mend sets right.
func (t *Table) NeedsMending() bool { return t.tracking.mendable }

// InspectAndMend is Inspect for a sidecar, which first mends what a migration has left of tracking.
// If it cannot just now, the table keeps its warning, and the next inspection tries again.
func InspectAndMend(ctx context.Context, conn *pgx.Conn, feed Source) (*Table, error) {
	t, err := Inspect(ctx, conn, feed)
	if err != nil || !t.NeedsMending() {
		return t, err
	}
	failure := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{AccessMode: pgx.ReadWrite}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT gapless.mend($1::oid)`, t.OID)
		return err
	})
	if IsTooSlow(failure) {
		return nil, fmt.Errorf("mend the tracking of %s: %w", t.Name, failure)
	}
	if t, err = Inspect(ctx, conn, feed); err == nil && failure != nil {
		t.warn("the sidecar could not mend the tracking by itself: %v", failure)
	}
	return t, err
}

func (t *Table) describeTracked(ctx context.Context, conn *pgx.Conn) (facts []trackedFacts, err error) {
	if installed, err := t.trackingInstalled(ctx, conn); !installed {
		return nil, err
	}
	own := watchedObjects{feed: "$1::oid", relations: "w.relations", shapes: "w.shapes", types: "w.types", places: "w.places"}
	w := &t.tracking.watched
	err = conn.QueryRow(ctx, describeSQL+`SELECT w.tables, `+own.versions()+`, format('%L::oid[]', w.relations), format('%L::oid[]', w.shapes),
		format('%L::oid[]', w.types), format('%L::text[]', w.places) FROM watched w`, t.OID).
		Scan(&facts, &t.tracking.versions, &w.relations, &w.shapes, &w.types, &w.places)
	if err != nil {
		return nil, fmt.Errorf("read the tracked tables of %s: %w", t.Name, err)
	}
	if w.feed = fmt.Sprintf("%d::oid", t.OID); len(facts) == 0 {
		t.tracking = trackingState{}
	}
	slices.SortFunc(facts, func(a, b trackedFacts) int { return cmp.Compare(a.Name, b.Name) })
	return facts, nil
}

// trackingInstalled is false for a table that cannot be a change table.
func (t *Table) trackingInstalled(ctx context.Context, conn *pgx.Conn) (installed bool, _ error) {
	if !IsChangeTable(t.Name) {
		return false, nil
	}
	if err := conn.QueryRow(ctx, `SELECT to_regclass('gapless.tracking') IS NOT NULL`).Scan(&installed); err != nil || !installed {
		return false, err
	}
	var version int
	switch err := conn.QueryRow(ctx, `SELECT version FROM gapless.tracking`).Scan(&version); {
	case errors.Is(err, pgx.ErrNoRows):
		return false, refuseEmptied()
	case err != nil:
		return false, fmt.Errorf("read the version of tracking: %w", err)
	case version > trackingFormat:
		return false, refuse("upgrade Gapless", "tracking has version %d, and this Gapless reads up to %d", version, trackingFormat)
	}
	return true, nil
}

// judge returns a refusal, or else sets the warning if there is cause for one.
func (f *trackedFacts) judge(again func(...string) string) error {
	name := ShellWord(f.Name)
	if f.Renamed {
		name = ShellWord(f.Table)
	}
	switch {
	case f.Successor != "":
		return breach(again(ShellWord(f.Name)), "%s is now another table than the one that is tracked as %s, and has no triggers", f.Successor, f.Name)
	case f.Table == "":
		f.Warning = fmt.Sprintf("%s has been dropped; %s", f.Name, again(name, "--remove"))
	case f.Problem != "":
		return breach(f.Fix, "%s", f.Problem)
	case len(f.Off) > 0:
		return breach("enable it, or "+again(name), "trigger %s is missing or disabled, so changes are not logged", f.Off[0])
	case f.Denied != "":
		return breach(again(name), "role %s, which the triggers of %s run as, has lost its rights in the schema gapless, so changes are not logged", f.Denied, f.Name)
	case len(f.Odd) > 0:
		f.Warning = fmt.Sprintf("trigger %s is not enabled as it was installed, so changes made with session_replication_role = replica are not logged once each; %s",
			f.Odd[0], again(name))
	case f.Unpinned:
		f.Warning = fmt.Sprintf("the scope or an excluded column of %s is known only by its name, so do not rename it yet; %s", f.Name, again(name))
	case f.Renamed:
		f.Warning = fmt.Sprintf("%s has been renamed, which makes its triggers slower; %s, after which events call it that", f.Name, again(name))
	case f.Altered:
		f.Warning = fmt.Sprintf("%s has been altered, which makes its triggers slower; %s", f.Table, again(name))
	}
	return nil
}

// intoFlag is what a command needs in order to name this change table.
func (t *Table) intoFlag() string {
	if _, name, _ := sqlname.CutLast(t.Name); name != DefaultChangeTable {
		return " --into " + ShellWord(name)
	}
	return ""
}

// ShellWord quotes a name for a command that the user is told to run.
func ShellWord(name string) string {
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.") == "" {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// DescribeTracked lists the tables of a change table, even if it could not be served. It needs no rights to them.
func DescribeTracked(ctx context.Context, conn *pgx.Conn, changes string) ([]api.TrackedStatus, error) {
	found, err := findRelation(ctx, conn, changes)
	if errors.Is(err, ErrNoTable) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	facts, err := (&Table{OID: found.oid, Name: found.name}).describeTracked(ctx, conn)
	tables := make([]api.TrackedStatus, len(facts))
	for i, f := range facts {
		tables[i] = f.TrackedStatus
	}
	return tables, err
}
