package sdk_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/sdks"
)

const (
	typeScriptToken  = "typescript-token"
	typeScriptLease  = 2 * time.Second
	typeScriptSchema = `
		CREATE TABLE users (id bigint PRIMARY KEY, tenant_id int, name text);
		INSERT INTO users VALUES (1, 1, 'ann'), (2, 2, 'bob');
		CREATE TABLE oddities (id bigint, weight float8, price numeric, __proto__ text, extra jsonb, PRIMARY KEY (id, weight));
		CREATE TABLE empty (id int PRIMARY KEY);
		CREATE TABLE stock (item text PRIMARY KEY, total bigint NOT NULL);
		CREATE TABLE events (id bigint GENERATED ALWAYS AS IDENTITY (START 9007199254740993) PRIMARY KEY, item text)`
)

// serveForTypeScript starts a sidecar with the feeds gapless.changes and events.
func serveForTypeScript(t *testing.T) (*pgtest.DB, *rig.Sidecar) {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, typeScriptSchema)
	rig.Administer(t, db.DSN(), "track", "users", "oddities", "empty", "stock", "--scope", "tenant_id")
	rig.Administer(t, db.DSN(), "setup", "--feed", "events")
	config := filepath.Join(t.TempDir(), "gapless.yaml")
	pgtest.Must(t, os.WriteFile(config, []byte("feeds: [gapless.changes, {table: events, snapshot: [events]}]"), 0o600))
	return db, rig.Serve(t, "--upstream", db.DSN(), "--config", config, "--token", typeScriptToken,
		"--lease", typeScriptLease.String(), "--wait-timeout", "1m")
}

// besideTypeScript copies files of the checkout into a new folder beside the installed package.
func besideTypeScript(t *testing.T, pattern string) string {
	t.Helper()
	dir, err := os.MkdirTemp(sdks.Require(t, sdks.TypeScript), "test") //nolint:usetesting // Node looks for packages above the script
	pgtest.Must(t, err)
	files, err := filepath.Glob(pattern)
	pgtest.Must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		pgtest.Must(t, err)
		pgtest.Must(t, os.WriteFile(filepath.Join(dir, filepath.Base(file)), text, 0o600))
	}
	return dir
}

func runForTypeScript(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*rig.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, append(os.Environ(), env...), time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func TestTypeScriptPackage(t *testing.T) {
	t.Parallel()
	dir := besideTypeScript(t, "typescript/test/*.mjs")
	tests, _ := filepath.Glob(filepath.Join(dir, "*.test.mjs"))
	if len(tests) == 0 {
		t.Fatal("the package has no tests")
	}
	db, sidecar := serveForTypeScript(t)
	t.Log(runForTypeScript(t, dir, []string{
		"TEST_URL=" + sidecar.URL(), "TEST_TOKEN=" + typeScriptToken, fmt.Sprint("TEST_LEASE_MS=", typeScriptLease.Milliseconds()),
		"TEST_PSQL=" + db.Server.Program("psql"), "TEST_DSN=" + db.DSNAt(sidecar.ProxyAddr),
	}, "node", append([]string{"--test"}, tests...)...))
}

func TestTypeScriptDeclarations(t *testing.T) {
	t.Parallel()
	runForTypeScript(t, besideTypeScript(t, "typescript/test/user.ts"), nil,
		"tsc", "--strict", "--noEmit", "--skipDefaultLibCheck", "--target", "es2022", "--module", "node16", "user.ts")
}

func TestTypeScriptExample(t *testing.T) {
	t.Parallel()
	dir := besideTypeScript(t, "../examples/typescript/*.[jt]s*")
	types, err := exec.CommandContext(t.Context(), "typescript/lint/node-types").Output()
	if err != nil {
		rig.Missing(t, "Node's declarations, which sdk/typescript/lint/node-types unpacks")
	}
	runForTypeScript(t, dir, nil, "tsc", "--typeRoots", strings.TrimSpace(string(types)))
	db, sidecar := serveForTypeScript(t)
	port, err := pgtest.FreePort()
	pgtest.Must(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	example := func(token string) rig.Command {
		return rig.Command{
			Binary: rig.Require(t, "node"), Args: []string{"dist/server.js"}, Dir: dir,
			Env: []string{"GAPLESS_URL=" + sidecar.URL(), "GAPLESS_TOKEN=" + token, "STOCKMIRROR_LISTEN=" + address},
		}
	}
	if result := rig.RunCommand(t, example("wrong")); result.Status != 1 || !strings.Contains(result.Stderr, "unauthorized") {
		t.Errorf("with a wrong token: %+v", result)
	}

	server := rig.Spawn(t, example(typeScriptToken))
	stock := func() string {
		answer, err := http.Get("http://" + address + "/stock")
		if err != nil {
			return err.Error()
		}
		defer answer.Body.Close()
		body, _ := io.ReadAll(answer.Body)
		return fmt.Sprintf("%d %s", answer.StatusCode, body)
	}
	rig.Eventually(t, "the example serves", func() bool { return stock() == "200 {}\n" })
	pgtest.Exec(t, pgtest.Connect(t, db.DSNAt(sidecar.ProxyAddr)+"&options=-cgapless.wait%3Dall"),
		`INSERT INTO stock VALUES ('tea', 9007199254740993), ('"jam"', 1)`)
	if got, want := stock(), `200 {"\"jam\"":1,"tea":9007199254740993}`+"\n"; got != want {
		t.Errorf("after a waited commit it answers %q, want %q", got, want)
	}
	sidecar.Kill()
	rig.Eventually(t, "the example refuses reads", func() bool { return strings.HasPrefix(stock(), "503 ") })
	pgtest.Must(t, server.Stop())
}
