// Package store holds every line of SQL that Gapless runs.
package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/conninfo"
)

const (
	connectTimeout = 5 * time.Second
	// prepareTimeout bounds what is done on a connection between its login and its first use.
	prepareTimeout = 15 * time.Second

	oldestVersion = 14
)

// startupSettings go in the start-up packet too, so that the role's timeouts cannot
// cut in before the settings are made. Nothing rests on them: a pooler may drop them.
var startupSettings = map[string]string{"statement_timeout": "0", "idle_session_timeout": "0"}

var (
	// errBadDSN stands in for the parser's error, which can quote a password.
	errBadDSN    = errors.New("the connection string cannot be read; write it as postgres://user@host:5432/database, and check any files that it names")
	errOldServer = refuse("upgrade the server", "Gapless needs PostgreSQL %d or later", oldestVersion)
)

// unlimited is for commands, which open a connection or two and end.
var unlimited *Budget

func (b *Budget) preparePlain(ctx context.Context, conn *pgx.Conn) error {
	if err := b.proveOwnBackend(ctx, conn); err != nil {
		return err
	}
	return applySettings(ctx, conn, sessionSettings)
}

// ConnectReader is [Budget.ConnectReader] with no limit.
func ConnectReader(ctx context.Context, server Server) (*pgx.Conn, error) {
	return unlimited.connect(ctx, server, pgx.QueryExecModeCacheStatement, unlimited.prepareReader)
}

func (b *Budget) prepareReader(ctx context.Context, conn *pgx.Conn) error {
	if err := b.proveOwnBackend(ctx, conn); err != nil {
		return err
	}
	return applySettings(ctx, conn, sessionSettings, readerSettings, outputSettings)
}

// ConnectCommand opens a connection for setup or prune, whose transactions each stand
// alone. Its backend may be shared, and then it has the role's settings. So the caller
// must leave nothing behind: SET LOCAL, never SET.
func ConnectCommand(ctx context.Context, server Server) (*pgx.Conn, error) {
	return unlimited.connect(ctx, server, pgx.QueryExecModeCacheDescribe, func(ctx context.Context, conn *pgx.Conn) error {
		if err := unlimited.proveOwnBackend(ctx, conn); err != nil {
			if conn.IsClosed() {
				return err
			}
			return nil
		}
		return applySettings(ctx, conn, sessionSettings)
	})
}

// preparation makes a new connection fit for its use.
type preparation func(context.Context, *pgx.Conn) error

func (b *Budget) makeReady(ctx context.Context, conn *pgx.Conn, prepare preparation) error {
	var version int
	if _, err := fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &version); err == nil && version < oldestVersion {
		return errOldServer
	}
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	if err := prepare(ctx, conn); err != nil {
		return err
	}
	return b.admit(ctx, conn)
}

func (b *Budget) connect(ctx context.Context, server Server, mode pgx.QueryExecMode, prepare preparation) (*pgx.Conn, error) {
	config, err := server.config(ctx, mode)
	if err != nil {
		return nil, err
	}
	withSettings := config.Copy()
	maps.Copy(withSettings.RuntimeParams, startupSettings)
	conn, err := b.login(ctx, withSettings)
	if sqlState(err) == stateProtocolViolation { // PgBouncer's answer to them, in session mode too
		conn, err = b.login(ctx, config)
	}
	if err != nil {
		return nil, explainLogin(config, err)
	}
	if err := b.makeReady(ctx, conn, prepare); err != nil {
		Disconnect(ctx, conn)
		return nil, err
	}
	return conn, nil
}

// explainLogin makes one line of a failure to connect, with the next step if it is known.
func explainLogin(config *pgx.ConnConfig, err error) error {
	err = fmt.Errorf("cannot connect as %s: %w", config.User, conninfo.Plain(err))
	switch state := sqlState(err); {
	case state == stateNotSupported: // RDS Proxy's answer to start-up settings
		return refuse("if this is a proxy or a pooler, "+fixDirect, "%v", err)
	case state == stateProtocolViolation: // PgBouncer's answer to much else too, so no refusal
		return fmt.Errorf("%w; if this is a pooler, %s", err, fixDirect)
	case state == stateUndefinedObject && strings.Contains(err.Error(), "idle_session_timeout"):
		return errOldServer
	case state == stateUndefinedObject:
		return refuse("remove it from the connection string", "%v", err)
	}
	return err
}

// Backend identifies the server process behind one connection.
type Backend struct {
	PID uint32
	// Started is when the backend did, and ServerStarted when its postmaster did.
	Started, ServerStarted time.Time
	Database               string
	// Address is the remote address of the socket.
	Address string
	// Direct says that no pooler stands in between.
	Direct bool
	// Neighbours are the other backends in the database when this one was identified.
	Neighbours []uint32
}

// Identify describes the backend behind conn.
func Identify(ctx context.Context, conn *pgx.Conn) (Backend, error) {
	b := Backend{Address: remoteAddress(conn)}
	// A new backend takes milliseconds to plan pg_stat_activity, which is this function and two joins.
	err := conn.QueryRow(ctx, `
		SELECT pid, backend_start, pg_postmaster_start_time(), current_database(),
		       ARRAY(SELECT pid FROM pg_stat_get_activity(NULL) other WHERE other.datid = own.datid)
		FROM pg_stat_get_activity(pg_backend_pid()) own`).Scan(&b.PID, &b.Started, &b.ServerStarted, &b.Database, &b.Neighbours)
	if err != nil {
		return Backend{}, ExplainDenied(ctx, conn, fmt.Errorf("identify the backend: %w", err))
	}
	b.Direct = b.PID == conn.PgConn().PID()
	return b, nil
}
