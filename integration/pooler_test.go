//go:build integration

package integration

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// poolerAlias is what PgBouncer calls the test's database.
const poolerAlias = "pooled"

// startPgBouncer returns the address of a PgBouncer in front of db.
func startPgBouncer(t *testing.T, db *pgtest.DB, mode string) string {
	t.Helper()
	port, err := pgtest.FreePort()
	pgtest.Must(t, err)
	args := []string{saveAs(t, "pgbouncer.ini", fmt.Sprintf(`[databases]
%s = host=127.0.0.1 port=%d dbname=%s user=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = %s
server_round_robin = 1
ignore_startup_parameters = options, extra_float_digits
`, poolerAlias, db.Server.Port(), db.Name, pgtest.Superuser, port, mode))}
	if os.Geteuid() == 0 {
		args = append([]string{"--user", "nobody"}, args...)
	}
	program := "/usr/sbin/pgbouncer"
	if _, err := os.Stat(program); err != nil {
		program = "pgbouncer"
	}
	pooler := rig.Spawn(t, rig.Command{Binary: rig.Require(t, program), Args: args})
	rig.Eventually(t, "PgBouncer to listen", func() bool {
		if pooler.Ended() {
			t.Fatalf("PgBouncer ended:\n%s", pooler.Stderr())
		}
		return strings.Contains(pooler.Stderr(), "process up")
	})
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}

func TestPoolerPassesTheScenario(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, mode, parameters string
		scenario               func(ctx context.Context, dsn string) error
	}{
		{"session", "session", "", pgxScenario},
		{"transaction", "transaction", "&default_query_exec_mode=exec", pgxScenario},
		{"wait in the connection string", "session", waitOptions, pqScenario},
	} {
		for _, setup := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, setup %t", c.name, setup), func(t *testing.T) {
				t.Parallel()
				db := scenarioDatabase(t)
				if setup {
					administer(t, db.DSN(), []string{"setup", "--feed", "events"}, 0)
				}
				driver := scenarioDriver{reveals: revealedOnRequest, start: func(t *testing.T, _ *pgtest.DB, proxyAddr string) func() error {
					return func() error { return c.scenario(t.Context(), db.Server.DSNAt(proxyAddr, poolerAlias)+c.parameters) }
				}}
				playScenario(t, db, driver, "--upstream", db.Server.DSNAt(startPgBouncer(t, db, c.mode), poolerAlias), "--direct", db.DSN())
			})
		}
	}
}

// Few server connections serve many clients in turn, and a client's RETURNING id
// says nothing of the backend that it came from.
func TestPoolerLosesNothingUnderLoad(t *testing.T) {
	t.Parallel()
	db := scenarioDatabase(t)
	pooler := startPgBouncer(t, db, "transaction")
	sidecar := rig.Serve(t, "--upstream", db.Server.DSNAt(pooler, poolerAlias), "--direct", db.DSN(), "--feed", "events")
	feed := mirrorFeed(t, sidecar, "events", nil)
	script := saveAs(t, "write.sql", `\set pause random(0, 3000)
BEGIN;
INSERT INTO events (item) VALUES ('tea') RETURNING id;
\sleep :pause us
\if :pause % 4 = 0
ROLLBACK;
\else
COMMIT;
\endif
`)
	runPostgresTool(t, db, "pgbench", "-n", "-M", "extended", "-c", "30", "-t", "40", "--random-seed", "1", "-f", script,
		db.Server.DSNAt(sidecar.ProxyAddr, poolerAlias))
	wantAnswer(t, db, `SELECT count(*) BETWEEN 600 AND 1100 FROM events`, "true")
	feed.wantTable(t, db.Connect(t))
}

func TestPoolerWithoutDirectIsExplained(t *testing.T) {
	t.Parallel()
	db := scenarioDatabase(t)
	pooled := db.Server.DSNAt(startPgBouncer(t, db, "transaction"), poolerAlias)
	administer(t, pooled, []string{"check", "--feed", "events"}, 1, "--direct")
	administer(t, pooled, []string{"check", "--feed", "events", "--direct", db.DSN()}, 0, "events: ok")

	sidecar := rig.Serve(t, "--upstream", pooled, "--feed", "events")
	rig.Eventually(t, "advice in the log", func() bool { return strings.Contains(sidecar.Log(), "--direct") })
	pgtest.Exec(t, pgtest.Connect(t, db.Server.DSNAt(sidecar.ProxyAddr, poolerAlias)), `INSERT INTO events (item) VALUES ('still relayed')`)
}
