package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/idset"
)

// feedName is the event table of every database, and so its feed.
const feedName = "events"

const (
	createEvents = `CREATE TABLE events (
		id bigserial PRIMARY KEY, item text NOT NULL, change int NOT NULL, created_at timestamptz NOT NULL DEFAULT now())`
	insertEvent  = `INSERT INTO events (item, change) VALUES ('tea', 1) RETURNING id`
	insertEvents = `INSERT INTO events (item, change) SELECT 'item ' || n % 1000, n % 7 FROM generate_series(1, $1::int) n`
)

// database has an event table, and a direct connection for a measure's own use.
type database struct {
	lab  *lab
	name string
	// addr is where relays, peers and writers find the server.
	addr string
	tls  tlsLegs
	conn *pgx.Conn
	// feeds are its event tables: feedName, and then any tenants'.
	feeds []string
}

func (l *lab) newDatabase(ctx context.Context) (*database, error) {
	db := &database{lab: l, name: l.unique("bench"), addr: l.server.Addr(), feeds: []string{feedName}}
	err := l.admin(ctx, "CREATE DATABASE "+db.name)
	if err != nil {
		return nil, err
	}
	if db.conn, err = pgx.Connect(ctx, db.dsn()); err != nil {
		return nil, err
	}
	return db, db.exec(ctx, createEvents)
}

// fixture returns a database that fill prepares on first use. Nobody may write to it.
func (l *lab) fixture(ctx context.Context, name string, fill func(*database) error) (*database, error) {
	if db, ok := l.fixtures[name]; ok {
		return db, nil
	}
	db, err := l.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	if err := fill(db); err != nil {
		return nil, err
	}
	l.fixtures[name] = db
	// Otherwise its first reader would pay for hint bits, and a later one for the writes.
	return db, db.exec(ctx, "VACUUM (FREEZE, ANALYZE)", "CHECKPOINT")
}

// filled returns a fixture with so many events.
func (l *lab) filled(ctx context.Context, rows int) (*database, error) {
	return l.fixture(ctx, strconv.Itoa(rows), func(db *database) error {
		_, err := db.conn.Exec(ctx, insertEvents, rows)
		return err
	})
}

// accounts returns a fixture with pgbench's tables.
func (l *lab) accounts(ctx context.Context) (*database, error) {
	return l.fixture(ctx, "accounts", func(db *database) error {
		_, err := output(ctx, l.server.Program("pgbench"), "--initialize", "--quiet", db.dsn())
		return err
	})
}

func (l *lab) admin(ctx context.Context, sql string) error {
	conn, err := pgx.Connect(ctx, l.server.DSN())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

func (db *database) dsn() string { return db.dsnWith(db.addr, db.tls.server) }

// dsnAt leads through the relay at addr.
func (db *database) dsnAt(addr string) string { return db.dsnWith(addr, db.tls.client) }

func (db *database) dsnWith(addr string, encrypted bool) string {
	return strings.TrimSuffix(db.lab.server.DSNAt(addr, db.name), sslMode(false)) + sslMode(encrypted)
}

func (db *database) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := db.conn.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

// committed reads an event table's ids.
func (db *database) committed(ctx context.Context, table string) (idset.Set, error) {
	rows, _ := db.conn.Query(ctx, `
		SELECT min(id), max(id) FROM (SELECT id, id - row_number() OVER (ORDER BY id) AS run FROM `+table+`) numbered
		GROUP BY run`)
	ranges, err := pgx.CollectRows(rows, pgx.RowToStructByPos[idset.Range])
	return idset.FromRanges(ranges...), err
}

// drop also makes a checkpoint, so the next trial starts with no dirty pages.
func (db *database) drop(ctx context.Context) {
	_ = db.conn.Close(ctx)
	// It fails until a replication reader's slot has gone.
	err := until(ctx, func() error { return db.lab.admin(ctx, "DROP DATABASE "+db.name+" WITH (FORCE)") })
	if err != nil && ctx.Err() == nil {
		db.lab.progress("%v", err)
	}
}
