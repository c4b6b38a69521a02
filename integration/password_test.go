//go:build slow || integration

package integration

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestPasswordCommandFollowsARotatingSecret(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtest.Options{Password: "admin"})
	s := siteOn(t, server.Database(t), eventsTable+`; CREATE ROLE keeper LOGIN SUPERUSER PASSWORD 'hunter1'`)
	dir := t.TempDir()
	secret, runs := filepath.Join(dir, "hunter-secret"), filepath.Join(dir, "runs")
	command := "echo >>" + runs + "; cat " + secret
	dsn := "postgres://keeper:outdated@" + server.Addr() + "/" + s.db.Name + "?sslmode=disable"
	countRuns := func() int { text, _ := os.ReadFile(runs); return len(text) }

	failure := administer(t, dsn, []string{"check", "--feed", "events", "--password-command", command}, 1, "password_command failed (exit status 1)", "No such file")
	saveSetting(t, secret, "hunter1\n")
	for _, words := range []string{"check --feed events", "setup --feed events", "prune events --through 0"} {
		administer(t, dsn, append(strings.Fields(words), "--password-command", command), 0)
	}
	f := s.serve("--upstream", dsn, "--password-command", command, "--log-level", "debug").follow(api.CursorNow)

	// The secret is withdrawn, and the sidecar's connections with it.
	pgtest.Must(t, os.Remove(secret))
	before, began := countRuns(), time.Now()
	s.exec(`ALTER ROLE keeper PASSWORD 'hunter2'`)
	s.exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'keeper'`)
	s.awaitLog("password_command failed (exit status 1)")
	rig.Eventually(t, "it is run again", func() bool { return countRuns() >= before+3 })
	if took := time.Since(began); took < time.Second {
		t.Errorf("it ran three times in %s", took)
	}
	pgtest.Exec(t, s.proxied("application"), `INSERT INTO events DEFAULT VALUES`)
	answer := s.get("/v1/status")

	saveSetting(t, secret, "hunter2\n")
	awaitFeedStatus(t, s.Sidecar, "events", "", http.StatusOK)
	f.expect("1")
	if strings.Contains(s.Log()+string(answer.body)+failure.Stderr, "hunter") {
		t.Errorf("a password or an argument was shown: %s %s", answer.body, failure.Stderr)
	}
}
