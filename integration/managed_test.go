package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

var checkEventsFeed = []string{"check", "--feed", "events"}

// wantOwnSettings looks at each kind of connection that the sidecar opens for itself.
func wantOwnSettings(t *testing.T, dsn string, want map[string]string) {
	t.Helper()
	plain, err := store.NewBudget(store.Server{DSN: dsn}, 2).Connect(t.Context())
	pgtest.Must(t, err)
	defer plain.Close(t.Context())
	reader, err := store.ConnectReader(t.Context(), store.Server{DSN: dsn})
	pgtest.Must(t, err)
	defer reader.Close(t.Context())
	pooled, err := store.NewBudget(store.Server{DSN: dsn}, 2).ConnectReader(t.Context())
	pgtest.Must(t, err)
	defer pooled.Close(t.Context())
	for kind, conn := range map[string]*pgx.Conn{"plain": plain, "reader": reader, "pool's": pooled} {
		for name, value := range want {
			if got := pgtest.Value[string](t, conn, `SELECT current_setting($1)`, name); got != value {
				t.Errorf("the %s connection has %s = %s, want %s", kind, name, got, value)
			}
		}
	}
}

// wantWaitsAcrossSidecars reads and waits on a register database by way of dsn.
func wantWaitsAcrossSidecars(t *testing.T, db *pgtest.DB, dsn string) {
	t.Helper()
	administer(t, dsn, checkEventsFeed, 0, "events: ok")
	here, there := serveWaits(t, db, "--upstream", dsn, "--lease", "2s"), serveWaits(t, db, "--upstream", dsn, "--lease", "2s")
	cache := there.join("cache", "")
	db.Exec(t, setRegisterZero, 1)
	rig.Eventually(t, "a wait passes for the other sidecar's cache", func() bool {
		cache.catchUp()
		return slices.Equal(here.wait(`["cache"]`, 200*time.Millisecond).Confirmed, []string{"cache"})
	})
	here.follow(api.CursorOldest).expect("1")
}

// wantRefusedForDirect wants nothing served by way of dsn, and all well with --direct.
func wantRefusedForDirect(t *testing.T, db *pgtest.DB, dsn string) {
	t.Helper()
	wantOneLine(t, administer(t, dsn, checkEventsFeed, 1, "--direct").Stderr)
	administer(t, dsn, []string{"check", "--feed", "events", "--direct", db.DSN()}, 0, "events: ok")

	s := &waitSidecar{siteOn(t, db, "").launch("--upstream", dsn)}
	defer s.Kill()
	if reason := s.awaitState(api.StateRefused).Reason; !strings.Contains(reason, "--direct") {
		t.Errorf("refused with %q, which does not name --direct", reason)
	}
	s.awaitLog("cannot listen for other sidecars")
	if got := s.wait(`"all"`, 100*time.Millisecond); got.status == http.StatusOK {
		t.Errorf("a wait passed: %+v", got)
	}
	if got := s.events(api.CursorNow, "subscriber=cache"); got.status != http.StatusServiceUnavailable {
		t.Errorf("a subscriber got %d %s", got.status, got.body)
	}
}

func wantOneLine(t *testing.T, text string) {
	t.Helper()
	if strings.ContainsAny(strings.TrimSpace(text), "\n\t") || strings.Contains(text, `\u000a`) {
		t.Errorf("not one plain line: %q", text)
	}
}

func TestManagedEndpointWithAMadeUpPidIsServed(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	db.Exec(t, `ALTER DATABASE `+db.Name+` SET default_transaction_isolation = 'repeatable read'`)
	dsn := db.DSNAt(rig.Gateway{}.Start(t, db.Server.Addr()))
	wantOwnSettings(t, dsn, map[string]string{"transaction_isolation": "read committed", "row_security": "off"})
	wantWaitsAcrossSidecars(t, db, dsn)
	db.Exec(t, `ALTER DATABASE `+db.Name+` SET default_transaction_read_only = on`)
	administer(t, dsn, checkEventsFeed, 0, "events: ok")
}

func TestManagedProxyThatRefusesSettingsNeedsDirect(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	wantRefusedForDirect(t, db, db.DSNAt(rig.Gateway{RefusesSettings: true}.Start(t, db.Server.Addr())))
}

// No pid gives such a pooler away.
func TestManagedPoolerThatPrefersAClientsLastBackendIsRefused(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	var (
		mu      sync.Mutex
		queries strings.Builder
	)
	gateway := rig.Gateway{HidesNotifications: true, OnQuery: func(sql string) {
		mu.Lock()
		defer mu.Unlock()
		queries.WriteString(" " + sql)
	}}
	administer(t, db.DSNAt(gateway.Start(t, db.Server.Addr())), checkEventsFeed, 1, "--direct")
	mu.Lock()
	defer mu.Unlock()
	if sent := queries.String(); strings.Count(sent, " LISTEN ") != 1 || strings.Count(sent, " UNLISTEN ") != 1 || strings.Contains(sent, "set_config") {
		t.Errorf("want one LISTEN, undone, and no settings; got%s", sent)
	}
}

func TestManagedServerThatHidesItsTimelineIsServed(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"55000", "0A000"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, eventsTable)
			// A call of a built-in function goes by its OID, whatever the catalog says.
			s.exec(fmt.Sprintf(`ALTER FUNCTION pg_catalog.pg_current_wal_lsn RENAME TO replaced;
				CREATE FUNCTION pg_catalog.pg_current_wal_lsn() RETURNS pg_lsn LANGUAGE plpgsql AS
				$$ BEGIN RAISE 'no WAL position in %%.', current_database() USING ERRCODE = '%s'; END $$`, state))
			administer(t, s.db.DSN(), checkEventsFeed, 0, "events: ok", "timeline")
			s.setup().serve().insert(3)
			f := s.at(1)
			f.copyOn(siteOn(t, s.db, "").serve()).expect("2-3")
			s.restart()
			f.expect("2-3")
			administer(t, s.db.DSN(), []string{"prune", "events", "--through", "1"}, 0)

			conn, err := store.ConnectReader(t.Context(), store.Server{DSN: s.db.DSN()})
			pgtest.Must(t, err)
			defer conn.Close(t.Context())
			s.Kill()
			logged := func() int { return strings.Count(s.db.Server.Log(), "ERROR:  no WAL position in "+s.db.Name+".") }
			before := logged()
			for range 20 {
				_, err := store.Inspect(t.Context(), conn, store.Source{Table: "events", ID: "id"})
				pgtest.Must(t, err)
			}
			if got := logged() - before; before == 0 || got > 5 {
				t.Errorf("the server logged %d errors before 20 inspections, and %d during them", before, got)
			}
		})
	}
}

func TestManagedDefaultsDoNotReachOwnConnections(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE events (id bigserial PRIMARY KEY, item text, at timestamptz DEFAULT now())`)
	s.insert(3)
	admin := s.db.Connect(t)
	want := map[string]string{}
	for name, values := range map[string][2]string{
		"statement_timeout":                   {"1ms", "0"},
		"idle_session_timeout":                {"1s", "0"},
		"idle_in_transaction_session_timeout": {"1ms", "0"},
		"transaction_timeout":                 {"1s", "0"},
		"default_transaction_isolation":       {"serializable", "read committed"},
		"exit_on_error":                       {"on", "off"},
		"quote_all_identifiers":               {"on", "off"},
		"standard_conforming_strings":         {"off", "on"},
		"array_nulls":                         {"off", "on"},
	} {
		if pgtest.Value[bool](t, admin, `SELECT current_setting($1, true) IS NOT NULL`, name) {
			pgtest.Exec(t, admin, fmt.Sprintf(`ALTER DATABASE %s SET %s = '%s'`, s.db.Name, name, values[0]))
			want[name] = values[1]
		}
	}
	s.setup().serve()
	administer(t, s.db.DSN(), []string{"prune", "events", "--older-than", "1ms"}, 0)
	// The pool sends no start-up settings, and on a busy machine even SET takes a millisecond.
	pgtest.Exec(t, admin, `ALTER DATABASE `+s.db.Name+` SET statement_timeout = '10s'`)
	wantOwnSettings(t, s.db.DSN(), want)
}

func TestWaitsHoldWhateverStyleTheDatabaseWritesIn(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	for _, setting := range []string{
		"DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "TimeZone = 'UTC+3:15'", "extra_float_digits = -15", "bytea_output = escape",
	} {
		db.Exec(t, "ALTER DATABASE "+db.Name+" SET "+setting)
	}
	here, there := serveWaits(t, db, "--wait", "all"), serveWaits(t, db)
	cache, writer := there.cache("there"), here.connect(t, "")
	pgtest.Exec(t, writer.Conn, `INSERT INTO events (value) VALUES (1)`)
	cache.mustHold(t, 1)
	if text := writer.warned(); text != "" {
		t.Error(text)
	}
}

func TestLibpqParametersReachTheRelayAndTheFeed(t *testing.T) {
	t.Parallel()
	cert := pgtest.NewCertificate(t, "db.invalid")
	db := pgtest.NewServer(t, pgtest.Options{TLS: cert}).Database(t)
	db.Exec(t, eventsTable+`; INSERT INTO events DEFAULT VALUES`)
	common := fmt.Sprintf("port=%d user=postgres dbname=%s fallback_application_name=fallback ", db.Server.Port(), db.Name)
	for _, parameters := range []string{
		"host=db.invalid hostaddr=127.0.0.1 sslmode=verify-full sslrootcert=" + cert.CAFile,
		"hostaddr=127.0.0.1 requiressl=1 keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=2 tcp_user_timeout=9000",
		"host=127.0.0.1 gssencmode=disable sslcompression=0 ssl_min_protocol_version=TLSv1.3 replication=false client_encoding=auto",
	} {
		dsn := common + parameters
		runPostgresTool(t, db, "psql", "-Xc", "SELECT", dsn)
		s := siteOn(t, db, "").serve("--upstream", dsn)
		s.follow(api.CursorOldest).expect("1")
		if !pgtest.Value[bool](t, s.proxied("app"), `SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()`) {
			t.Errorf("%s: the relay does not use TLS", parameters)
		}
		wantOwnSettings(t, dsn, map[string]string{"application_name": "fallback"})
	}
	for parameter, phrase := range map[string]string{"gssencmode=require": "gssencmode", "pgbouncer=true": `"pgbouncer"`} {
		result := rig.Run(t, "check", "--feed", "events", "--upstream", db.DSN()+"&"+parameter)
		if result.Status == 0 || !strings.Contains(result.Stderr, phrase) || strings.Contains(result.Stderr, "PostgreSQL 14") {
			t.Errorf("%s: %+v", parameter, result)
		}
	}
}

func TestFailedLoginIsOnePlainLine(t *testing.T) {
	t.Parallel()
	db := pgtest.NewServer(t, pgtest.Options{Password: "right"}).Database(t)
	closed, err := pgtest.FreePort()
	pgtest.Must(t, err)
	for dsn, cause := range map[string]string{
		"postgres://postgres:hunter2@" + db.Server.Addr() + "/" + db.Name:                        "password authentication failed",
		"postgres://postgres:right@" + db.Server.Addr() + "/nowhere":                             `database "nowhere" does not exist`,
		fmt.Sprintf("postgres://postgres:hunter2@127.0.0.1:%d,127.0.0.2:%[1]d/postgres", closed): "connection refused",
	} {
		s := siteOn(t, db, "").launch("--upstream", dsn)
		for _, text := range []string{administer(t, dsn, checkEventsFeed, 1).Stderr, s.awaitState(api.StateUnavailable).Reason} {
			wantOneLine(t, text)
			if !strings.Contains(text, cause) || strings.Contains(text, "TLS") || strings.Contains(text, "hunter2") {
				t.Errorf("got %q, want just %q", text, cause)
			}
		}
		if conn, err := pgx.Connect(t.Context(), db.DSNAt(s.ProxyAddr)); err == nil {
			conn.Close(t.Context())
		} else {
			s.awaitLog("refused a connection")
		}
		if log := s.Log(); strings.Contains(log, `\n`) {
			t.Errorf("the log has an error of several lines:\n%s", log)
		}
	}
}

// transaction_timeout exists from PostgreSQL 17.
func TestManagedTimeoutsDoNotEndASnapshot(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable+`; CREATE VIEW slow AS SELECT 'slept' AS item FROM pg_sleep(1.5)`)
	s.exec(`DO $$ DECLARE timeout text; BEGIN
		FOR timeout IN SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'transaction_timeout') LOOP
			EXECUTE format('ALTER DATABASE %I SET %I = 1000', current_database(), timeout);
		END LOOP;
	END $$`)
	s.serve("--upstream", s.db.DSNAt(rig.Gateway{}.Start(t, s.db.Server.Addr())),
		"--config", saveAs(t, "gapless.yaml", "feeds: [{table: events, snapshot: [slow]}]"))
	if got := s.get("/v1/feeds/events/snapshot"); got.status != http.StatusOK || !strings.Contains(string(got.body), "slept") {
		t.Errorf("got %d %s", got.status, got.body)
	}
}
