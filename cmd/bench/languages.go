package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/sdks"
	"github.com/gapless-feed/gapless/sdk/conformance"
)

// These measures run each language's mirror as the conformance suite does: installed from its
// package, in a new process for each trial, whose own start is not timed.

const (
	languageRows = 100_000
	snapshotPath = "/v1/feeds/" + changesFeed + "/snapshot"
)

// inDriver gives job a driver that has started and is waiting for a request.
func inDriver(client sdks.Client, job func(*sdks.Driver) (sample, error)) (sample, error) {
	command, err := client.Command()
	if err != nil {
		return nil, err
	}
	driver, err := sdks.StartDriver(command)
	if err != nil {
		return nil, err
	}
	defer driver.Kill()
	var s sample
	if _, err = driver.Ask(conformance.Request{Do: conformance.Changes}); err == nil {
		s, err = job(driver)
	}
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, driver.Log())
	}
	return s, nil
}

func usersMirror(via *relay, name string) conformance.Request {
	return conformance.Request{Do: conformance.Mirror, URL: via.url, Feed: changesFeed, Name: name, Tables: []string{"users"}}
}

func getUser(driver *sdks.Driver, id int) (conformance.Row, error) {
	answer, err := driver.Do(conformance.Request{Do: conformance.Get, Table: "users", Key: fmt.Sprint(id)})
	if err != nil || len(answer.Rows) != 1 {
		return conformance.Row{}, fmt.Errorf("the mirror lacks user %d: %w", id, err)
	}
	return answer.Rows[0], nil
}

// languageLoads times a mirror from its making to its first view, so PostgreSQL's and the
// sidecar's work is included. Its rival has the same lines in memory already, and only parses and keeps each.
func languageLoads(ctx context.Context, l *lab) (table []row, _ error) {
	rows := l.scaled(languageRows)
	db, err := l.mirrored(ctx, rows)
	if err != nil {
		return nil, err
	}
	via, err := serveChanges(ctx, db)
	if err != nil {
		return nil, err
	}
	defer via.stop()
	snapshot, err := via.get(ctx, snapshotPath)
	if err != nil {
		return nil, err
	}
	file, err := l.writeFile(string(snapshot))
	if err != nil {
		return nil, err
	}
	for _, client := range sdks.Clients {
		load := contender{name: "the " + client.Name + " mirror", trial: func(context.Context) (sample, error) {
			return inDriver(client, func(driver *sdks.Driver) (sample, error) { return timeLoads(driver, via, rows) })
		}}
		parse := contender{name: "its language's JSON parser", trial: func(context.Context) (sample, error) {
			return inDriver(client, func(driver *sdks.Driver) (sample, error) {
				answer, err := driver.Do(conformance.Request{Do: conformance.Parse, File: file})
				return sample{wallTime: answer.MS}, err
			})
		}}
		download := contender{name: "only downloading the snapshot", extra: true, trial: func(ctx context.Context) (sample, error) {
			began := time.Now()
			_, err := via.get(ctx, snapshotPath)
			return sample{wallTime: milliseconds(time.Since(began))}, err
		}}
		r, err := l.compete(ctx, load, parse, download)
		if err != nil {
			return nil, err
		}
		table = append(table, r.versus("Loading "+grouped(rows)+" rows into "+load.name, wallTime, load.name, parse.name, atMost(2), download.name)...)
		table = append(table, row{title: "A second time in the same process", subject: r.of(load.name, secondLoad), against: r.of(parse.name, wallTime)})
	}
	return table, nil
}

// secondLoad leaves out what a runtime does once, such as loading and compiling its HTTP client.
var secondLoad = metric{"second time", "ms"}

func timeLoads(driver *sdks.Driver, via *relay, rows int) (sample, error) {
	s := sample{}
	for _, load := range []metric{wallTime, secondLoad} {
		began := time.Now()
		_, err := driver.Do(usersMirror(via, ""))
		if err == nil {
			_, err = getUser(driver, rows)
		}
		if s[load] = milliseconds(time.Since(began)); err == nil {
			_, err = driver.Do(conformance.Request{Do: conformance.Close})
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// languageWaits times the COMMIT of one update, which waits for one mirror of the whole table.
func languageWaits(ctx context.Context, l *lab) (table []row, _ error) {
	db, err := l.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	defer db.drop(ctx)
	if err = db.addUsers(ctx, "users", l.scaled(languageRows), 100); err == nil {
		err = db.track(ctx, "users")
	}
	if err != nil {
		return nil, err
	}
	via, err := serveChanges(ctx, db)
	if err != nil {
		return nil, err
	}
	defer via.stop()
	var mirrors []contender
	for _, client := range sdks.Clients {
		mirrors = append(mirrors, contender{name: "the " + client.Name + " mirror", trial: func(ctx context.Context) (sample, error) {
			return inDriver(client, func(driver *sdks.Driver) (sample, error) { return l.timeWaits(ctx, driver, via) })
		}})
	}
	r, err := l.compete(ctx, mirrors...)
	for _, other := range mirrors[1:] {
		table = append(table, r.versus("`COMMIT` that waits for "+other.name+", p50", p50, other.name, mirrors[0].name, atMost(2))...)
	}
	return table, err
}

// timeWaits reads the mirror after each commit, and fails if that lacks it.
func (l *lab) timeWaits(ctx context.Context, driver *sdks.Driver, via *relay) (sample, error) {
	if _, err := driver.Do(usersMirror(via, "cache")); err != nil {
		return nil, err
	}
	writer, err := pgx.Connect(ctx, via.dsn+"&options=-cgapless.wait%3Dcache")
	if err != nil {
		return nil, err
	}
	defer writer.Close(ctx)
	s, err := l.warmLightLoad(ctx, func(ctx context.Context) (time.Duration, error) {
		name := l.unique("user ")
		sent, err := commitAfter(ctx, writer, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `UPDATE users SET name = $1 WHERE id = 1`, name)
			return err
		})
		if err != nil {
			return 0, err
		}
		took := time.Since(sent)
		user, err := getUser(driver, 1)
		if err == nil && user.Name != name {
			err = fmt.Errorf("COMMIT returned before the mirror had %s", name)
		}
		return took, err
	})
	if err == nil {
		_, err = driver.Do(conformance.Request{Do: conformance.Close})
	}
	return s, err
}
