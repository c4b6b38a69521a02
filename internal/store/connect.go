// Package store holds every line of SQL that Gapless runs.
package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout = 5 * time.Second
	// poolSize bounds the connections that one feed's catch-up reads use.
	poolSize     = 4
	poolIdleTime = 30 * time.Second
)

// sessionSettings override whatever the role or the database sets. They go in
// the start-up packet, so a pooler refuses them rather than leak them to its
// other clients.
var sessionSettings = map[string]string{
	"client_encoding": "UTF8",
	// Each statement must take a new snapshot, after its locks: the proofs rest on it.
	"default_transaction_isolation": "read committed",
	// A policy that would hide a row raises an error instead.
	"row_security":         "off",
	"statement_timeout":    "0",
	"idle_session_timeout": "0",
	"jit":                  "off",
}

// readerSettings keep a feed's prepared reads on the index, even if they were
// planned while the table was empty.
var readerSettings = map[string]string{
	"plan_cache_mode":                 "force_generic_plan",
	"enable_seqscan":                  "off",
	"enable_bitmapscan":               "off",
	"max_parallel_workers_per_gather": "0",
	"lock_timeout":                    "2s",
}

// Connect opens a connection for the sidecar's own use. It reads the DSN anew,
// and so the password file too.
func Connect(ctx context.Context, dsn string) (*pgx.Conn, error) {
	return connect(ctx, dsn, nil)
}

// ConnectReader opens a connection for reading a feed.
func ConnectReader(ctx context.Context, dsn string) (*pgx.Conn, error) {
	return connect(ctx, dsn, readerSettings)
}

// NewReaderPool returns a pool of connections like ConnectReader's. It opens
// none until one is needed.
func NewReaderPool(ctx context.Context, dsn string) (*pgxpool.Pool, error) {
	pool, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, errBadDSN
	}
	pool.MaxConns, pool.MinConns, pool.MaxConnIdleTime = poolSize, 0, poolIdleTime
	pool.BeforeConnect = func(_ context.Context, stale *pgx.ConnConfig) error {
		fresh, err := parseDSN(dsn, readerSettings)
		if err == nil {
			*stale = *fresh
		}
		return err
	}
	return pgxpool.NewWithConfig(ctx, pool)
}

// errBadDSN stands in for the parser's error, which can quote a password.
var errBadDSN = errors.New("the connection string cannot be read; write it as postgres://user@host:5432/database, and check any files that it names")

func connect(ctx context.Context, dsn string, settings map[string]string) (*pgx.Conn, error) {
	config, err := parseDSN(dsn, settings)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	switch sqlState(err) {
	case stateProtocolViolation:
		return nil, fmt.Errorf("%w; if this is a pooler, give PostgreSQL's own address in --direct", err)
	case stateUndefinedObject:
		return nil, fmt.Errorf("%w; Gapless needs PostgreSQL 14 or later", err)
	default:
		return conn, err
	}
}

func parseDSN(dsn string, settings map[string]string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, errBadDSN
	}
	maps.Copy(config.RuntimeParams, sessionSettings)
	maps.Copy(config.RuntimeParams, settings)
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "gapless"
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	severalHosts := slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool {
		return f.Host != config.Host || f.Port != config.Port
	})
	if severalHosts {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	return config, nil
}

// Backend identifies the server process behind one connection.
type Backend struct {
	PID      uint32
	Started  time.Time
	Database string
	// Address is the remote address of the socket.
	Address string
	// Direct says that no pooler stands in between.
	Direct bool
	// Neighbours are the other backends in the database when this one was identified.
	Neighbours []uint32
}

// Identify describes the backend behind conn.
func Identify(ctx context.Context, conn *pgx.Conn) (Backend, error) {
	b := Backend{Address: conn.PgConn().Conn().RemoteAddr().String()}
	err := conn.QueryRow(ctx, `
		SELECT pid, backend_start, current_database(),
		       ARRAY(SELECT pid FROM pg_stat_activity WHERE datname = current_database())
		FROM pg_stat_get_activity(pg_backend_pid())`).Scan(&b.PID, &b.Started, &b.Database, &b.Neighbours)
	if err != nil {
		return Backend{}, fmt.Errorf("identify the backend: %w", err)
	}
	b.Direct = b.PID == conn.PgConn().PID()
	return b, nil
}
