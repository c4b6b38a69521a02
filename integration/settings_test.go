package integration

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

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

func TestCheckPassesOnlySettingsThatServeCanRun(t *testing.T) {
	t.Parallel()
	s, certificate := newSite(t, eventsTable), pgtest.NewCertificate(t)
	pair := fmt.Sprintf("tls_cert: %s\ntls_key: %s\n", certificate.CertFile, certificate.KeyFile)
	run := func(t *testing.T, file string, env []string, args ...string) rig.Result {
		t.Helper()
		args = append(args, "--upstream", s.db.DSN(), "--config", saveAs(t, "config.yaml", "feeds: [events]\n"+file))
		env = append([]string{"GAPLESS_LISTEN=127.0.0.1:0", "GAPLESS_HTTP=127.0.0.1:0"}, env...)
		return rig.RunCommand(t, rig.Command{Args: args, Env: env})
	}
	for says, c := range map[string]struct {
		file string
		env  []string
	}{
		"line 2: poll: 5 has no unit":             {file: "poll: 5"},
		"GAPLESS_LEASE: 1ms is out of range":      {env: []string{"GAPLESS_LEASE=1ms"}},
		"token_file: open absent":                 {file: "token_file: absent"},
		"tls_cert and tls_key: open absent":       {file: pair, env: []string{"GAPLESS_TLS_KEY=absent"}},
		"http_tls_key: tls: private key does not": {file: fmt.Sprintf("http_tls_cert: %s\nhttp_tls_key: %s", certificate.CertFile, pgtest.NewCertificate(t).KeyFile)},
		"needs a certificate":                     {file: "tls_required: true"},
		"is beyond loopback":                      {env: []string{"GAPLESS_HTTP=:0"}},
		"would connect to itself":                 {env: []string{"GAPLESS_LISTEN=" + s.db.Server.Addr()}},
	} {
		t.Run(says, func(t *testing.T) {
			if got := run(t, c.file, c.env, "serve"); got.Status == 0 || !strings.Contains(got.Stderr, says) {
				t.Errorf("serve: %+v", got)
			}
			if got := run(t, c.file, c.env, "check"); got.Status != 2 || !strings.Contains(got.Stderr, says) {
				t.Errorf("check: %+v", got)
			}
			for _, args := range [][]string{{"setup", "--print"}, {"prune", "events", "--through=0"}} {
				if got := run(t, c.file, c.env, args...); got.Status != 0 {
					t.Errorf("%s uses no such setting, but: %+v", args[0], got)
				}
			}
		})
	}
	if got := run(t, pair+"poll: 5", []string{"GAPLESS_HTTP=:0"}, "check", "--poll=5s", "--token=x"); got.Status != 0 {
		t.Errorf("check with the flags that mend the settings for serve: %+v", got)
	}
}

// reloadable is every setting that SIGHUP takes up.
type reloadable struct {
	feed, token, origin, level string
	proxy, http                *pgtest.Certificate
}

func (r reloadable) yaml() string {
	return fmt.Sprintf("feeds: [{table: events, name: %s}]\ntoken: %s\nallow_origins: %s\nlog_level: %s\n"+
		"tls_cert: %s\ntls_key: %s\nhttp_tls_cert: %s\nhttp_tls_key: %s\n",
		r.feed, r.token, r.origin, r.level, r.proxy.CertFile, r.proxy.KeyFile, r.http.CertFile, r.http.KeyFile)
}

// inForce returns an error unless the site uses these settings, the level aside.
func (r reloadable) inForce(s *site) error {
	conn, err := pgx.Connect(s.t.Context(), strings.Replace(s.db.DSNAt(s.ProxyAddr), "=disable", "=verify-full&sslrootcert="+r.proxy.CAFile, 1))
	if err != nil {
		return err
	}
	defer conn.Close(s.t.Context())
	request, err := http.NewRequest(http.MethodGet, "https://"+s.HTTPAddr+"/v1/feeds/"+r.feed+"/events?cursor=now", http.NoBody)
	pgtest.Must(s.t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + r.token}, "Origin": {r.origin}}
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: r.http.Roots}, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func TestSettingsThatForceParallelQueries(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	name := pgtest.Value[string](t, s.db.Connect(t), `SELECT name FROM pg_settings WHERE name IN ('force_parallel_mode', 'debug_parallel_query')`)
	s.exec(fmt.Sprintf(`ALTER DATABASE %s SET %s = on`, s.db.Name, name))
	s.serve()
	rig.Eventually(t, "a subscriber is given a lease", func() bool {
		return strings.Contains(string(s.events(api.CursorNow, "subscriber=cache").body), "lease_ms")
	})
}

func TestSIGHUPChangesAllSettingsOrNone(t *testing.T) {
	t.Parallel()
	old := reloadable{"old", "old", "https://old.example", "info", pgtest.NewCertificate(t), pgtest.NewCertificate(t)}
	next := reloadable{"next", "next", "https://next.example", "error", pgtest.NewCertificate(t), pgtest.NewCertificate(t)}
	for name, c := range map[string]struct {
		file string
		want reloadable
	}{
		"nothing is wrong":           {next.yaml(), next},
		"a bad value":                {next.yaml() + "poll: 5", old},
		"the proxy's key is absent":  {strings.Replace(next.yaml(), next.proxy.KeyFile, "absent", 1), old},
		"the HTTP key is of another": {strings.Replace(next.yaml(), next.http.KeyFile, old.http.KeyFile, 1), old},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := saveAs(t, "config.yaml", old.yaml())
			s := newSite(t, eventsTable).launch("--config", file)
			rig.Eventually(t, "the first settings", func() bool { return old.inForce(s) == nil })
			saveSetting(t, file, c.file)
			s.Signal(syscall.SIGHUP)
			if c.want == next {
				rig.Eventually(t, "the next settings", func() bool { return next.inForce(s) == nil })
			} else {
				s.awaitLog("reload failed")
				pgtest.Must(t, old.inForce(s))
			}
			pgtest.Must(t, s.Stop())
			if logsInfo := strings.Contains(s.Log(), "msg=draining"); logsInfo != (c.want.level == "info") {
				t.Errorf("the log's level is not %s", c.want.level)
			}
		})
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
