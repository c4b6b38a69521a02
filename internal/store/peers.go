package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/backoff"
)

// PeerChannel is the channel on which the sidecars of a database talk.
const PeerChannel = "gapless_peers"

const (
	// peerApplication, and then its id, is the application_name of a listener.
	peerApplication = "gapless peer "
	notifyStatement = "gapless_notify"
	peerSendTimeout = 3 * time.Second
	peerExitTimeout = 500 * time.Millisecond
	// peerStepTimeout bounds each step before a connection listens.
	peerStepTimeout = 5 * time.Second
	// A backend that begins to listen first reads the queue, 8 GB when full, and cannot be
	// interrupted. To give up on it sooner would only add another that does the same.
	wholeQueueTimeout = 10 * time.Minute
	// fullQueue is the usage from which NOTIFY may fail. Before PostgreSQL 17 that is just under 1.
	fullQueue = 0.9999
	// The pauses between looks at what keeps a connection from listening.
	firstLook, longestLook = 25 * time.Millisecond, time.Second
)

var (
	errQueueFull = errors.New("the cluster's NOTIFY queue is full; end the session, in any of its databases, " +
		"that has run LISTEN and stays in a transaction or does not read (PostgreSQL's log names it)")
	errPredecessor = errors.New("the backend of this sidecar's previous connection was told to end, and has not yet")
)

// peerSettings are a listener's, beside sessionSettings.
var peerSettings = map[string]string{
	// A NOTIFY lives in memory, so its commit has no need of the disk or a standby.
	"synchronous_commit": "off",
	// A listener that was cut off would hold the queue.
	"tcp_user_timeout": "30000",
}

const presentPeersSQL = `
SELECT pg_catalog.substr(application_name, pg_catalog.length($1::text) + 1)
FROM pg_catalog.pg_stat_get_activity(NULL)
WHERE datid = (SELECT datid FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())) AND pid <> pg_catalog.pg_backend_pid()
  AND pg_catalog.starts_with(application_name, $1::text)`

// The subquery keeps the planner from ending a backend before it has checked the name.
const endPredecessorsSQL = `
SELECT coalesce(pg_catalog.bool_or(pg_catalog.pg_terminate_backend(pid)), false)
FROM (SELECT pid FROM pg_catalog.pg_stat_get_activity(NULL)
      WHERE pg_catalog.starts_with(application_name, $1::text) AND pid <> pg_catalog.pg_backend_pid()
        AND usesysid = (SELECT usesysid FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())) OFFSET 0) own`

// Asking also frees what every listener has read. Otherwise only a NOTIFY that succeeds
// does that, so a full queue would stay full after its stuck listener has left.
const queueUsageSQL = `SELECT pg_catalog.pg_notification_queue_usage()`

// PostgreSQL counts the sessions that ended in any way but the client's goodbye.
// From version 15 a session adds itself to the count before it leaves
// pg_stat_activity. The count proves nothing after a reset, a crash or a
// promotion, nor through a pooler, which says goodbye in its client's place.
const noneLostSQL = `
SELECT coalesce(sessions_abandoned + sessions_fatal + sessions_killed = 0
   AND stats_reset IS NULL AND pg_catalog.pg_last_wal_replay_lsn() IS NULL
   AND pg_catalog.current_setting('track_counts')::boolean
   AND pg_catalog.current_setting('server_version_num')::int >= 150000
   AND pg_catalog.pg_backend_pid() = $1::bigint, false)
FROM pg_catalog.pg_stat_database WHERE datname = pg_catalog.current_database()`

// Peers is a connection that listens and sends on PeerChannel. One goroutine may
// receive while another sends, which pgx does not allow, so it is taken from pgx.
type Peers struct {
	// Present is the ids of the other listeners when this one began.
	Present []string
	// NoneLost says that every listener there has ever been is present, or
	// finished with nothing outstanding.
	NoneLost bool

	conn     net.Conn
	frontend *pgproto3.Frontend
	// early is what came while pgx had the connection.
	early []string
	// ended is closed when the server has closed the connection, or it has broken.
	ended chan struct{}
}

// Listener describes one of a sidecar's connections to PeerChannel.
type Listener struct {
	// ID begins with Family, as do those of the process's earlier connections and no others.
	ID, Family string
	// Blocked is called with the reason, about once a second, while it must wait to listen.
	Blocked func(error)
}

// ListenToPeers takes over conn, which is from Connect, and closes it on failure. It
// waits for as long as the queue is full or an earlier connection's backend is left.
func ListenToPeers(ctx context.Context, conn *pgx.Conn, l Listener) (*Peers, error) {
	p := &Peers{ended: make(chan struct{})}
	usage, err := l.awaitTurn(ctx, conn)
	if err == nil {
		listening, cancel := context.WithTimeout(ctx, peerStepTimeout+time.Duration(usage*float64(wholeQueueTimeout)))
		defer cancel()
		err = p.listen(listening, conn, l.ID)
	}
	if err != nil {
		Disconnect(ctx, conn)
		return nil, fmt.Errorf("listen on %s: %w", PeerChannel, err)
	}
	return p, nil
}

// awaitTurn returns the queue's usage once nothing is in the way. The connection does
// not listen meanwhile, so it holds back none of the queue.
func (l Listener) awaitTurn(ctx context.Context, conn *pgx.Conn) (float64, error) {
	pause := backoff.Backoff{First: firstLook, Longest: longestLook}
	for began := time.Now(); ; {
		var predecessor bool
		var usage float64
		if err := askIfAllowed(ctx, conn, &predecessor, endPredecessorsSQL, peerApplication+l.Family); err != nil {
			return 0, err
		}
		switch err := askIfAllowed(ctx, conn, &usage, queueUsageSQL); {
		case err != nil:
			return 0, err
		case usage >= fullQueue:
			l.Blocked(errQueueFull)
		case !predecessor:
			return usage, nil
		case time.Since(began) > longestLook:
			l.Blocked(errPredecessor)
		}
		if !pause.Wait(ctx) {
			return 0, ctx.Err()
		}
	}
}

// askIfAllowed reads one value, and leaves it alone if the server refuses the question.
func askIfAllowed[T bool | float64](ctx context.Context, conn *pgx.Conn, value *T, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, peerStepTimeout)
	defer cancel()
	if err := conn.QueryRow(ctx, sql, args...).Scan(value); sqlState(err) == "" {
		return err
	}
	return nil
}

// listen keeps to this order: a sidecar that is not present yet will be heard,
// and one that is not present any more has been counted.
func (p *Peers) listen(ctx context.Context, conn *pgx.Conn, id string) error {
	if err := applySettings(ctx, conn, peerSettings, map[string]string{"application_name": peerApplication + id}); err != nil {
		return err
	}
	if _, err := conn.PgConn().Prepare(ctx, notifyStatement, `SELECT pg_catalog.pg_notify('`+PeerChannel+`', $1)`, nil); err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, "LISTEN "+PeerChannel); err != nil {
		return err
	}
	rows, err := conn.Query(ctx, presentPeersSQL, peerApplication)
	if err != nil {
		return err
	}
	if p.Present, err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
		return err
	}
	// A role that may not look merely has no proof.
	if err := askIfAllowed(ctx, conn, &p.NoneLost, noneLostSQL, int64(conn.PgConn().PID())); err != nil {
		return err
	}
	return p.takeOver(ctx, conn)
}

func (p *Peers) takeOver(ctx context.Context, conn *pgx.Conn) error {
	if err := conn.PgConn().SyncConn(ctx); err != nil {
		return err
	}
	// With its context ended, WaitForNotification returns only what pgx has kept.
	ended, cancel := context.WithCancel(ctx)
	cancel()
	for {
		kept, _ := conn.WaitForNotification(ended)
		if kept == nil {
			break
		}
		p.early = append(p.early, kept.Payload)
	}
	hijacked, err := conn.PgConn().Hijack()
	if err != nil {
		return err
	}
	p.conn, p.frontend = hijacked.Conn, pgproto3.NewFrontend(hijacked.Conn, hijacked.Conn)
	return nil
}

// Receive returns the next payload on the channel, this connection's own included.
// After an error it must not be called again.
func (p *Peers) Receive() (string, error) {
	if len(p.early) > 0 {
		payload := p.early[0]
		p.early = p.early[1:]
		return payload, nil
	}
	for {
		message, err := p.frontend.Receive()
		switch message := message.(type) {
		case *pgproto3.NotificationResponse:
			return message.Payload, nil
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		}
		if err != nil {
			return "", err
		}
	}
}

// Discard reads to the end of the connection. Call it after the last Receive.
func (p *Peers) Discard() {
	_, _ = io.Copy(io.Discard, p.conn) // any error is an end too
	close(p.ended)
}

// Send sends distinct payloads in one transaction. It does not wait for the
// commit: Receive returns them, or the error.
func (p *Peers) Send(payloads []string) error {
	messages := make([]pgproto3.FrontendMessage, 0, 2*len(payloads)+1)
	for _, payload := range payloads {
		messages = append(messages, &pgproto3.Bind{PreparedStatement: notifyStatement, Parameters: [][]byte{[]byte(payload)}}, &pgproto3.Execute{})
	}
	return p.write(append(messages, &pgproto3.Sync{})...)
}

func (p *Peers) write(messages ...pgproto3.FrontendMessage) (err error) {
	var data []byte
	for _, message := range messages {
		if data, err = message.Encode(data); err != nil {
			return err
		}
	}
	if err := p.conn.SetWriteDeadline(time.Now().Add(peerSendTimeout)); err != nil {
		return err
	}
	_, err = p.conn.Write(data)
	return err
}

// Close gives the backend a moment to commit what was sent and to exit, so that it
// is gone before the next connection is made. Receive or Discard must go on meanwhile.
// It says goodbye only if settled, so that otherwise NoneLost is false from then on.
func (p *Peers) Close(settled bool) {
	defer p.conn.Close()
	var err error
	if settled {
		err = p.write(&pgproto3.Terminate{})
	} else if conn, ok := p.conn.(interface{ CloseWrite() error }); ok {
		err = conn.CloseWrite()
	}
	if err == nil {
		select {
		case <-p.ended:
		case <-time.After(peerExitTimeout):
		}
	}
}
