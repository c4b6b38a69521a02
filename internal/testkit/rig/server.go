package rig

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// Server is a Redis or a NATS server as a process. It keeps its address and its folder for
// life, and its methods are safe for concurrent use.
type Server struct {
	Addr string
	// Dir holds its data.
	Dir     string
	command Command

	mu      sync.Mutex
	process *Process
}

func newServer(program string) (s *Server, port string, err error) {
	s = &Server{}
	if s.command.Binary, err = Find(program); err != nil {
		return nil, "", err
	}
	if port, err = freePort(); err != nil {
		return nil, "", err
	}
	dir, err := workspace()
	if err != nil {
		return nil, "", err
	}
	s.Addr = "127.0.0.1:" + port
	s.Dir, err = os.MkdirTemp(dir.Path(), program)
	return s, port, err
}

func freePort() (string, error) {
	port, err := pgtest.FreePort()
	return strconv.Itoa(port), err
}

// StartRedis starts one that saves only when told to. With --tls-port in args, its value is left out.
func StartRedis(args ...string) (*Server, error) {
	s, port, err := newServer("redis-server")
	if err != nil {
		return nil, err
	}
	s.command.Args = []string{"--bind", "127.0.0.1", "--port", port, "--dir", s.Dir, "--save", ""}
	for _, arg := range args {
		if s.command.Args = append(s.command.Args, arg); arg == "--tls-port" {
			s.command.Args = append(s.command.Args, port, "--port", "0")
		}
	}
	return s, s.Restart()
}

// StartNATS starts servers with JetStream, as a cluster if there are several.
func StartNATS(nodes int, args ...string) (servers []*Server, _ error) {
	var routes []string
	for i := range nodes {
		s, port, err := newServer("nats-server")
		if err != nil {
			return nil, err
		}
		s.command.Args = append([]string{"--addr", "127.0.0.1", "--port", port, "--jetstream", "--store_dir", s.Dir, "--name", fmt.Sprint("n", i)}, args...)
		if port, err = freePort(); err != nil {
			return nil, err
		} else if nodes > 1 {
			s.command.Args = append(s.command.Args, "--cluster_name", "test", "--cluster", "nats://127.0.0.1:"+port)
			routes = append(routes, "nats://127.0.0.1:"+port)
		}
		servers = append(servers, s)
	}
	for _, s := range servers {
		if nodes > 1 {
			s.command.Args = append(s.command.Args, "--routes", strings.Join(routes, ","))
		}
		if err := s.Restart(); err != nil {
			return servers, err
		}
	}
	return servers, nil
}

// Restart kills the process if it still runs, starts another, and returns once that listens.
func (s *Server) Restart() (err error) {
	s.Kill()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process, err = s.command.Start(); err != nil {
		return err
	}
	for deadline := time.Now().Add(Patience); !s.process.Ended() && time.Now().Before(deadline); time.Sleep(pollInterval) {
		if conn, err := net.Dial("tcp", s.Addr); err == nil {
			return conn.Close()
		}
	}
	return fmt.Errorf("%s did not start listening:\n%s", s.command.Binary, tail(s.process.Stdout()+s.process.Stderr()))
}

// Kill is kill -9. It returns once the process has ended.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.Kill()
	}
}

// Signal signals the current process.
func (s *Server) Signal(sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Signal(sig)
}

// Log returns what the current process has logged.
func (s *Server) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process.Stdout() + s.process.Stderr()
}
