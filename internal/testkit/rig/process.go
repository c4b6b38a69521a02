package rig

import (
	"errors"
	"fmt"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/scratch"
)

// Command is a program to run. It inherits the environment but for the GAPLESS_*
// and PG* variables.
type Command struct {
	// Binary is the program; empty for gapless.
	Binary string
	Args   []string
	// Env lists more variables, as NAME=value.
	Env []string
	// Dir is the working directory; empty for a scratch folder.
	Dir string
}

// SystemPython is the interpreter that sees Debian's packages.
const SystemPython = "/usr/bin/python3"

// Find returns the path of a program, which may also be where Debian or go install puts it.
func Find(program string) (string, error) {
	for _, dir := range []string{"", "/usr/sbin", filepath.Join(build.Default.GOPATH, "bin")} {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is missing; .ci/run install shows how to get it", program)
}

// Process is a running or ended Command. It never outlives the caller.
type Process struct {
	*scratch.Process

	stdout, stderr string // file names
}

// Start starts the command.
func (c Command) Start() (*Process, error) {
	dir, err := workspace()
	if err != nil {
		return nil, err
	}
	if c.Binary == "" {
		if c.Binary, err = Gapless(); err != nil {
			return nil, err
		}
	}
	if c.Dir == "" {
		c.Dir = dir.Path()
	}
	stdout, err := os.CreateTemp(dir.Path(), "stdout")
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	stderr, err := os.CreateTemp(dir.Path(), "stderr")
	if err != nil {
		return nil, err
	}
	defer stderr.Close()

	cmd := exec.Command(c.Binary, c.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, stdout, stderr
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PG") || strings.HasPrefix(v, "GAPLESS_") && !strings.HasPrefix(v, "GAPLESS_TEST_")
	})
	cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0"}, c.Env)
	process, err := dir.Start(cmd)
	if err != nil {
		return nil, err
	}
	return &Process{Process: process, stdout: stdout.Name(), stderr: stderr.Name()}, nil
}

// Stdout returns what the process has written there so far.
func (p *Process) Stdout() string { return readText(p.stdout) }

// Stderr returns what the process has written there so far.
func (p *Process) Stderr() string { return readText(p.stderr) }

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// Kill is kill -9. It returns once the process has ended.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.Done()
}

// Stop sends SIGTERM, and returns an error unless the process then exits with 0.
func (p *Process) Stop() error {
	p.Signal(syscall.SIGTERM)
	if status := p.Status(); status != 0 {
		return fmt.Errorf("exit status %d after SIGTERM\n%s", status, tail(p.Stderr()))
	}
	return nil
}

// Status waits for the process to end and returns its exit status, or -1 if a
// signal ended it. One that outlasts Patience is made to dump its stacks first.
func (p *Process) Status() int {
	select {
	case <-p.Done():
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT)
		kill := time.AfterFunc(5*time.Second, p.Kill)
		defer kill.Stop()
		<-p.Done()
		return -1
	}
	if exit, ok := errors.AsType[*exec.ExitError](p.Wait()); ok {
		return exit.ExitCode()
	}
	return 0
}

// Fault returns the first data race or crash that a Go program reports in log.
func Fault(log string) error {
	const shown = 8 << 10
	for _, sign := range []string{"\nWARNING: DATA RACE\n", "\npanic: ", "\nfatal error: "} {
		if _, report, found := strings.Cut("\n"+log, sign); found {
			return fmt.Errorf("the process reported:%s%s", sign, report[:min(shown, len(report))])
		}
	}
	return nil
}

func tail(log string) string {
	const shown = 16 << 10
	return log[max(0, len(log)-shown):]
}
