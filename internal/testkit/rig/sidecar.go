package rig

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// Sidecar is `gapless serve` as a process. It keeps its addresses for life, and
// its methods are safe for concurrent use.
type Sidecar struct {
	// ProxyAddr is host:port or a socket's path; empty under --listen off.
	ProxyAddr string
	HTTPAddr  string

	command Command

	mu   sync.Mutex
	runs []*Process // the last is the current one
}

// Serve runs `gapless serve` with the command's arguments, on free loopback ports
// unless they name others, and returns once it listens.
func (c Command) Serve() (*Sidecar, error) {
	args := []string{"serve"}
	for _, flag := range []string{"--listen", "--http"} {
		// Port 0 would do until a restart, when another test could be given the same one.
		port, err := pgtest.FreePort()
		if err != nil {
			return nil, err
		}
		args = append(args, fmt.Sprintf("%s=127.0.0.1:%d", flag, port))
	}
	c.Args = append(args, c.Args...)
	process, line, err := c.startListening()
	if err != nil {
		return nil, err
	}
	s := &Sidecar{HTTPAddr: attribute(line, "http"), command: c, runs: []*Process{process}}
	s.command.Args = append(s.command.Args, "--http="+s.HTTPAddr)
	if addr := attribute(line, "proxy"); strings.ContainsAny(addr, ":/") {
		s.ProxyAddr = addr
		s.command.Args = append(s.command.Args, "--listen="+addr)
	}
	return s, nil
}

var listeningLine = regexp.MustCompile(`(?m)^.*msg(=|":)"?listening[" ].*\n`)

func (c Command) startListening() (process *Process, line string, err error) {
	if process, err = c.Start(); err != nil {
		return nil, "", err
	}
	for deadline := time.Now().Add(Patience); !process.Ended() && time.Now().Before(deadline); time.Sleep(pollInterval) {
		if line = listeningLine.FindString(process.Stderr()); line != "" {
			return process, line, nil
		}
	}
	process.Kill()
	return nil, "", fmt.Errorf("gapless serve did not start listening:\n%s", tail(process.Stderr()))
}

// attribute finds a value in a log line of either format.
func attribute(line, key string) string {
	match := regexp.MustCompile(`[ "]` + key + `(?:=|":)"?([^"\s]*)`).FindStringSubmatch(line)
	if match == nil {
		return ""
	}
	return match[1]
}

// URL returns the base URL of the HTTP API, without TLS.
func (s *Sidecar) URL() string { return "http://" + s.HTTPAddr }

// Process returns the current process.
func (s *Sidecar) Process() *Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[len(s.runs)-1]
}

// Signal signals the current process.
func (s *Sidecar) Signal(sig syscall.Signal) { s.Process().Signal(sig) }

// Kill is kill -9. It returns once the process has ended.
func (s *Sidecar) Kill() { s.Process().Kill() }

// Stop drains the sidecar, and returns an error unless it then exits with 0.
func (s *Sidecar) Stop() error { return s.Process().Stop() }

// Restart kills the process if it still runs, and starts another on the same
// addresses, with more arguments if any are given.
func (s *Sidecar) Restart(more ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs[len(s.runs)-1].Kill()
	command := s.command
	command.Args = slices.Concat(command.Args, more)
	process, _, err := command.startListening()
	if err == nil {
		s.runs = append(s.runs, process)
	}
	return err
}

// Log returns what all of the sidecar's processes have logged.
func (s *Sidecar) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var log strings.Builder
	for _, process := range s.runs {
		log.WriteString(process.Stderr())
	}
	return log.String()
}
