//go:build integration

package integration

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestInstallFromGitURL(t *testing.T) {
	t.Parallel()
	const module = "github.com/gapless-feed/gapless"
	rig.Require(t, "git")
	outside := t.TempDir()
	repository := filepath.Join(outside, "gapless.git")
	mustInCheckout(t, nil, "git", "clone", "--quiet", "--bare", ".", repository)
	// A module cache of its own keeps this commit out of the user's, which serves the dependencies.
	downloads := filepath.Join(mustInCheckout(t, nil, "go", "env", "GOMODCACHE"), "cache", "download")
	mustInCheckout(t, []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GOBIN=" + outside, "CGO_ENABLED=0",
		"GOMODCACHE=" + filepath.Join(outside, "modules"), "GOSUMDB=off",
		"GOPROXY=file://" + downloads + "," + mustInCheckout(t, nil, "go", "env", "GOPROXY"),
	}, "go", "install", "-C", outside, "-modcacherw", "-trimpath", module+"/cmd/gapless@HEAD")

	binary := filepath.Join(outside, "gapless")
	version := rig.RunCommand(t, rig.Command{Binary: binary, Args: []string{"version"}}).Stdout
	if strings.Contains(version, "devel") || !strings.HasPrefix(version, "gapless v") {
		t.Errorf("version = %q, want the module's", version)
	}
	checkMainJob(t, []string{binary, "serve", "--feed=events"}, func(env []string, args ...string) rig.Command {
		if args[0] == "gapless" {
			args[0] = binary
		}
		return rig.Command{Binary: args[0], Args: args[1:], Env: env}
	})
}

// The package goes into a container, so that this machine's own stay as they are.
func TestInstallFromPackage(t *testing.T) {
	t.Parallel()
	image := containerImages(t).postgres
	dist := buildRelease(t)
	container := throwawayDockerName()
	mustInCheckout(t, nil, "docker", "run", "--detach", "--name", container, "--network=host", "--user=root",
		"--volume", dist+":/dist:ro", "--entrypoint=sleep", image, "1h")
	t.Cleanup(func() { mustInCheckout(t, nil, "docker", "rm", "--force", "--volumes", container) })
	shell := func(script string) string {
		t.Helper()
		return mustInCheckout(t, nil, "docker", "exec", container, "sh", "-ec", script)
	}

	shell("dpkg --install /dist/gapless_*.deb")
	if got := shell("stat -c '%a %U:%G' /etc/gapless/config.yaml"); got != "640 root:gapless" {
		t.Errorf("config.yaml, which may hold secrets, is %s", got)
	}
	if got := shell("gapless version"); strings.Contains(got, "devel") {
		t.Errorf("version = %q, want the release's", got)
	}
	shell("echo '# mine' >>/etc/gapless/config.yaml; dpkg --install /dist/gapless_*.deb; grep -x '# mine' /etc/gapless/config.yaml")

	unit := shell("cat /usr/lib/systemd/system/gapless.service")
	checkUnit(t, unit)
	checkMainJob(t, strings.Fields(unitSetting(t, unit, "ExecStart")), func(env []string, args ...string) rig.Command {
		exec := []string{"exec", "--user", unitSetting(t, unit, "User"), container, "env"}
		return rig.Command{Binary: "docker", Args: slices.Concat(exec, env, args)}
	})

	if left := shell("dpkg --purge gapless >&2; find /etc /usr -name '*gapless*'"); left != "" {
		t.Errorf("a purge left:\n%s", left)
	}
}

// buildRelease runs the release config for this machine's platform alone, which
// takes a quarter of the time, and returns the folder of its products.
func buildRelease(t *testing.T) string {
	t.Helper()
	root, err := rig.ModuleRoot()
	pgtest.Must(t, err)
	whole, err := os.ReadFile(filepath.Join(root, ".goreleaser.yaml"))
	pgtest.Must(t, err)
	dir := t.TempDir()
	config, dist := filepath.Join(dir, "goreleaser.yaml"), filepath.Join(dir, "dist")
	narrowed := regexp.MustCompile(`targets: \[.*\]`).ReplaceAllString(string(whole), "targets: [linux_"+runtime.GOARCH+"]")
	pgtest.Must(t, os.WriteFile(config, []byte(narrowed+"dist: "+dist+"\n"), 0o600))
	mustInCheckout(t, nil, ".ci/goreleaser", "release", "--snapshot", "--config", config)

	archives, _ := filepath.Glob(filepath.Join(dist, "*.tar.gz"))
	if len(archives) != 1 {
		t.Fatalf("archives = %v, want one", archives)
	}
	mustInCheckout(t, nil, "tar", "-xf", archives[0], "-C", dir, "gapless")
	binary, err := elf.Open(filepath.Join(dir, "gapless"))
	pgtest.Must(t, err)
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary is not static")
	}
	return dist
}

func unitSetting(t *testing.T, unit, name string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(unit)
	if match == nil {
		t.Fatalf("the unit has no %s", name)
	}
	return match[1]
}

func checkUnit(t *testing.T, unit string) {
	t.Helper()
	analyze := rig.Require(t, "systemd-analyze")
	// verify wants the program to exist on this machine.
	file := filepath.Join(t.TempDir(), "gapless.service")
	pgtest.Must(t, os.WriteFile(file, []byte(strings.ReplaceAll(unit, "/usr/bin/gapless", "/bin/true")+"\n"), 0o644))
	verified := rig.RunCommand(t, rig.Command{Binary: analyze, Args: []string{"verify", file}})
	if verified.Status != 0 || strings.Contains(verified.Stderr, "gapless.service") {
		t.Errorf("systemd-analyze verify: %s", verified.Stderr)
	}
	// An exposure of at most 2.0 out of 10.
	mustInCheckout(t, nil, analyze, "security", "--offline=true", "--threshold=20", file)
}

// checkMainJob serves with an installed binary, and sees `gapless tail` print a
// row that commits after a higher id.
func checkMainJob(t *testing.T, serve []string, installed func(env []string, args ...string) rig.Command) {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, "CREATE TABLE events (id bigserial PRIMARY KEY)")
	var addrs [2]string
	for i := range addrs {
		port, err := pgtest.FreePort()
		pgtest.Must(t, err)
		addrs[i] = fmt.Sprint("127.0.0.1:", port)
	}
	proxy, url := addrs[0], "--url=http://"+addrs[1]
	rig.Spawn(t, installed([]string{"GAPLESS_UPSTREAM=" + db.DSN(), "GAPLESS_LISTEN=" + proxy, "GAPLESS_HTTP=" + addrs[1]}, serve...))
	rig.Eventually(t, "the feed to be live", func() bool {
		return strings.Contains(rig.RunCommand(t, installed(nil, "gapless", "status", "--json", url)).Stdout, `"live"`)
	})
	tail := rig.Spawn(t, installed(nil, "gapless", "tail", "events", "--from=oldest", url))
	awaitPrinted := func(want ...int64) {
		t.Helper()
		rig.Eventually(t, fmt.Sprint("tail to print ", want), func() bool {
			var printed []int64
			var event api.Event
			for lines := json.NewDecoder(strings.NewReader(tail.Stdout())); lines.Decode(&event) == nil; {
				printed = append(printed, event.ID)
			}
			return slices.Equal(printed, want)
		})
	}

	const insert = "INSERT INTO events DEFAULT VALUES RETURNING id"
	slow, quick := pgtest.Connect(t, db.DSNAt(proxy)), pgtest.Connect(t, db.DSNAt(proxy))
	pgtest.Exec(t, slow, "BEGIN; "+insert)
	pgtest.Exec(t, quick, "BEGIN; "+insert+"; ROLLBACK")
	pgtest.Exec(t, quick, insert)
	awaitPrinted(3)
	pgtest.Exec(t, slow, "COMMIT")
	awaitPrinted(3, 1)
}
