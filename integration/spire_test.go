package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	spireEntryEvents = "registered_entries_events"
	spireNodeEvents  = "attested_node_entries_events"

	// spireConfig keeps the server on loopback and in one folder, with no plugin that calls out.
	spireConfig = `
server {
	bind_address = "127.0.0.1"
	bind_port    = %d
	socket_path  = %q
	data_dir     = %q
	trust_domain = "example.org"
	experimental {
		events_based_cache    = true
		cache_reload_interval = "100ms"
		event_timeout         = "1s"
	}
}
telemetry {
	Prometheus {
		host = "127.0.0.1"
		port = %d
	}
}
plugins {
	DataStore "sql" {
		plugin_data {
			database_type     = "postgres"
			connection_string = %q
		}
	}
	KeyManager "memory" { plugin_data {} }
}`
	// spireFeeds are those of docs/guides/fix-poller.md, with the keys that a cache of them would use.
	spireFeeds = `
feeds:
  - table: registered_entries_events
    key: entry_id
    time: created_at
  - table: attested_node_entries_events
    key: spiffe_id
    time: created_at`
)

type spireServer struct{ binary, socket, metrics string }

func startSPIRE(t *testing.T, binary, dsn string) spireServer {
	dir := t.TempDir()
	spire := spireServer{binary: binary, socket: filepath.Join(dir, "api.sock")}
	port, err := pgtest.FreePort()
	pgtest.Must(t, err)
	metricsPort, err := pgtest.FreePort()
	pgtest.Must(t, err)
	spire.metrics = fmt.Sprintf("http://127.0.0.1:%d/metrics", metricsPort)
	config := saveAs(t, "server.conf", fmt.Sprintf(spireConfig, port, spire.socket, dir, metricsPort, dsn))
	server := rig.Spawn(t, rig.Command{Binary: binary, Args: []string{"run", "-config", config}})
	rig.Eventually(t, "SPIRE to be healthy", func() bool {
		if server.Ended() {
			t.Fatalf("SPIRE ended:\n%s%s", server.Stdout(), server.Stderr())
		}
		return rig.RunCommand(t, rig.Command{Binary: binary, Args: []string{"healthcheck", "-socketPath", spire.socket}}).Status == 0
	})
	return spire
}

// createEntries starts a client that creates n entries, and returns what waits for it.
func (s spireServer) createEntries(t *testing.T, team string, n int) func() error {
	entries := ""
	for i := range n {
		entries += fmt.Sprintf(`,{"spiffe_id": "spiffe://example.org/%s/%d", "parent_id": "spiffe://example.org/host",
			"selectors": [{"type": "unix", "value": "uid:%[2]d"}]}`, team, i)
	}
	data := saveAs(t, "entries.json", `{"entries": [`+entries[1:]+`]}`)
	return startProgram(t, s.binary, "entry", "create", "-socketPath", s.socket, "-data", data)
}

func spireBinary(t *testing.T) string {
	binary := os.Getenv("SPIRE_SERVER")
	if binary == "" {
		t.Skip("set SPIRE_SERVER to the absolute path of a spire-server binary")
	}
	return binary
}

// figure returns the value of the first series whose name matches, or -1.
func (s spireServer) figure(t *testing.T, name string) int {
	r, err := request(t.Context(), http.MethodGet, s.metrics, "")
	pgtest.Must(t, err)
	value := -1
	if found := regexp.MustCompile(`(?m)^spire_server_` + name + `(?:\{.*\})? (\d+)$`).FindSubmatch(r.body); found != nil {
		value, _ = strconv.Atoi(string(found[1]))
	}
	return value
}

// SPIRE looks for a missing event until event_timeout has passed, and then never again.
func TestSPIREsOwnCache(t *testing.T) {
	binary := spireBinary(t)
	t.Parallel()
	for _, c := range []struct {
		name, option string
		cached       int
	}{{"unguarded", "", 6}, {"guarded", "&gapless.guard=on", 7}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			sidecar := rig.Serve(t, "--upstream", db.DSN(), "--config", saveAs(t, "gapless.yaml", spireFeeds))
			spire := startSPIRE(t, binary, db.DSNAt(sidecar.ProxyAddr)+c.option)
			const cached, polls = `entry_entries_by_entryid_cache_count`, `datastore_registration_entry_event_list`
			awaitPolls := func(n int) {
				from := spire.figure(t, polls)
				rig.Eventually(t, "SPIRE to poll", func() bool { return spire.figure(t, polls) >= from+n })
			}
			pgtest.Must(t, spire.createEntries(t, "before", 3)())
			rig.Eventually(t, "SPIRE to cache the first entries", func() bool { return spire.figure(t, cached) == 3 })

			conn := db.Connect(t)
			pgtest.Exec(t, conn, `
				CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
				CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON registered_entries_events INITIALLY DEFERRED
					FOR EACH ROW WHEN (NEW.id = 4) EXECUTE FUNCTION hold();
				SELECT pg_advisory_lock(1)`)
			held := spire.createEntries(t, "held", 1)
			pausedTransaction(t, conn, sidecar, nil, 1, true)
			pgtest.Must(t, spire.createEntries(t, "meanwhile", 2)())
			awaitPolls(30) // three times event_timeout
			pgtest.Exec(t, conn, `SELECT pg_advisory_unlock(1)`)
			pgtest.Must(t, held())

			pgtest.Must(t, spire.createEntries(t, "after", 1)())
			rig.Eventually(t, "SPIRE to cache the last entry", func() bool { return spire.figure(t, cached) >= 6 })
			awaitPolls(10)
			wantAnswer(t, db, `SELECT count(*) FROM registered_entries`, "7")
			if got := spire.figure(t, cached); got != c.cached {
				t.Errorf("SPIRE has cached %d of 7 entries, want %d", got, c.cached)
			}
		})
	}
}

func TestSPIRE(t *testing.T) {
	binary := spireBinary(t)
	t.Parallel()
	db := pgtest.Database(t)
	feeds := saveAs(t, "gapless.yaml", spireFeeds)
	sidecar := rig.Serve(t, "--upstream", db.DSN(), "--config", feeds)
	spire := startSPIRE(t, binary, db.DSNAt(sidecar.ProxyAddr))
	entryEvents, nodeEvents := mirrorFeed(t, sidecar, spireEntryEvents, nil), mirrorFeed(t, sidecar, spireNodeEvents, nil)
	createConcurrently := func(round string) {
		var clients []func() error
		for team := range 8 {
			clients = append(clients, spire.createEntries(t, fmt.Sprint(round, team), 25))
		}
		pgtest.Must(t, inTurn(clients...))
	}
	createConcurrently("first")

	// Hold one COMMIT back. Without setup, only the wire can have shown its id.
	conn := db.Connect(t)
	pgtest.Exec(t, conn, `
		CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON registered_entries_events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
		SELECT pg_advisory_lock(1)`)
	held := spire.createEntries(t, "held", 1)
	if shown := pausedTransaction(t, conn, sidecar, nil, 1, true).IDs; !shown.Equal(idset.Of(201)) {
		t.Errorf("the status showed the uncommitted ids %q, want 201", shown)
	}
	pgtest.Exec(t, conn, `SELECT pg_advisory_unlock(1)`)
	pgtest.Must(t, held())

	administer(t, db.DSN(), []string{"setup", "--config", feeds}, 0)
	createConcurrently("second")
	wantAnswer(t, db, `SELECT (count(*), max(id)) FROM `+spireEntryEvents, "(401,401)")
	entryEvents.wantTable(t, conn)
	nodeEvents.wantTable(t, conn)
}
