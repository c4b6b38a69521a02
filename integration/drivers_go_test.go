package integration

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

const (
	insertItem  = `INSERT INTO events (item) VALUES ($1)`
	copyItems   = `COPY events (item) FROM STDIN`
	waitOptions = "&options=-c%20gapless.wait%3Dall"
)

var errRollBack = errors.New("roll back")

func TestGoDrivers(t *testing.T) {
	t.Parallel()
	testDrivers(t, []scenarioDriver{
		{"pgx", revealedOnRequest, inProcess(pgxScenario, "")},
		{"pq", revealedOnRequest, inProcess(pqScenario, waitOptions)},
		{"GORM", revealedByORM, inProcess(gormScenario, waitOptions)},
	})
}

// inProcess runs a scenario with more parameters in its connection string.
func inProcess(scenario func(ctx context.Context, dsn string) error, parameters string) func(*testing.T, *pgtest.DB, string) func() error {
	return func(t *testing.T, db *pgtest.DB, proxyAddr string) func() error {
		return func() error { return scenario(t.Context(), db.DSNAt(proxyAddr)+parameters) }
	}
}

// inTurn runs the steps until one fails. errRollBack is no failure.
func inTurn(steps ...func() error) error {
	for i, step := range steps {
		if err := step(); err != nil && !errors.Is(err, errRollBack) {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

func awaitNap(ctx context.Context, dsn string) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `SELECT await_nap()`)
	return err
}

// napAndCancel calls cancel once the query that nap runs sleeps.
func napAndCancel(ctx context.Context, dsn string, nap, cancel func() error) error {
	napped := make(chan error, 1)
	go func() { napped <- nap() }()
	if err := awaitNap(ctx, dsn); err != nil {
		return err
	}
	if err := cancel(); err != nil {
		return err
	}
	if err := <-napped; err == nil || !strings.Contains(err.Error(), "cancel") {
		return fmt.Errorf("the query was not cancelled: %w", err)
	}
	return nil
}

// napUntilCancelled is napAndCancel for a driver that cancels when a context ends.
func napUntilCancelled(ctx context.Context, dsn string, nap func(context.Context) error) error {
	napCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	return napAndCancel(ctx, dsn, func() error { return nap(napCtx) }, func() error { cancel(); return nil })
}

func pgxScenario(ctx context.Context, dsn string) error {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return err
	}
	var notices []error
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { notices = append(notices, (*pgconn.PgError)(notice)) }
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	exec := func(sql string, args ...any) func() error {
		return func() error { _, err := conn.Exec(ctx, sql, args...); return err }
	}
	transaction := func(steps ...func() error) func() error {
		return func() error { return pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return inTurn(steps...) }) }
	}
	var returned int64
	return inTurn(
		transaction(exec(insertItem, "insert"), exec(`SELECT pause('insert')`)),
		transaction(
			func() error { return conn.QueryRow(ctx, insertItem+` RETURNING id`, "returning").Scan(&returned) },
			exec(`SELECT expect_returned($1), pause('returning')`, &returned)),
		transaction(func() error {
			var batch pgx.Batch
			for range 3 {
				batch.Queue(insertItem, "batch")
			}
			return conn.SendBatch(ctx, &batch).Close()
		}, exec(`SELECT pause('batch')`)),
		transaction(func() error {
			_, err := conn.CopyFrom(ctx, pgx.Identifier{"events"}, []string{"item"}, pgx.CopyFromRows([][]any{{"copy"}, {"copy"}, {"copy"}}))
			return err
		}, exec(`SELECT pause('copy')`)),
		exec(`BEGIN`), exec(insertItem, "rolled back"), exec(`ROLLBACK`),
		transaction(exec(`SAVEPOINT attempt`), exec(insertItem, "undone"), exec(`ROLLBACK TO attempt`), exec(insertItem, "kept")),
		func() error {
			return napAndCancel(ctx, dsn, exec(`SELECT nap()`), func() error { return conn.PgConn().CancelRequest(ctx) })
		},
		transaction(exec(`SET LOCAL gapless.wait = 'all'`), exec(insertItem, "waited")), exec(`SELECT expect_applied(1)`),
		exec(`SET gapless.wait = 'all'`), exec(insertItem, "waited"), exec(`SELECT expect_applied(2)`),
		func() error { return errors.Join(notices...) },
	)
}

func pqScenario(ctx context.Context, dsn string) error {
	connector, err := pq.NewConnector(dsn)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()

	var tx *sql.Tx
	begin := func() (err error) { tx, err = db.BeginTx(ctx, nil); return err }
	commit := func() error { return tx.Commit() }
	exec := func(sql string, args ...any) func() error {
		return func() error { _, err := tx.Exec(sql, args...); return err }
	}
	autocommit := func(sql string, args ...any) func() error {
		return func() error { _, err := db.ExecContext(ctx, sql, args...); return err }
	}
	prepared := func(sql string, executions ...[]any) func() error {
		return func() error {
			statement, err := tx.Prepare(sql)
			for i := 0; err == nil && i < len(executions); i++ {
				_, err = statement.Exec(executions[i]...)
			}
			return err
		}
	}
	var returned int64
	return inTurn(
		begin, exec(insertItem, "insert"), exec(`SELECT pause('insert')`), commit,
		begin, func() error { return tx.QueryRow(insertItem+` RETURNING id`, "returning").Scan(&returned) },
		exec(`SELECT expect_returned($1), pause('returning')`, &returned), commit,
		begin, prepared(insertItem, []any{"batch"}, []any{"batch"}, []any{"batch"}), exec(`SELECT pause('batch')`), commit,
		begin, prepared(copyItems, []any{"copy"}, []any{"copy"}, []any{"copy"}, nil), exec(`SELECT pause('copy')`), commit,
		begin, exec(insertItem, "rolled back"), func() error { return tx.Rollback() },
		begin, exec(`SAVEPOINT attempt`), exec(insertItem, "undone"), exec(`ROLLBACK TO attempt`), exec(insertItem, "kept"), commit,
		func() error {
			return napUntilCancelled(ctx, dsn, func(ctx context.Context) error { _, err := db.ExecContext(ctx, `SELECT nap()`); return err })
		},
		begin, exec(insertItem, "waited"), commit, autocommit(`SELECT expect_applied(1)`),
		autocommit(insertItem, "waited"), autocommit(`SELECT expect_applied(2)`),
	)
}

type gormEvent struct {
	ID   int64
	Item string
}

func (gormEvent) TableName() string { return "events" }

func gormScenario(ctx context.Context, dsn string) error {
	db, err := gorm.Open(postgres.Open(dsn), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return err
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	defer pool.Close()
	db = db.WithContext(ctx)

	create := func(tx *gorm.DB, item string) error { return tx.Create(&gormEvent{Item: item}).Error }
	paused := func(s step, write func(*gorm.DB) error) func() error {
		return func() error {
			return db.Transaction(func(tx *gorm.DB) error { return errors.Join(write(tx), tx.Exec(`SELECT pause(?)`, s).Error) })
		}
	}
	rolledBack := func(tx *gorm.DB, item string) error {
		return tx.Transaction(func(tx *gorm.DB) error { return cmp.Or(create(tx, item), errRollBack) })
	}
	return inTurn(
		paused(stepInsert, func(tx *gorm.DB) error { return create(tx, "insert") }),
		paused(stepReturning, func(tx *gorm.DB) error {
			event := gormEvent{Item: "returning"}
			return errors.Join(tx.Create(&event).Error, tx.Exec(`SELECT expect_returned(?)`, &event.ID).Error)
		}),
		paused(stepBatch, func(tx *gorm.DB) error {
			return tx.CreateInBatches([]gormEvent{{Item: "batch"}, {Item: "batch"}, {Item: "batch"}}, 2).Error
		}),
		func() error { return copyBesideGORM(ctx, pool) },
		func() error { return rolledBack(db, "rolled back") },
		func() error {
			return db.Transaction(func(tx *gorm.DB) error {
				return inTurn(func() error { return rolledBack(tx, "undone") }, func() error { return create(tx, "kept") })
			})
		},
		func() error {
			return napUntilCancelled(ctx, dsn, func(ctx context.Context) error { return db.WithContext(ctx).Exec(`SELECT nap()`).Error })
		},
		func() error { return create(db, "waited") },
		func() error { return db.Exec(`SELECT expect_applied(1)`).Error },
		func() error { return create(db.Session(&gorm.Session{SkipDefaultTransaction: true}), "waited") },
		func() error { return db.Exec(`SELECT expect_applied(2)`).Error },
	)
}

// copyBesideGORM borrows a connection from GORM's pool, since GORM has no COPY.
func copyBesideGORM(ctx context.Context, pool *sql.DB) error {
	borrowed, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer borrowed.Close()
	return borrowed.Raw(func(driverConn any) error {
		conn := driverConn.(*stdlib.Conn).Conn()
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			_, copyErr := conn.PgConn().CopyFrom(ctx, strings.NewReader("copy\ncopy\ncopy\n"), copyItems)
			_, err := tx.Exec(ctx, `SELECT pause('copy')`)
			return errors.Join(copyErr, err)
		})
	})
}
