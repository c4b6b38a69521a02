//go:build slow || integration

package integration

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestSnapshotsQueueAndEndWithTheirReaders(t *testing.T) {
	t.Parallel()
	// A backend that is stuck sending holds up every DROP DATABASE on its server.
	s := siteOn(t, pgtest.NewServer(t, pgtest.Options{}).Database(t), eventsTable+`; CREATE VIEW endless AS SELECT repeat('x', 100000), generate_series(1, 1e9::int)`)
	s.serve("--config", s.configFile("feeds:\n  - table: events\n    snapshot: [endless]\n"))
	ask := func() net.Conn {
		conn, err := net.Dial("tcp", s.HTTPAddr)
		pgtest.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "GET %s/snapshot HTTP/1.1\r\nHost: localhost\r\n\r\n", eventsPath)
		return conn
	}
	begun := func(conn net.Conn) net.Conn {
		if status, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "200") {
			t.Fatal(status)
		}
		return conn
	}
	first, second, queued := begun(ask()), begun(ask()), ask()
	s.insert(2)
	s.follow(api.CursorOldest).expect("1-2") // they have left it a connection
	first.Close()
	begun(queued)
	second.Close()
	conn := s.db.Connect(t)
	for _, left := range []int{1, 0} { // the last one only stalls
		rig.Eventually(t, fmt.Sprint(left, " snapshots are left"), func() bool {
			return left >= pgtest.Value[int](t, conn, `SELECT count(*) FROM pg_locks WHERE relation = 'endless'::regclass
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`)
		})
	}
}
