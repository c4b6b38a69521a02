//go:build integration

package integration

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// inCheckout runs a tool, for as long as it takes, in the top folder of the
// checkout, and returns its standard output.
func inCheckout(env []string, args ...string) (string, error) {
	root, err := rig.ModuleRoot()
	if err != nil {
		return "", err
	}
	var stderr strings.Builder
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = root, append(os.Environ(), env...), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w\n%s%s", args, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), err
}

func mustInCheckout(t *testing.T, env []string, args ...string) string {
	t.Helper()
	stdout, err := inCheckout(env, args...)
	pgtest.Must(t, err)
	return stdout
}

var standInImages = sync.OnceValues(func() (string, error) { return inCheckout(nil, ".ci/images") })

// dockerImages are what the containers are made from.
type dockerImages struct{ postgres, postgres18, golang, redis, python, node string }

// containerImages returns the images that the environment names, or else stand-ins.
func containerImages(t *testing.T) dockerImages {
	t.Helper()
	if _, err := inCheckout(nil, "docker", "info"); err != nil {
		rig.Missing(t, "a running Docker")
	}
	images := dockerImages{
		os.Getenv("POSTGRES_IMAGE"), cmp.Or(os.Getenv("POSTGRES_18_IMAGE"), "postgres:18"),
		os.Getenv("GO_IMAGE"), os.Getenv("REDIS_IMAGE"), os.Getenv("PYTHON_IMAGE"), os.Getenv("NODE_IMAGE"),
	}
	if images.postgres != "" && images.golang != "" {
		return images
	}
	if os.Geteuid() != 0 {
		rig.Missing(t, "either POSTGRES_IMAGE and GO_IMAGE, or root to make stand-ins,")
	}
	rig.Require(t, "debootstrap")
	variables, err := standInImages()
	pgtest.Must(t, err)
	_, err = fmt.Sscanf(variables, "POSTGRES_IMAGE=%s\nPOSTGRES_18_IMAGE=%s\nGO_IMAGE=%s\nREDIS_IMAGE=%s\nPYTHON_IMAGE=%s\nNODE_IMAGE=%s",
		&images.postgres, &images.postgres18, &images.golang, &images.redis, &images.python, &images.node)
	pgtest.Must(t, err)
	return images
}

func throwawayDockerName() string { return "gapless-test-" + strings.ToLower(rand.Text()[:8]) }

// composeStack is a compose project on free ports.
type composeStack struct {
	project string
	file    string
	command []string
	env     []string
	// addrs holds the published addresses, by the variable's name less "_PORT".
	addrs map[string]string
}

const (
	composeFile   = "docker-compose.yml"
	composeSecret = "test-secret"
)

var composeServices = []string{"postgres", "sidecar-a", "sidecar-b", "follower", "board-a", "board-b", "board-c"}

// composeUp builds and starts every service.
func composeUp(t *testing.T) *composeStack {
	t.Helper()
	images := containerImages(t)
	s := newComposeStack(t, images.postgres, images.golang)
	s.env = append(s.env, "REDIS_IMAGE="+images.redis, "PYTHON_IMAGE="+images.python, "NODE_IMAGE="+images.node)
	s.compose(t, "up", "--build", "--detach")
	s.awaitHealthy(t, composeServices...)
	rig.Eventually(t, "Redis to be fresh", func() bool { return s.inRedis(t, "get", "gapless:fresh:redis") == "1" })
	for _, mirror := range composeMirrors {
		rig.Eventually(t, mirror+" to serve", func() bool {
			_, err := s.call(t.Context(), mirror, "/stock", "")
			return err == nil
		})
	}
	return s
}

func newComposeStack(t *testing.T, postgres, golang string) *composeStack {
	t.Helper()
	s := &composeStack{project: throwawayDockerName(), file: composeFile, command: []string{"docker", "compose"}, addrs: map[string]string{}}
	if _, err := inCheckout(nil, "docker", "compose", "version"); err != nil {
		s.command = []string{rig.Require(t, "docker-compose")}
	}
	s.command = append(s.command, "--project-name", s.project)
	s.env = []string{
		"POSTGRES_IMAGE=" + postgres, "GO_IMAGE=" + golang, "COMPOSE_HTTP_TIMEOUT=300",
		"POSTGRES_PASSWORD=" + composeSecret, "GAPLESS_TOKEN=" + composeSecret,
	}
	for _, name := range slices.Concat([]string{"POSTGRES", "PROXY_A", "PROXY_B", "PROXY_C"}, composeSidecars, composeCaches) {
		port, err := pgtest.FreePort()
		pgtest.Must(t, err)
		s.addrs[name] = fmt.Sprint("127.0.0.1:", port)
		s.env = append(s.env, fmt.Sprint(name, "_PORT=", port))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.compose(t, "logs", "--no-color", "--timestamps", "--tail=60"))
		}
		s.compose(t, "down", "--volumes", "--rmi=local", "--timeout=1")
	})
	return s
}

func (s *composeStack) compose(t *testing.T, args ...string) string {
	t.Helper()
	return mustInCheckout(t, s.env, slices.Concat(s.command, []string{"--file", s.file}, args)...)
}

// docker runs a docker command whose last argument is the service's container.
func (s *composeStack) docker(t *testing.T, service string, args ...string) string {
	t.Helper()
	container := mustInCheckout(t, nil, "docker", "ps", "--all", "--quiet",
		"--filter", "label=com.docker.compose.project="+s.project, "--filter", "label=com.docker.compose.service="+service)
	return mustInCheckout(t, nil, slices.Concat([]string{"docker"}, args, []string{container})...)
}

func (s *composeStack) inRedis(t *testing.T, command ...string) string {
	t.Helper()
	return mustInCheckout(t, nil, slices.Concat([]string{"docker", "exec", s.inspect(t, "redis", "{{.Id}}"), "redis-cli"}, command)...)
}

func (s *composeStack) inspect(t *testing.T, service, template string) string {
	t.Helper()
	return s.docker(t, service, "inspect", "--format", template)
}

func (s *composeStack) connect(t *testing.T) *pgx.Conn {
	t.Helper()
	return pgtest.Connect(t, "postgres://stock:"+composeSecret+"@"+s.addrs["POSTGRES"]+"/stock?sslmode=disable")
}

func (s *composeStack) awaitHealthy(t *testing.T, services ...string) {
	t.Helper()
	for _, service := range services {
		rig.Eventually(t, service+" to be healthy", func() bool { return s.inspect(t, service, "{{.State.Health.Status}}") == "healthy" })
	}
}
