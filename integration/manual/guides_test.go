//go:build integration

package manual_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// guidePatience covers compiling the project, which a clone in a new folder has to do.
const guidePatience = 10 * rig.Patience

// The guides take turns, so that only the first compiles the sidecar.
func TestGuides(t *testing.T) {
	clone := freshClone(t)
	pages, err := filepath.Glob(root + "/docs/guides/*.md")
	pgtest.Must(t, err)
	for _, page := range pages {
		if filepath.Base(page) == "postgres.md" { // it installs a server, which newDatabaseServer stands in for
			continue
		}
		t.Run(strings.TrimSuffix(filepath.Base(page), ".md"), func(t *testing.T) {
			guide, server := read(t, "docs/guides/"+filepath.Base(page)), newDatabaseServer(t)
			ports := freePorts(t, server)
			follow(t, stepsOf(t, ports.Replace(guide)), rig.Command{Dir: clone, Env: environment(t, guide, server, ports)})
			if filepath.Base(page) == "feed-redis.md" {
				wantTheUpdateInTheStream(t, filepath.Join(clone, "sinks"))
			}
		})
	}
}

// The guide has no NATS client to show this with.
func wantTheUpdateInTheStream(t *testing.T, storeDir string) {
	conn, err := nats.Connect(rig.NewNATS(t, 1, "--store_dir", storeDir)[0].Addr)
	pgtest.Must(t, err)
	defer conn.Close()
	streams, err := conn.JetStream()
	pgtest.Must(t, err)
	info, err := streams.StreamInfo("SHOP", &nats.StreamInfoRequest{SubjectsFilter: "shop.users"})
	pgtest.Must(t, err)
	message, err := streams.GetLastMsg("SHOP", "shop.users")
	pgtest.Must(t, err)
	if count := info.State.Subjects["shop.users"]; count != 1 || !strings.Contains(string(message.Data), `"bea"`) {
		t.Errorf("shop.users has %d messages, and the last is %s", count, message.Data)
	}
}

func freshClone(t *testing.T) string {
	clone := t.TempDir()
	for _, file := range projectFiles(t) {
		pgtest.Must(t, os.MkdirAll(filepath.Join(clone, filepath.Dir(file)), 0o755))
		pgtest.Must(t, os.WriteFile(filepath.Join(clone, file), []byte(read(t, file)), 0o644))
	}
	return clone
}

// newDatabaseServer asks for passwords, and has the role that the reader is told to make.
func newDatabaseServer(t *testing.T) *pgtest.Server {
	server := pgtest.NewServer(t, pgtest.Options{Password: "unknown to the reader"})
	createRole := regexp.MustCompile(`CREATE ROLE [^"]*`).FindString(read(t, "docs/guides/postgres.md"))
	pgtest.Exec(t, pgtest.Connect(t, server.DSN()), createRole)
	return server
}

// freePorts makes the only change to a guide's text.
func freePorts(t *testing.T, server *pgtest.Server) *strings.Replacer {
	pairs := []string{"5432", strconv.Itoa(server.Port())}
	for _, written := range []string{"6432", "8432", "6390", "4222"} {
		port, err := pgtest.FreePort()
		pgtest.Must(t, err)
		pairs = append(pairs, written, strconv.Itoa(port))
	}
	return strings.NewReplacer(pairs...)
}

// environment moves the default ports, keeps what is installed out of the home folder, and needs no network.
func environment(t *testing.T, guide string, server *pgtest.Server, ports *strings.Replacer) []string {
	// Links, since a whole folder on the PATH could bring another python3 or go with it.
	bin := t.TempDir()
	for _, program := range []string{"psql", "createdb", "dropdb"} {
		pgtest.Must(t, os.Symlink(server.Program(program), filepath.Join(bin, program)))
	}
	for _, program := range []string{"curl", "redis-server", "redis-cli", "nats-server", "npm", "tsc", rig.SystemPython} {
		if name := filepath.Base(program); strings.Contains(guide, "\n"+name+" ") {
			pgtest.Must(t, os.Symlink(rig.Require(t, program), filepath.Join(bin, name)))
		}
	}
	modules, err := exec.Command("go", "env", "GOMODCACHE").Output()
	pgtest.Must(t, err)
	return []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"), "PSQLRC=" + os.DevNull,
		"GOPATH=" + t.TempDir(), "GOBIN=", "GOMODCACHE=" + strings.TrimSpace(string(modules)),
		ports.Replace("GAPLESS_LISTEN=127.0.0.1:6432"), ports.Replace("GAPLESS_HTTP=127.0.0.1:8432"), ports.Replace("GAPLESS_URL=http://127.0.0.1:8432"),
		// pip takes the build's tools and httpx from Debian's packages. It reads this 0 as "no isolation".
		"PIP_NO_INDEX=1", "PIP_NO_BUILD_ISOLATION=0", "PYTHONPATH=/usr/lib/python3/dist-packages",
		"npm_config_offline=true", "npm_config_update_notifier=false",
	}
}

// follow types the steps into one shell, which stops at the first command that fails.
func follow(t *testing.T, steps []step, shell rig.Command) {
	const endOfStep = "== end of step"
	var script strings.Builder
	for _, s := range steps {
		fmt.Fprintf(&script, "%secho '%s'\n", s.commands, endOfStep)
	}
	// The last wait ends only if the guide has stopped all that it started.
	shell.Binary, shell.Args = rig.Require(t, "bash"), []string{"-euo", "pipefail", "-c", script.String() + "wait"}
	process := rig.Spawn(t, shell)
	defer syscall.Kill(-process.PID(), syscall.SIGKILL) // its group, for what a failed guide leaves running
	select {
	case <-process.Done():
	case <-time.After(guidePatience):
		t.Fatalf("the guide did not end; it printed:\n%s", process.Stdout())
	}

	printed := strings.Split(process.Stdout(), endOfStep+"\n")
	for i, s := range steps {
		if i == len(printed)-1 {
			t.Fatalf("this failed with %v:\n%s\nIt printed:\n%s", process.Wait(), s.commands, printed[i])
		} else if !s.shows(printed[i]) {
			t.Errorf("this:\n%s\nprinted:\n%s\nThe guide shows:\n%s", s.commands, printed[i], s.output)
		}
	}
	if strings.Contains(process.Stderr(), "WARNING:") {
		t.Error("a command gave a warning that the guide does not show")
	}
}
