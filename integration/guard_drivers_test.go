package integration

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

func TestGuardWithGoDrivers(t *testing.T) {
	t.Parallel()
	g := guardedOn(t, pgtest.Database(t), "plain", eventsTable)
	g.gapAt4()
	dsn := g.dsn + guardOption
	want := func(driver, want string, got ...int64) {
		t.Helper()
		if fmt.Sprint(got) != want {
			t.Errorf("%s got %v, want %s", driver, got, want)
		}
	}
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		conn := pgtest.Connect(t, dsn+"&default_query_exec_mode="+mode)
		want(mode, "[2 3]", pgtest.Column[int64](t, conn, pollAfter, 1)...)
		var batch pgx.Batch
		var ids [2]int64
		batch.Queue("SELECT id FROM events ORDER BY id DESC LIMIT $1", 1).QueryRow(func(row pgx.Row) error { return row.Scan(&ids[0]) })
		batch.Queue(pollAfter+" DESC", 0).QueryRow(func(row pgx.Row) error { return row.Scan(&ids[1]) })
		pgtest.Must(t, conn.SendBatch(t.Context(), &batch).Close())
		want(mode+" in a batch", "[3 3]", ids[:]...)
	}

	pq, err := sql.Open("postgres", dsn)
	pgtest.Must(t, err)
	defer pq.Close()
	for name, dialector := range map[string]gorm.Dialector{"pgx": postgres.Open(dsn), "lib/pq": postgres.New(postgres.Config{Conn: pq})} {
		db, err := gorm.Open(dialector)
		pgtest.Must(t, err)
		var ids []int64
		var last gormEvent
		pgtest.Must(t, db.Model(&gormEvent{}).Where("id > ?", 1).Order("id asc").Limit(9).Pluck("id", &ids).Error)
		pgtest.Must(t, db.Last(&last).Error)
		want("GORM on "+name, "[2 3 3]", append(ids, last.ID)...)
	}
}
