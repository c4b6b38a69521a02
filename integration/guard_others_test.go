//go:build integration

package integration

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// Each program prints a line for each poll: its name, and then its ids.
func TestGuardWithOtherDrivers(t *testing.T) {
	t.Parallel()
	g := guardedOn(t, pgtest.Database(t), "plain", eventsTable)
	g.gapAt4()
	run := func(t *testing.T, lines int, program string, args ...string) {
		result := rig.RunCommand(t, rig.Command{Binary: rig.Require(t, program), Args: args})
		if result.Status != 0 || strings.Count(result.Stdout, "\n") != lines {
			t.Fatalf("exit %d:\n%s%s", result.Status, result.Stdout, result.Stderr)
		}
		for line := range strings.Lines(result.Stdout) {
			if !strings.HasSuffix(line, " top 3\n") && !strings.HasSuffix(line, " 1 2 3\n") {
				t.Error(line)
			}
		}
	}
	t.Run("Python", func(t *testing.T) {
		requireLibrary(t, rig.SystemPython, "-c", "import asyncpg, django, psycopg, psycopg2, sqlalchemy")
		run(t, 14, rig.SystemPython, "-B", scenarioFile(t, "../pollers/with_python.py"), g.dsn+guardOption)
	})
	t.Run("ActiveRecord", func(t *testing.T) {
		requireLibrary(t, "ruby", "-e", "require 'pg'; require 'active_record'")
		run(t, 4, "ruby", scenarioFile(t, "../pollers/with_active_record.rb"), g.dsn+guardOption)
	})
	t.Run("JDBC", func(t *testing.T) {
		if _, err := os.Stat(jdbcJar); err != nil {
			rig.Missing(t, jdbcJar)
		}
		url := fmt.Sprintf("jdbc:postgresql://%s/%s?user=%s", g.ProxyAddr, g.db.Name, pgtest.Superuser)
		run(t, 3, "java", "-XX:TieredStopAtLevel=1", "-cp", jdbcJar, scenarioFile(t, "../pollers/WithJdbc.java"), url+guardOption)
	})
}

// The pooler has another name for the database, and gives each transaction any of its connections.
func TestGuardInFrontOfAPooler(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	pooler := startPgBouncer(t, db, "transaction", "default_pool_size = 2")
	g := guardedOn(t, db, "plain", eventsTable, "--upstream", db.Server.DSNAt(pooler, poolerAlias), "--direct", db.DSN())
	g.dsn = db.Server.DSNAt(g.ProxyAddr, poolerAlias)
	g.gapAt4()
	var clients sync.WaitGroup
	for range 6 {
		w := g.poller()
		clients.Go(func() {
			for range 30 {
				w.want("P B 2 3 [SELECT 2] P B 3 [SELECT 1] I", run(pollAfter, "1"), run("SELECT max(id) FROM events"), syncs)
				w.want("R 3 [SELECT 1] "+heldAt3, query("SELECT max(id) FROM events; "+pollAll))
			}
		})
	}
	clients.Wait()
}

func TestPageShowsGuardedPollers(t *testing.T) {
	t.Parallel()
	g := guardedOn(t, pgtest.Database(t), "plain", eventsTable)
	pid, release := g.holdBack()
	b := newBrowser(t)
	b.forbidComplaints()
	b.do(chromedp.Navigate(g.URL()))
	b.expectTexts(".guard .badge", "held back")
	b.expectTexts(".guard > table td:nth-child(3) :is(bdi, small)", "slow", fmt.Sprint("pid ", pid))
	b.expectTexts(".guard .ids", "SELECT e.id FROM events e JOIN events f USING (id) WHERE e.id > ? AND e.item <> ? ORDER BY ?")
	release()
	b.expectTexts(".guard .badge", "not held back")
}
