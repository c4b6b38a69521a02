package pgtest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
)

// shared is the test binary's own server, started by the first test to need it.
var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// Main runs a package's tests, removes its shared server and exits. Call it from
// TestMain.
func Main(m *testing.M) { os.Exit(Run(m)) }

// Run is Main for a TestMain with more to do; it returns the exit status.
func Run(m *testing.M) int {
	// Tests with a server mostly wait on timers and other processes, so run more at once than
	// a small machine has processors. The command line is parsed later, and can say otherwise.
	_ = flag.Set("test.parallel", "6")
	status := m.Run()
	if shared.server != nil {
		if err := shared.server.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return status
}

// Must fails the test if err is not nil.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// NewServer starts a server that is the test's own to restart, crash or restore.
func NewServer(tb testing.TB, opts Options) *Server {
	tb.Helper()
	server, err := Start(opts)
	return adopt(tb, server, err)
}

// NewStandby starts a standby of primary that lasts as long as the test.
func NewStandby(tb testing.TB, primary *Server) *Server {
	tb.Helper()
	server, err := primary.Standby()
	return adopt(tb, server, err)
}

func adopt(tb testing.TB, server *Server, err error) *Server {
	tb.Helper()
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, server.Close()) })
	return server
}

// DB is a database of one test.
type DB struct {
	Server *Server
	Name   string
}

// Database makes an empty database on the package's shared server. Roles belong
// to the whole server, so tests derive their names from the database's.
func Database(tb testing.TB) *DB {
	tb.Helper()
	shared.once.Do(func() { shared.server, shared.err = Start(Options{}) })
	Must(tb, shared.err)
	db := shared.server.Database(tb)
	tb.Cleanup(func() {
		// A prepared transaction or a slot can pin it; it then goes with the server.
		_ = db.Server.admin(context.Background(), "DROP DATABASE "+db.Name+" WITH (FORCE)")
	})
	return db
}

var databases atomic.Int64

// Database makes an empty database on this server.
func (s *Server) Database(tb testing.TB) *DB {
	tb.Helper()
	db := &DB{Server: s, Name: fmt.Sprintf("test_%d", databases.Add(1))}
	// STRATEGY FILE_COPY is quicker, but its checkpoints make another test's next nextval take an xid.
	Must(tb, s.admin(context.Background(), "CREATE DATABASE "+db.Name))
	return db
}

// On returns the same database on another server, such as a standby.
func (db *DB) On(server *Server) *DB { return &DB{Server: server, Name: db.Name} }

// DSN returns the superuser's URL. It ends in ?sslmode=disable, so more
// parameters can be appended with &.
func (db *DB) DSN() string { return db.DSNAt(db.Server.Addr()) }

// DSNAt is DSN by way of another address, such as a proxy's.
func (db *DB) DSNAt(addr string) string { return db.Server.DSNAt(addr, db.Name) }

// Connect opens a connection that is closed when the test ends.
func (db *DB) Connect(tb testing.TB) *pgx.Conn {
	tb.Helper()
	return Connect(tb, db.DSN())
}

// Exec runs sql on a connection of its own, so it works across restarts. Without
// args, sql may hold several statements.
func (db *DB) Exec(tb testing.TB, sql string, args ...any) {
	tb.Helper()
	conn := db.Connect(tb)
	defer conn.Close(context.Background())
	Exec(tb, conn, sql, args...)
}

// Connect opens a connection to dsn that is closed when the test ends.
func Connect(tb testing.TB, dsn string) *pgx.Conn {
	tb.Helper()
	conn, err := pgx.Connect(context.Background(), dsn)
	Must(tb, err)
	tb.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs sql on conn. Without args, sql may hold several statements.
func Exec(tb testing.TB, conn *pgx.Conn, sql string, args ...any) {
	tb.Helper()
	if _, err := conn.Exec(context.Background(), sql, args...); err != nil {
		tb.Fatalf("%s: %v", sql, err)
	}
}

// Column returns the values of a query's one column.
func Column[T any](tb testing.TB, conn *pgx.Conn, sql string, args ...any) []T {
	tb.Helper()
	rows, _ := conn.Query(context.Background(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		tb.Fatalf("%s: %v", sql, err)
	}
	return values
}

// Value returns the result of a query with one row and one column.
func Value[T any](tb testing.TB, conn *pgx.Conn, sql string, args ...any) T {
	tb.Helper()
	values := Column[T](tb, conn, sql, args...)
	if len(values) != 1 {
		tb.Fatalf("%s: got %d rows, want 1", sql, len(values))
	}
	return values[0]
}
