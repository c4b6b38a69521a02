package rig

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// Patience bounds every wait. It is long because test machines are busy; a test
// that passes never spends it.
const Patience = time.Minute

const pollInterval = 10 * time.Millisecond

// Serve starts `gapless serve` with args, for as long as the test lasts.
func Serve(tb testing.TB, args ...string) *Sidecar {
	tb.Helper()
	return ServeCommand(tb, Command{Args: args})
}

// ServeCommand is Serve with a say in the environment.
func ServeCommand(tb testing.TB, c Command) *Sidecar {
	tb.Helper()
	sidecar, err := c.Serve()
	pgtest.Must(tb, err)
	tb.Cleanup(func() {
		sidecar.Kill()
		review(tb, c, sidecar.Log())
	})
	return sidecar
}

// Spawn starts a command that is killed when the test ends.
func Spawn(tb testing.TB, c Command) *Process {
	tb.Helper()
	process, err := c.Start()
	pgtest.Must(tb, err)
	tb.Cleanup(func() {
		process.Kill()
		review(tb, c, process.Stderr())
	})
	return process
}

// review fails the test if the process raced or crashed, and shows its log if the
// test has failed.
func review(tb testing.TB, c Command, log string) {
	tb.Helper()
	if err := Fault(log); err != nil {
		tb.Error(err)
	}
	if tb.Failed() && log != "" {
		tb.Logf("stderr of %s %q:\n%s", c.Binary, c.Args, tail(log))
	}
}

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Run runs gapless with args to its end.
func Run(tb testing.TB, args ...string) Result {
	tb.Helper()
	return RunCommand(tb, Command{Args: args})
}

// Administer runs a command such as track or setup on a database, and fails the test unless it exits with 0.
func Administer(tb testing.TB, dsn string, args ...string) {
	tb.Helper()
	if result := Run(tb, append(args, "--upstream", dsn)...); result.Status != 0 {
		tb.Fatalf("gapless %q: %s", args, result.Stderr)
	}
}

// RunCommand is Run for any program or environment.
func RunCommand(tb testing.TB, c Command) Result {
	tb.Helper()
	process := Spawn(tb, c)
	status := process.Status()
	return Result{Stdout: process.Stdout(), Stderr: process.Stderr(), Status: status}
}

// NewLink opens a link to target that lasts as long as the test.
func NewLink(tb testing.TB, target string) *Link {
	tb.Helper()
	link, err := OpenLink(target)
	pgtest.Must(tb, err)
	tb.Cleanup(link.Close)
	return link
}

// NewDelay is OpenDelay for as long as the test lasts.
func NewDelay(tb testing.TB, target string, roundTrip time.Duration) *Delay {
	tb.Helper()
	delay, err := OpenDelay(target, roundTrip)
	if errors.Is(err, errors.ErrUnsupported) {
		Missing(tb, "Linux")
	}
	pgtest.Must(tb, err)
	tb.Cleanup(delay.Close)
	return delay
}

// Eventually returns once holds does, and fails the test if that takes longer
// than Patience.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Require returns the path of program, or calls Missing.
func Require(tb testing.TB, program string) string {
	tb.Helper()
	path, err := Find(program)
	if err != nil {
		Missing(tb, program)
	}
	return path
}

// NewRedis is StartRedis for as long as the test lasts.
func NewRedis(tb testing.TB, args ...string) *Server {
	tb.Helper()
	Require(tb, "redis-server")
	server, err := StartRedis(args...)
	pgtest.Must(tb, err)
	tb.Cleanup(server.Kill)
	return server
}

// NewNATS is StartNATS for as long as the test lasts.
func NewNATS(tb testing.TB, nodes int, args ...string) []*Server {
	tb.Helper()
	Require(tb, "nats-server")
	servers, err := StartNATS(nodes, args...)
	for _, server := range servers {
		tb.Cleanup(server.Kill)
	}
	pgtest.Must(tb, err)
	return servers
}

// Missing skips the test for lack of something, but fails it when CI is set.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("%s is missing, and CI may not skip this test", what)
	}
	tb.Skipf("%s is missing", what)
}
