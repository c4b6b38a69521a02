package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/scratch"
)

// lab is what the measures share: the options, the server and its fixtures.
type lab struct {
	options

	server *pgtest.Server
	// link leads to the server from a distance, during a measure that is atDistance.
	link        *rig.Delay
	dir         *scratch.Dir
	certificate *pgtest.Certificate
	// clientEnv holds pgbench and psql to one cipher.
	clientEnv []string
	// measure names the one that is running.
	measure string
	// fixtures are the read-only databases made so far, by name.
	fixtures map[string]*database
	serial   int
}

func openLab(ctx context.Context, opts options) (*lab, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("the benchmark reads /proc, so it needs Linux, not %s", runtime.GOOS)
	}
	l := &lab{options: opts, fixtures: map[string]*database{}}
	err := errors.Join(l.findBinary(ctx), l.anchorPgBouncer(), shareFileLimit())
	if err != nil {
		return nil, err
	}
	if l.dir, err = scratch.New("gapless-bench-"); err != nil {
		return nil, err
	}
	if err := l.prepareTLS(); err != nil {
		return nil, err
	}
	l.server, err = startServer(opts.fsync, 1100, l.certificate)
	return l, err
}

func startServer(fsync bool, connections int, certificate *pgtest.Certificate) (*pgtest.Server, error) {
	return pgtest.Start(pgtest.Options{Fsync: fsync, TLS: certificate, Settings: map[string]string{
		"max_connections": strconv.Itoa(connections),
		"shared_buffers":  "1GB",
		// Neither a checkpoint nor a vacuum may fall into some trials and not others.
		"max_wal_size":       "8GB",
		"checkpoint_timeout": "1h",
		"autovacuum":         "off",
		// Only the sidecars whose statements are counted turn it on.
		"shared_preload_libraries": "pg_stat_statements",
		"pg_stat_statements.track": "none",
	}})
}

func (l *lab) findBinary(ctx context.Context) (err error) {
	if l.perf != "" {
		if l.perf, err = filepath.Abs(l.perf); err != nil {
			return err
		}
		if err := os.MkdirAll(l.perf, 0o750); err != nil {
			return err
		}
	}
	if l.binary != "" {
		if l.binary, err = exec.LookPath(l.binary); err == nil {
			l.binary, err = filepath.Abs(l.binary)
		}
		return err
	}
	if l.binary, err = rig.Gapless(); err != nil || l.perf == "" {
		return err
	}
	// perf report needs the binary after this run has ended.
	built := l.binary
	l.binary = filepath.Join(l.perf, "gapless")
	_, err = output(ctx, "cp", built, l.binary)
	return err
}

// anchorPgBouncer makes a relative path absolute, since programs run in a scratch folder.
func (l *lab) anchorPgBouncer() (err error) {
	if filepath.Base(l.pgBouncer) != l.pgBouncer {
		l.pgBouncer, err = filepath.Abs(l.pgBouncer)
	}
	return err
}

// shareFileLimit lets the peers open a thousand connections. Go raises its own
// limit, but hands children the old one unless the program has set it.
func shareFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

func (l *lab) close() {
	_ = rig.Close()
	_ = l.server.Close()
	_ = l.dir.Remove()
}

func (l *lab) duration() time.Duration { return time.Duration(l.seconds) * time.Second }

// scaled applies -size, leaving enough to take a tenth of.
func (l *lab) scaled(n int) int { return max(10, int(float64(n)*l.size)) }

// unique returns a name that no earlier call has.
func (l *lab) unique(prefix string) string {
	l.serial++
	return fmt.Sprint(prefix, l.serial)
}

// writeFile puts text into a new scratch file and returns its path.
func (l *lab) writeFile(text string) (string, error) {
	path := l.dir.Path(l.unique("file"))
	return path, os.WriteFile(path, []byte(text), 0o600)
}

func (l *lab) progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", l.measure, fmt.Sprintf(format, args...))
}

// conditions describes the run, the hardware and the programs.
func (l *lab) conditions() string {
	version := func(program, flag string) string {
		var text string
		if path, err := rig.Find(program); err == nil {
			text, _ = output(context.Background(), path, flag)
		}
		if found := regexp.MustCompile(`\d+(\.\d+)+`).FindString(text); found != "" {
			return found
		}
		return "not found"
	}
	memory, _ := procKiB("/proc/meminfo", "MemTotal")
	processor, _ := procField("/proc/cpuinfo", "model name")
	return fmt.Sprintf("Medians of %d interleaved rounds, with the lowest and highest; peers with no target run in half of them.\n"+
		"%d s a timed trial; fsync=%t.\n"+
		"%d cores (%s), %.0f GiB, Linux %s, all on loopback.\nPostgreSQL %s, PgBouncer %s, HAProxy %s, %s.",
		l.rounds, l.seconds, l.fsync, runtime.NumCPU(), processor, memory/(1<<20), version("uname", "-r"),
		version(l.server.Program("postgres"), "-V"), version(l.pgBouncer, "-V"), version("haproxy", "-v"),
		runtime.Version())
}

// output runs a program to its end and returns all that it printed.
func output(ctx context.Context, program string, args ...string) (string, error) {
	return outputOf(ctx, rig.Command{Binary: program, Args: args})
}

func outputOf(ctx context.Context, command rig.Command) (string, error) {
	process, err := command.Start()
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, process.Kill)()
	err = process.Wait()
	text := process.Stdout() + process.Stderr()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(command.Binary), err, strings.TrimSpace(text))
	}
	return text, nil
}

// until polls, for up to rig.Patience, until try returns nil.
func until(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(2 * time.Millisecond) {
		if err := try(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
