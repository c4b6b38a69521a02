package sdk_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/sdks"
)

// TestPython runs pytest on the installed wheel. tests/conftest.py reads these variables.
func TestPython(t *testing.T) {
	t.Parallel()
	python := sdks.Require(t, sdks.Python)
	if rig.RunCommand(t, rig.Command{Binary: python, Args: []string{"-c", "import gunicorn, psycopg, pytest"}}).Status != 0 {
		rig.Missing(t, "gunicorn, python3-psycopg or python3-pytest")
	}
	tests, err := filepath.Abs(filepath.Join("python", "tests"))
	pgtest.Must(t, err)
	schema, err := os.ReadFile(filepath.Join(tests, "schema.sql"))
	pgtest.Must(t, err)

	db := pgtest.Database(t)
	db.Exec(t, string(schema))
	rig.Administer(t, db.DSN(), "track", "users", "seats", "documents", "--scope", "tenant_id")
	rig.Administer(t, db.DSN(), "setup", "--feed", "events")
	sidecar := rig.Serve(t, "--upstream", db.DSN(), "--config", filepath.Join(tests, "gapless.yaml"))
	certificate := pgtest.NewCertificate(t)
	secure := rig.Serve(t, "--upstream", db.DSN(), "--listen", "off", "--feed", "gapless.changes", "--token", "sesame",
		"--http-tls-cert", certificate.CertFile, "--http-tls-key", certificate.KeyFile)

	pytest := rig.Spawn(t, rig.Command{
		Binary: python,
		Args:   []string{"-B", "-m", "pytest", "-p", "no:cacheprovider", "-q", "--tb=short", tests},
		Env: []string{
			"TEST_DATABASE=" + db.DSN(), "TEST_PROXY=" + db.DSNAt(sidecar.ProxyAddr), "TEST_SIDECAR=" + sidecar.URL(),
			"TEST_TLS_SIDECAR=https://" + secure.HTTPAddr, "TEST_CA_FILE=" + certificate.CAFile,
		},
	})
	<-pytest.Done() // each test has a limit of its own
	if t.Log(pytest.Stdout(), pytest.Stderr()); pytest.Status() != 0 {
		t.Error("pytest failed")
	}
}

func TestPythonExample(t *testing.T) {
	t.Parallel()
	python, db := sdks.Require(t, sdks.Python), pgtest.Database(t)
	db.Exec(t, "CREATE TABLE stock (item text PRIMARY KEY, total bigint NOT NULL); INSERT INTO stock VALUES ('tea', 9007199254740993)")
	rig.Administer(t, db.DSN(), "track", "stock")
	sidecar := rig.Serve(t, "--upstream", db.DSN(), "--feed", "gapless.changes", "--token", "sesame", "--lease", "2s")
	link := rig.NewLink(t, sidecar.HTTPAddr)
	script, err := filepath.Abs("../examples/python/server.py")
	pgtest.Must(t, err)
	port, err := pgtest.FreePort()
	pgtest.Must(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	command := rig.Command{Binary: python, Args: []string{script}, Env: []string{"GAPLESS_URL=http://" + link.Addr(), "STOCKMIRROR_LISTEN=" + address}}
	if refused := rig.RunCommand(t, command); refused.Status != 1 || !strings.Contains(refused.Stderr, "unauthorized") {
		t.Errorf("with no token: %+v", refused)
	}

	command.Env = append(command.Env, "GAPLESS_TOKEN=sesame")
	server := rig.Spawn(t, command)
	answers := func(what string, status int, text string) {
		t.Helper()
		rig.Eventually(t, "it answers "+what, func() bool {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/stock", nil)
			pgtest.Must(t, err)
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return false
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			return response.StatusCode == status && strings.Contains(string(body), text)
		})
	}
	answers("with the first load", http.StatusOK, `{"tea": 9007199254740993}`)
	db.Exec(t, "UPDATE stock SET total = 2; INSERT INTO stock VALUES ('jam', 1)")
	answers("with a commit", http.StatusOK, `{"jam": 1, "tea": 2}`)

	link.Cut()
	answers("that it is stale", http.StatusServiceUnavailable, "its lease has run out")
	db.Exec(t, "DELETE FROM stock WHERE item = 'tea'; ALTER TABLE stock ADD note text")
	link.Heal()
	answers("after a reload", http.StatusOK, `{"jam": 1}`)
	pgtest.Must(t, server.Stop())
}
