package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	trackedRows    = 100_000
	trackedWriters = 8
	changesFeed    = "gapless.changes"

	createUsers = `CREATE TABLE %s (
		id bigint PRIMARY KEY, tenant_id int NOT NULL, name text NOT NULL, balance bigint NOT NULL, updated_at timestamptz NOT NULL)`
	// It takes the table, the number of tenants and the number of rows.
	insertUsers = `INSERT INTO %s SELECT n, n %% %d, 'user ' || n, 0, now() FROM generate_series(1, %d) n`
	indexUsers  = `CREATE INDEX ON users (tenant_id)`
	updateUsers = `UPDATE users SET balance = balance + 1, updated_at = now()`

	createOutbox = `CREATE TABLE outbox (id bigserial PRIMARY KEY, topic text NOT NULL, payload jsonb NOT NULL, created_at timestamptz NOT NULL DEFAULT now())`
)

// addUsers makes a table of so many rows and tenants.
func (db *database) addUsers(ctx context.Context, table string, rows, tenants int) error {
	return db.exec(ctx, fmt.Sprintf(createUsers, table), fmt.Sprintf(insertUsers, table, tenants, rows))
}

func (db *database) track(ctx context.Context, tables ...string) error {
	_, err := output(ctx, db.lab.binary, append([]string{"track", "--upstream", db.dsn(), "--scope", "tenant_id"}, tables...)...)
	return err
}

func serveChanges(ctx context.Context, db *database) (*relay, error) {
	return serve(ctx, db, "--upstream", db.dsn(), "--feed", changesFeed)
}

// writing gives each trial a new table of users, after some more statements.
func (l *lab) writing(name string, tracked bool, job func(context.Context, *database) (sample, error), statements ...string) contender {
	return contender{name: name, trial: func(ctx context.Context) (sample, error) {
		db, err := l.newDatabase(ctx)
		if err != nil {
			return nil, err
		}
		defer db.drop(ctx)
		if err = db.addUsers(ctx, "users", l.scaled(trackedRows), 100); err == nil && tracked {
			err = db.track(ctx, "users")
		}
		if err == nil {
			err = db.exec(ctx, append(statements, "VACUUM ANALYZE", "CHECKPOINT")...)
		}
		if err != nil {
			return nil, err
		}
		return job(ctx, db)
	}}
}

// trackedUpdates has no sidecar running, so that only the writer's cost counts.
// pgbench updates one random row at a time. The peers update an untracked table, and two of
// them also write the row as JSON to an outbox table.
func trackedUpdates(ctx context.Context, l *lab) ([]row, error) {
	updating := func(name string, tracked bool, script string) contender {
		return l.writing(name, tracked, func(ctx context.Context, db *database) (sample, error) {
			file, err := l.writeFile(fmt.Sprintf("\\set id random(1, %d)\n%s\n", l.scaled(trackedRows), script))
			if err != nil {
				return nil, err
			}
			run, err := l.pgbench(ctx, db.dsn(), trackedWriters, "--file="+file)
			return sample{transactionRate: run.tps}, err
		}, indexUsers, createOutbox)
	}
	const update = updateUsers + ` WHERE id = :id `
	tracked, untracked := updating("tracked", true, update), updating("untracked", false, update)
	byHand := updating("an outbox row by a second statement", false, `BEGIN;
		`+update+`RETURNING to_json(users) AS payload \gset
		INSERT INTO outbox (topic, payload) VALUES ('users', :payload);
		COMMIT`)
	inOne := updating("an outbox row in the same statement", false,
		`WITH changed AS (`+update+` RETURNING *) INSERT INTO outbox (topic, payload) SELECT 'users', to_jsonb(changed) FROM changed`)
	r, err := l.compete(ctx, tracked, byHand, inOne, untracked)
	const title = "Single-row updates of a tracked table"
	return slices.Concat(
		r.versus(title, transactionRate, tracked.name, byHand.name, atLeast(0.8)),
		r.versus("", transactionRate, tracked.name, inOne.name, atLeast(0.8), untracked.name)), err
}

func trackedBulkUpdate(ctx context.Context, l *lab) (rows []row, _ error) {
	job := func(ctx context.Context, db *database) (sample, error) {
		began := time.Now()
		err := db.exec(ctx, updateUsers)
		return sample{wallTime: milliseconds(time.Since(began))}, err
	}
	for _, table := range []struct {
		title      string
		statements []string
	}{{"with an index on its scope", []string{indexUsers}}, {"with only its key's index", nil}} {
		tracked, untracked := l.writing("tracked", true, job, table.statements...), l.writing("untracked", false, job, table.statements...)
		r, err := l.compete(ctx, tracked, untracked)
		if err != nil {
			return nil, err
		}
		title := fmt.Sprintf("An update of %s rows of a tracked table %s", grouped(l.scaled(trackedRows)), table.title)
		rows = append(rows, r.versus(title, wallTime, tracked.name, untracked.name, atMost(3))...)
	}
	return rows, nil
}
