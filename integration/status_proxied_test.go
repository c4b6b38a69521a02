package integration

import (
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestStatusKnowsAProxiedWriterBeforeItsInsertReturns(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	gate, proxied, direct := s.db.Connect(t), s.proxied("slow"), s.db.Connect(t)
	pgtest.Exec(t, gate, "SELECT pg_advisory_lock(1)")
	var writers sync.WaitGroup
	for _, conn := range []*pgx.Conn{proxied, direct} {
		writers.Go(func() {
			if _, err := conn.Exec(t.Context(), "INSERT INTO events DEFAULT VALUES RETURNING pg_advisory_xact_lock_shared(1)"); err != nil {
				t.Error(err)
			}
		})
	}
	rig.Eventually(t, "both are inside their INSERT", func() bool {
		return pgtest.Value[int](t, gate, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()") == 2
	})
	s.insert(1)
	var listed []api.TransactionStatus
	rig.Eventually(t, "both are listed", func() bool { listed = s.status().Transactions; return len(listed) == 2 })
	pgtest.Exec(t, gate, "SELECT pg_advisory_unlock(1)")
	writers.Wait()
	for _, txn := range listed {
		if want := txn.PID == proxied.PgConn().PID(); txn.Proxied != want {
			t.Errorf("%+v: want proxied %v", txn, want)
		}
	}
}
