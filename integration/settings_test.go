package integration

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func awaitFeedStatus(t *testing.T, sidecar *rig.Sidecar, feed, token string, want int) {
	t.Helper()
	rig.Eventually(t, feed+" to answer "+strconv.Itoa(want), func() bool {
		request, err := http.NewRequest(http.MethodGet, sidecar.URL()+"/v1/feeds/"+feed+"/events?cursor=now", http.NoBody)
		pgtest.Must(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		pgtest.Must(t, err)
		defer response.Body.Close()
		return response.StatusCode == want
	})
}

func saveSetting(t *testing.T, path, text string) {
	t.Helper()
	pgtest.Must(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestSettingsAreRereadOnSIGHUP(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, "CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id serial PRIMARY KEY)")
	file, token := filepath.Join(t.TempDir(), "config.yaml"), filepath.Join(t.TempDir(), "token")
	saveSetting(t, file, "feeds: [a]")
	saveSetting(t, token, "old\n")
	sidecar := rig.Serve(t, "--upstream", db.DSN(), "--config", file, "--token-file", token, "--log-format=json")
	conn := pgtest.Connect(t, db.DSNAt(sidecar.ProxyAddr))

	saveSetting(t, file, "feeds: [b]\npoll: 5")
	sidecar.Signal(syscall.SIGHUP)
	rig.Eventually(t, "the bad file to be logged", func() bool { return strings.Contains(sidecar.Log(), "poll: 5 has no unit") })
	awaitFeedStatus(t, sidecar, "a", "old", http.StatusOK)

	saveSetting(t, file, "feeds: [b]")
	saveSetting(t, token, "new\n")
	sidecar.Signal(syscall.SIGHUP)
	awaitFeedStatus(t, sidecar, "b", "new", http.StatusOK)
	awaitFeedStatus(t, sidecar, "a", "new", http.StatusNotFound)
	awaitFeedStatus(t, sidecar, "b", "old", http.StatusUnauthorized)
	pgtest.Exec(t, conn, "SELECT 1")

	pgtest.Must(t, sidecar.Stop())
	for line := range strings.Lines(sidecar.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestSettingsFromPGVariablesAndARotatingPassword(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtest.Options{Password: "admin"})
	db := server.Database(t)
	db.Exec(t, "CREATE TABLE a (id serial PRIMARY KEY); CREATE ROLE reader LOGIN PASSWORD 'hunter1'; GRANT SELECT ON a TO reader")
	passwords := filepath.Join(t.TempDir(), "pgpass")
	saveSetting(t, passwords, "*:*:*:reader:hunter1\n")
	sidecar := rig.ServeCommand(t, rig.Command{Env: []string{
		"PGHOST=127.0.0.1", "PGPORT=" + strconv.Itoa(server.Port()), "PGUSER=reader", "PGDATABASE=" + db.Name,
		"PGPASSFILE=" + passwords, "GAPLESS_FEED=a", "GAPLESS_LOG_LEVEL=debug",
	}})
	awaitFeedStatus(t, sidecar, "a", "", http.StatusOK)
	pgtest.Exec(t, pgtest.Connect(t, db.DSNAt(sidecar.ProxyAddr)), "SELECT 1")

	db.Exec(t, "ALTER ROLE reader PASSWORD 'hunter2'")
	pgtest.Must(t, server.Restart())
	awaitFeedStatus(t, sidecar, "a", "", http.StatusServiceUnavailable)
	saveSetting(t, passwords, "*:*:*:reader:hunter2\n")
	awaitFeedStatus(t, sidecar, "a", "", http.StatusOK)
	if strings.Contains(sidecar.Log(), "hunter") {
		t.Error("a password was logged")
	}
}

func TestSecondSignalCutsTheDrainShort(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	sidecar := rig.Serve(t, "--upstream", db.DSN(), "--drain-timeout=1h")
	idle, busy := pgtest.Connect(t, db.DSNAt(sidecar.ProxyAddr)), pgtest.Connect(t, db.DSNAt(sidecar.ProxyAddr))
	pgtest.Exec(t, busy, "BEGIN")

	sidecar.Signal(syscall.SIGTERM)
	rig.Eventually(t, "the drain to begin", func() bool { return idle.Ping(t.Context()) != nil })
	pgtest.Exec(t, busy, "SELECT 1")
	sidecar.Signal(syscall.SIGINT)
	if status := sidecar.Process().Status(); status != 1 {
		t.Errorf("exit status = %d, want 1", status)
	}
}

// A busy event loop relies on the runtime's signal to give up its processor.
func TestSettingsThatTurnPreemptionOffDoNotHangTheSidecar(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	s.Sidecar = rig.ServeCommand(t, rig.Command{
		Args: []string{"--upstream", s.db.DSN(), "--feed", "events"},
		Env:  []string{"GODEBUG=asyncpreemptoff=1", "GOMAXPROCS=2", "GOGC=1"},
	})
	s.awaitState(api.StateLive)
	s.insert(5000)
	conn := s.proxied("busy")
	for range 10 {
		for range 100 {
			pgtest.Exec(t, conn, ";")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		_, err := request(ctx, http.MethodGet, s.URL()+"/v1/feeds/events/snapshot", "") // collects garbage
		cancel()
		pgtest.Must(t, err)
	}
}
