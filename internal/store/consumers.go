package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// MaxConsumers is the most consumers that one database has.
const MaxConsumers = 10_000

const (
	stateReadOnly       errorState = "25006"
	stateNoSchema       errorState = "3F000"
	stateUndefinedTable errorState = "42P01"
)

// Checkpoint is how far a consumer has come.
type Checkpoint struct {
	// Cursor is a cursor's text, api.CursorOldest, or empty for no position.
	Cursor string `json:"cursor"`
	// Done is the ids that Cursor needs and that have been delivered. Only sinks have any.
	Done idset.Set `json:"done,omitzero"`
	// Reset is the time of the latest reset that the checkpoint comes after.
	Reset int64 `json:"reset,omitempty"`
}

// Position is what the checkpoint holds. One with no cursor needs all but Done.
func (c Checkpoint) Position() cursor.Position {
	return c.cursorPosition().Advance(c.Done)
}

// Needs is the lowest id that pruning must leave.
func (c Checkpoint) Needs() int64 { return c.cursorPosition().LowestNeeded() }

func (c Checkpoint) cursorPosition() cursor.Position {
	if parsed, err := cursor.Parse(c.Cursor); err == nil {
		return parsed.Position
	}
	return cursor.Position{High: idset.MinID}
}

// Consumer is a row of gapless.consumers.
type Consumer struct {
	ConsumerID
	Sink  api.SinkKind
	Owner string
	Checkpoint
	Epoch  int64
	Holder string
	// Left is how long the hold still runs; negative if it has ended.
	Left          time.Duration
	Problem       string
	Refused, Skip *int64
	Resumable     bool
}

// ConsumerID names a consumer. Table is the feed's, in full.
type ConsumerID struct {
	Table string
	OID   uint32
	Name  string
}

// Consumer names a consumer of the table.
func (t *Table) Consumer(name string) ConsumerID { return ConsumerID{t.Name, t.OID, name} }

// Held reports whether someone holds the consumer.
func (c Consumer) Held() bool { return c.Holder != "" && c.Left > 0 }

const consumerColumns = `place, feed::oid, name, sink, owner, cursor, done, reset, epoch, holder,
	(extract(epoch FROM held_until - clock_timestamp()) * 1e9)::int8, problem, refused, skip, resumable`

func scanConsumer(row pgx.CollectableRow) (c Consumer, err error) {
	var done string
	err = row.Scan(&c.Table, &c.OID, &c.Name, &c.Sink, &c.Owner, &c.Cursor, &done, &c.Reset, &c.Epoch, &c.Holder,
		(*int64)(&c.Left), &c.Problem, &c.Refused, &c.Skip, &c.Resumable)
	if err == nil && done != "" {
		c.Done, err = idset.Parse(done)
	}
	return c, err
}

// oneConsumer returns pgx.ErrNoRows if the statement returns none.
func oneConsumer(ctx context.Context, conn *pgx.Conn, statement string, args ...any) (Consumer, error) {
	rows, _ := conn.Query(ctx, statement, args...)
	c, err := pgx.CollectOneRow(rows, scanConsumer)
	return c, explainConsumerError(conn, err)
}

var errNoConsumers = refuse("run gapless setup or gapless track for the feed, with this release", "the feed is not set up for consumers")

func explainConsumerError(conn *pgx.Conn, err error) error {
	role := pgx.Identifier{conn.Config().User}.Sanitize()
	switch sqlState(err) {
	case stateNoSchema, stateUndefinedTable:
		return errNoConsumers
	case stateNoPrivilege:
		return refuse("run gapless setup or gapless track with --reader, or "+consumerGrant(role), "role %s may not write to gapless.consumers", role)
	case stateReadOnly:
		return refuse(fmt.Sprintf("run ALTER ROLE %s SET default_transaction_read_only = off, and restart the sidecar", role),
			"the connection is read-only, so it cannot store a consumer's cursor")
	default:
		return err
	}
}

func consumerGrant(role string) string {
	return "GRANT INSERT, UPDATE, DELETE ON gapless.consumers TO " + role
}

// FindConsumer returns an *api.Error if there is none.
func FindConsumer(ctx context.Context, conn *pgx.Conn, id ConsumerID) (Consumer, error) {
	c, err := oneConsumer(ctx, conn, `SELECT `+consumerColumns+` FROM gapless.consumers
		WHERE name = $3 AND (place = $1 OR feed = $2::oid) ORDER BY place <> $1 LIMIT 1`, id.Table, id.OID, id.Name)
	if errors.Is(err, pgx.ErrNoRows) {
		err = api.Errorf(api.CodeNotFound, "%s has no consumer %q; gapless consumers lists them", id.Table, id.Name)
	}
	return c, err
}

func hasConsumers(ctx context.Context, conn *pgx.Conn) (found bool, err error) {
	// to_regclass would raise an error for a role that may not use the schema.
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = 'consumers' AND nspname = 'gapless')`).Scan(&found)
	return found, err
}

// ListConsumers returns those of every feed, by table and name.
func ListConsumers(ctx context.Context, conn *pgx.Conn) ([]Consumer, error) {
	if found, err := hasConsumers(ctx, conn); !found {
		return nil, err
	}
	rows, _ := conn.Query(ctx, `SELECT `+consumerColumns+` FROM gapless.consumers ORDER BY place, name`)
	return pgx.CollectRows(rows, scanConsumer)
}

// Laggard is the consumer of a table that is furthest behind.
type Laggard struct {
	// Name is empty if the table has no consumer.
	Name string
	// Through is the highest id that may be pruned.
	Through int64
}

// FindLaggard is asked before each deletion, since a consumer can be made or reset at any time.
func FindLaggard(ctx context.Context, conn *pgx.Conn, t *Table) (Laggard, error) {
	l := Laggard{Through: idset.MaxID}
	found, err := hasConsumers(ctx, conn)
	if found {
		err = conn.QueryRow(ctx, `SELECT name, needs - 1 FROM gapless.consumers WHERE feed = $1::oid ORDER BY needs, name LIMIT 1`, t.OID).Scan(&l.Name, &l.Through)
	}
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return l, fmt.Errorf("read the consumers of %s: %w", t.Name, err)
	}
	return l, nil
}

// CheckConsumers returns a *RefusalError unless this connection could hold a consumer of the table.
func CheckConsumers(ctx context.Context, conn *pgx.Conn, t *Table) error {
	if t.SetupID == 0 {
		return errNoConsumers
	}
	_, err := conn.Exec(ctx, `WITH a AS (UPDATE gapless.consumers SET step = 0 WHERE false) INSERT INTO gapless.consumers SELECT WHERE false`)
	return explainConsumerError(conn, err)
}
