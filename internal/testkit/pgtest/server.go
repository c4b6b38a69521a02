// Package pgtest runs a real, throwaway PostgreSQL for tests and tools. It uses an
// installed server if there is one and a download otherwise, works as root, and
// leaves nothing behind even if the caller is killed. It is not a supported API.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/scratch"
)

// Superuser is the role, and the database, that every server starts with.
const Superuser = "postgres"

const host = "127.0.0.1"

// Options describes a server. The zero value is a fast one that trusts every login.
type Options struct {
	// Settings are added to postgresql.conf, and beat the defaults.
	Settings map[string]string
	// HBA lines go ahead of the default ones in pg_hba.conf.
	HBA []string
	// Password, if set, is the superuser's, and logins over TCP then need SCRAM.
	Password string
	// TLS, if set, is offered to clients.
	TLS *Certificate
	// Fsync makes commits wait for the disk. A Crash loses nothing without it.
	Fsync bool
}

// Server is one PostgreSQL cluster. It keeps its port for life.
type Server struct {
	opts    Options
	bin     string
	account *syscall.Credential
	dir     *scratch.Dir
	port    int

	mu         sync.Mutex // serializes starting and stopping
	postmaster *scratch.Process
}

// Start makes a new cluster and returns once it accepts connections.
func Start(opts Options) (*Server, error) {
	return create(opts, (*Server).initdb)
}

// create starts a server on the data directory that fill makes.
func create(opts Options, fill func(*Server) error) (*Server, error) {
	s := &Server{opts: opts}
	var err error
	if s.bin, err = binDir(); err != nil {
		return nil, err
	}
	if s.account, err = account(); err != nil {
		return nil, err
	}
	if s.dir, err = scratch.New("gapless-pg-"); err != nil {
		return nil, err
	}
	for _, step := range []func(*Server) error{(*Server).ownDir, fill, (*Server).configure, (*Server).startOnFreePort} {
		if err := step(s); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// Close stops the server and deletes its files and backups.
func (s *Server) Close() error { return errors.Join(s.Crash(), s.dir.Remove()) }

// Port returns the TCP port, which also names the Unix socket.
func (s *Server) Port() int { return s.port }

// Addr returns host:port.
func (s *Server) Addr() string { return net.JoinHostPort(host, strconv.Itoa(s.port)) }

// SocketDir returns the folder of the Unix socket: libpq's host.
func (s *Server) SocketDir() string { return s.dir.Path() }

// dataDir returns the data directory.
func (s *Server) dataDir() string { return s.dir.Path("data") }

// Program returns the path of a program of this installation, such as psql.
func (s *Server) Program(name string) string { return filepath.Join(s.bin, name) }

// DSN returns the superuser's URL for the database postgres. It ends in
// ?sslmode=disable, so more parameters can be appended with &.
func (s *Server) DSN() string { return s.DSNAt(s.Addr(), Superuser) }

// DSNAt is DSN for another database, reached at addr, such as a proxy's.
func (s *Server) DSNAt(addr, database string) string {
	login := url.User(Superuser)
	if s.opts.Password != "" {
		login = url.UserPassword(Superuser, s.opts.Password)
	}
	dsn := url.URL{Scheme: "postgres", User: login, Host: addr, Path: "/" + database, RawQuery: "sslmode=disable"}
	return dsn.String()
}

// Log returns all that the server has logged.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.logPath())
	return string(text)
}

func (s *Server) logPath() string { return s.dir.Path("server.log") }

// admin runs sql as the superuser, and scans its one row into dest if there is
// any. It uses the socket, which rules for TCP logins leave alone.
func (s *Server) admin(ctx context.Context, sql string, dest ...any) error {
	conn, err := pgx.Connect(ctx, s.socketDSN())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if len(dest) > 0 {
		return conn.QueryRow(ctx, sql).Scan(dest...)
	}
	_, err = conn.Exec(ctx, sql)
	return err
}

func (s *Server) socketDSN() string {
	return fmt.Sprintf("host='%s' port=%d user=%s dbname=%[3]s sslmode=disable", s.SocketDir(), s.port, Superuser)
}
