package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hashicorp/go-memdb"
	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/client/mirror"
)

const (
	mirroredRows = 1_000_000
	manyTables   = 200
	rowsPerTable = 1_000
	timedReads   = 1_000_000
)

var readTime = metric{"time", "ns"}

type user struct {
	ID        int64
	TenantID  int32
	Name      string
	Balance   int64
	UpdatedAt time.Time
}

// mirrored returns a fixture with a tracked table of users.
func (l *lab) mirrored(ctx context.Context, rows int) (*database, error) {
	return l.fixture(ctx, fmt.Sprint("users", rows), func(db *database) error {
		if err := db.addUsers(ctx, "users", rows, 100); err != nil {
			return err
		}
		return db.track(ctx, "users")
	})
}

// withMirror starts a sidecar and times the loading of a mirror from it. The job then adds to the sample.
func withMirror(ctx context.Context, db *database, tables []mirror.AnyTable, job func(*mirror.Mirror, sample) error) (sample, error) {
	via, err := serveChanges(ctx, db)
	if err != nil {
		return nil, err
	}
	defer via.stop()
	// Each load starts as in a new process, which has yet to get its memory from the system.
	debug.FreeOSMemory()
	began := time.Now()
	m, err := mirror.Start(ctx, via.url, mirror.Options{}, tables...)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	s := sample{wallTime: milliseconds(time.Since(began))}
	if err := job(m, s); err != nil {
		return nil, err
	}
	return via.usageWith(s)
}

// indexing says whether rows are also indexed by their tenant.
type indexing bool

func mirrorJob(ctx context.Context, l *lab, rows int) (sample, error) {
	return indexing(true).loadMirror(ctx, l, rows)
}

// loadMirror also reads random keys from one view.
func (byTenant indexing) loadMirror(ctx context.Context, l *lab, rows int) (sample, error) {
	db, err := l.mirrored(ctx, rows)
	if err != nil {
		return nil, err
	}
	users := mirror.NewTable[int64, user]("users")
	if byTenant {
		mirror.NewIndex(users, func(u user) int32 { return u.TenantID })
	}
	return withMirror(ctx, db, []mirror.AnyTable{users}, func(m *mirror.Mirror, s sample) error {
		view, err := m.View()
		if err != nil || users.Len(view) != rows {
			return fmt.Errorf("the mirror has %d rows: %w", users.Len(view), err)
		}
		runtime.GC()
		began := time.Now()
		for range timedReads {
			key := 1 + rand.Int64N(int64(rows))
			if found, _ := users.Get(view, key); found.ID != key {
				return fmt.Errorf("key %d has the row %d", key, found.ID)
			}
		}
		s[readTime] = float64(time.Since(began)) / timedReads
		return nil
	})
}

// userIndexer indexes go-memdb as a mirror does, and with no reflection.
type userIndexer func(*user) int64

func (value userIndexer) FromObject(row any) (bool, []byte, error) { //nolint:unparam // it is go-memdb's interface
	return true, binary.BigEndian.AppendUint64(nil, uint64(value(row.(*user)))), nil
}

func (userIndexer) FromArgs(args ...any) ([]byte, error) { return args[0].([]byte), nil }

func (byTenant indexing) selectIntoMemory(ctx context.Context, db *database) (sample, error) {
	indexes := map[string]*memdb.IndexSchema{"id": {Name: "id", Unique: true, Indexer: userIndexer(func(u *user) int64 { return u.ID })}}
	if byTenant {
		indexes["tenant"] = &memdb.IndexSchema{Name: "tenant", Indexer: userIndexer(func(u *user) int64 { return int64(u.TenantID) })}
	}
	debug.FreeOSMemory()
	began := time.Now()
	memory, err := memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{"users": {Name: "users", Indexes: indexes}}})
	if err != nil {
		return nil, err
	}
	// A mirror writes to a snapshot too, which spares it the watchers.
	txn := memory.Snapshot().Txn(true)
	var u user
	rows, _ := db.conn.Query(ctx, `SELECT id, tenant_id, name, balance, updated_at FROM users`)
	_, err = pgx.ForEachRow(rows, []any{&u.ID, &u.TenantID, &u.Name, &u.Balance, &u.UpdatedAt}, func() error { return txn.Insert("users", new(u)) })
	txn.Commit()
	return sample{wallTime: milliseconds(time.Since(began))}, err
}

// mirrorLoad compares a mirror with pgx reading binary values into go-memdb, with the same
// indexes. For the mirror, PostgreSQL renders JSON, the sidecar relays it and Go decodes it.
func mirrorLoad(ctx context.Context, l *lab) (table []row, _ error) {
	rows := l.scaled(mirroredRows)
	db, err := l.mirrored(ctx, rows)
	if err != nil {
		return nil, err
	}
	for _, byTenant := range []indexing{true, false} {
		own := contender{name: "a mirror", trial: func(ctx context.Context) (sample, error) { return byTenant.loadMirror(ctx, l, rows) }}
		plain := contender{name: "a plain SELECT", trial: func(ctx context.Context) (sample, error) { return byTenant.selectIntoMemory(ctx, db) }}
		r, err := l.compete(ctx, own, plain)
		if err != nil {
			return nil, err
		}
		title := "Loading a mirror of " + grouped(rows) + " rows"
		if byTenant {
			table = r.versus(title+", with a secondary index", wallTime, own.name, plain.name, atMost(1.5))
			continue
		}
		table = slices.Concat(table, r.versus(title+", with none", wallTime, own.name, plain.name, atMost(1.5)), []row{
			r.figure("The sidecar's memory meanwhile", own.name, peakMemory, target{}),
			r.figure("A read of a random key from its view", own.name, readTime, atMost(1000)),
		})
	}
	return table, nil
}

// tablesJob tracks tables, loads a mirror of them all, and has it follow some commits.
func tablesJob(ctx context.Context, l *lab, size int) (sample, error) {
	db, err := l.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	defer db.drop(ctx)
	names, tables := make([]string, size), make([]mirror.AnyTable, size)
	for i := range names {
		names[i] = fmt.Sprint("users_", i)
		if tables[i], err = mirror.NewTable[int64, user](names[i]), db.addUsers(ctx, names[i], rowsPerTable, 100); err != nil {
			return nil, err
		}
	}
	began := time.Now()
	if err := db.track(ctx, names...); err != nil {
		return nil, err
	}
	return withMirror(ctx, db, tables, func(m *mirror.Mirror, s sample) (err error) {
		for i := 0; err == nil && i < scalingCommits; i++ {
			if err = db.exec(ctx, `UPDATE users_0 SET balance = balance + 1 WHERE id = 1`); err == nil {
				err = m.Sync(ctx)
			}
		}
		s[wallTime] = milliseconds(time.Since(began))
		return err
	})
}
