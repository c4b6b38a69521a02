package integration

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// Every driver plays one scenario, in its own idiom:
//
//   - one transaction for each of pausedSteps, which inserts rows with the step's
//     name as their item and then calls pause(step);
//   - a transaction, and a savepoint, that roll back; the latter's transaction
//     then commits a row 'kept';
//   - SELECT nap(), cancelled once await_nap() has returned;
//   - with the automatic wait on, a transaction and then an autocommit insert of
//     'waited', each followed by expect_applied.
//
//go:embed testdata/drivers/schema.sql
var scenarioSchema string

// step names a transaction of the scenario that the test looks into.
type step string

const (
	stepInsert    step = "insert"
	stepReturning step = "returning"
	stepBatch     step = "batch"
	stepCopy      step = "copy"
)

var (
	pausedSteps = []step{stepInsert, stepReturning, stepBatch, stepCopy}
	stepRows    = map[step]int64{stepInsert: 1, stepReturning: 1, stepBatch: 3, stepCopy: 3}

	// What a plain driver and an ORM reveal without `gapless setup`, as docs/reference/proxy.md says.
	revealedOnRequest = []step{stepReturning}
	revealedByORM     = []step{stepInsert, stepReturning, stepBatch}
)

// subscriberDelay is how slow the slow subscriber is. A commit that did not wait
// for it would return far sooner.
const subscriberDelay = 150 * time.Millisecond

type scenarioDriver struct {
	name    string
	reveals []step
	// start begins the scenario, and returns what waits for its end.
	start func(t *testing.T, db *pgtest.DB, proxyAddr string) (wait func() error)
}

func testDrivers(t *testing.T, drivers []scenarioDriver) {
	for _, driver := range drivers {
		t.Run(driver.name, func(t *testing.T) {
			t.Parallel()
			db := scenarioDatabase(t)
			playScenario(t, db, driver, "--upstream", db.DSN())
		})
		t.Run(driver.name+" after setup", func(t *testing.T) {
			t.Parallel()
			db := scenarioDatabase(t)
			administer(t, db.DSN(), []string{"setup", "--feed", "events"}, 0)
			playScenario(t, db, scenarioDriver{start: driver.start, reveals: pausedSteps}, "--upstream", db.DSN())
		})
	}
}

func scenarioDatabase(t *testing.T) *pgtest.DB {
	db := pgtest.Database(t)
	db.Exec(t, scenarioSchema)
	return db
}

func playScenario(t *testing.T, db *pgtest.DB, driver scenarioDriver, upstream ...string) {
	// With no poll to speak of, only the proxy can tell the feed of a commit.
	sidecar := rig.Serve(t, append(upstream, "--feed", "events", "--poll", "1h", "--lease", "1m", "--wait-timeout", "1m")...)
	subscriber := db.Connect(t)
	feed := mirrorFeed(t, sidecar, "events", func(ctx context.Context, event client.Event) error {
		var row struct{ Item string }
		if err := json.Unmarshal(event.Row, &row); err != nil || row.Item != "waited" {
			return err
		}
		time.Sleep(subscriberDelay)
		_, err := subscriber.Exec(ctx, `INSERT INTO applied VALUES ($1)`, event.ID)
		return err
	})

	conn := db.Connect(t)
	pgtest.Exec(t, conn, `SELECT pg_advisory_lock(hashtext(step)) FROM unnest($1::text[]) step`, pausedSteps)
	wait := driver.start(t, db, sidecar.ProxyAddr)
	ended := make(chan error, 1)
	go func() { ended <- wait() }()
	shown := map[step]idset.Set{}
	for _, s := range pausedSteps {
		shown[s] = pausedTransaction(t, conn, sidecar, ended, stepRows[s], slices.Contains(driver.reveals, s)).IDs
		pgtest.Exec(t, conn, `SELECT pg_advisory_unlock(hashtext($1))`, s)
	}
	pgtest.Must(t, <-ended)

	for _, s := range pausedSteps {
		var want idset.Set
		if slices.Contains(driver.reveals, s) {
			want = idset.Of(pgtest.Column[int64](t, conn, `SELECT id FROM events WHERE item = $1`, s)...)
		}
		if !shown[s].Equal(want) {
			t.Errorf("step %s: the status showed the uncommitted ids %q, want %q", s, shown[s], want)
		}
	}
	wantAnswer(t, db, `SELECT string_agg(item, ' ' ORDER BY id) FROM events`, "insert returning batch batch batch copy copy copy kept waited waited")
	wantAnswer(t, db, `SELECT count(*) FROM applied`, "2")
	rig.Eventually(t, "the cancel request to arrive", func() bool {
		return pgtest.Value[bool](t, conn, `SELECT is_called AND NOT EXISTS (
			SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep') FROM naps`)
	})
	feed.wantTable(t, conn)
}

// pausedTransaction waits until a backend is blocked on an advisory lock of conn,
// and the sidecar's first feed has heard of its rows.
func pausedTransaction(t *testing.T, conn *pgx.Conn, sidecar *rig.Sidecar, ended <-chan error, rows int64, withIDs bool) api.TransactionStatus {
	t.Helper()
	var paused api.TransactionStatus
	rig.Eventually(t, fmt.Sprintf("a paused transaction with %d rows (ids known: %t)", rows, withIDs), func() bool {
		select {
		case err := <-ended:
			t.Fatalf("the application ended early: %v", err)
		default:
		}
		if !pgtest.Value[bool](t, conn, `SELECT EXISTS (SELECT FROM pg_locks
			WHERE locktype = 'advisory' AND NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))`) {
			return false
		}
		status := (&site{t: t, Sidecar: sidecar}).status()
		proxied := slices.DeleteFunc(status.Transactions, func(txn api.TransactionStatus) bool { return !txn.Proxied })
		if len(proxied) != 1 {
			return false
		}
		paused = proxied[0]
		return paused.Rows == rows && (!withIDs || paused.IDs.Count() == rows)
	})
	return paused
}

// feedMirror is a named subscriber that keeps every event.
type feedMirror struct {
	table        string
	subscription *client.Subscription

	mu   sync.Mutex
	rows map[int64]string
}

// mirrorFeed returns once the subscriber holds a lease. It calls apply, unless
// that is nil, before it acknowledges an event.
func mirrorFeed(t *testing.T, sidecar *rig.Sidecar, table string, apply func(context.Context, client.Event) error) *feedMirror {
	t.Helper()
	m := &feedMirror{table: table, rows: map[int64]string{}}
	sidecars, err := client.New(sidecar.URL())
	pgtest.Must(t, err)
	m.subscription, err = sidecars.Subscribe(table, client.Handler{Apply: func(ctx context.Context, batch client.Batch) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, event := range batch.Events {
			if _, again := m.rows[event.ID]; again {
				t.Errorf("event %d of %s came twice", event.ID, table)
			}
			m.rows[event.ID] = string(event.Row)
			if apply == nil {
				continue
			}
			if err := apply(ctx, event); err != nil {
				return err
			}
		}
		return nil
	}}, client.Options{Name: "mirror"})
	pgtest.Must(t, err)

	var running sync.WaitGroup
	running.Go(func() {
		if err := m.subscription.Run(t.Context()); t.Context().Err() == nil {
			t.Errorf("the subscription to %s ended: %v", table, err)
		}
	})
	t.Cleanup(running.Wait)
	rig.Eventually(t, "a lease on "+table, func() bool { return m.subscription.Fresh() == nil })
	return m
}

// wantTable waits for as many events as the table has rows, and compares them.
func (m *feedMirror) wantTable(t *testing.T, conn *pgx.Conn) {
	t.Helper()
	want := pgtest.Value[map[int64]string](t, conn, `SELECT coalesce(json_object_agg(id, to_jsonb(t)::text), '{}') FROM `+m.table+` t`)
	var got map[int64]string
	rig.Eventually(t, fmt.Sprintf("%d events of %s", len(want), m.table), func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		got = maps.Clone(m.rows)
		return len(got) >= len(want)
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("the feed differs from %s (-table +feed):\n%s", m.table, diff)
	}
}

// startProgram returns what waits for the program to succeed.
func startProgram(t *testing.T, program string, args ...string) func() error {
	process := rig.Spawn(t, rig.Command{Binary: rig.Require(t, program), Args: args})
	return func() error {
		if status := process.Status(); status != 0 {
			return fmt.Errorf("%s exited with %d:\n%s", program, status, process.Stderr())
		}
		return nil
	}
}
