package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/idset"
)

// design is a way for events to travel from writers to a subscriber.
type design struct {
	name  string
	route route
	read  reader
	// setup installs Gapless's triggers.
	setup bool
	// far puts the link between PostgreSQL and everything else.
	far bool
	// apart gives the subscriber a relay of its own.
	apart bool
	// lossy makes lost events a figure instead of a failure.
	lossy bool
}

var (
	sidecarFeed   = design{name: "Gapless", route: gapless, read: goClient("")}
	sidecarSetUp  = design{name: "Gapless after `setup`", route: gapless, read: goClient(""), setup: true}
	sidecarStream = design{name: "Gapless, read from `/stream`", route: gapless, read: stream}
)

// pipeline is a design that is running, on a fresh database.
type pipeline struct {
	design

	db    *database
	via   *relay
	tally *tally
	// writer is a connection by way of the relay.
	writer *pgx.Conn
}

// with runs job on the design. A first event has by then gone all the way through.
func (d design) with(ctx context.Context, l *lab, job func(*pipeline) error) (err error) {
	p := &pipeline{design: d}
	if p.db, err = l.newDatabase(ctx); err != nil {
		return err
	}
	defer p.db.drop(ctx)
	if d.setup {
		if _, err := output(ctx, l.binary, "setup", "--upstream", p.db.dsn(), "--feed", feedName); err != nil {
			return err
		}
	}
	if d.far {
		p.db = p.db.far()
	}
	if p.via, err = d.route.start(ctx, p.db); err != nil {
		return err
	}
	defer p.via.stop()
	source := p.via
	if d.apart {
		if source, err = d.route.start(ctx, p.db); err != nil {
			return err
		}
		defer source.stop()
	}
	ctx, unsubscribe := context.WithCancel(ctx)
	defer unsubscribe()
	if p.tally, err = d.read.subscribe(ctx, p.db, source); err != nil {
		return err
	}
	if p.writer, err = pgx.Connect(ctx, p.via.dsn); err != nil {
		return err
	}
	defer p.writer.Close(ctx)
	if _, err := p.deliver(ctx); err != nil {
		return err
	}
	return job(p)
}

// running makes a contender of a job on the design, whose subscriber must then
// hold exactly the table.
func (d design) running(l *lab, job func(context.Context, *pipeline) (sample, error)) contender {
	return contender{name: d.name, trial: func(ctx context.Context) (s sample, err error) {
		err = d.with(ctx, l, func(p *pipeline) error {
			if s, err = job(ctx, p); err != nil {
				return err
			}
			_, _, err = p.settle(ctx)
			return err
		})
		return s, err
	}}
}

// settle waits for the subscriber to have all that it will get. It returns when
// that was, and the table's ids.
func (p *pipeline) settle(ctx context.Context) (at time.Time, table idset.Set, err error) {
	if table, err = p.db.committed(ctx, feedName); err != nil {
		return at, table, err
	}
	if p.lossy {
		at, err = p.tally.awaitID(ctx, table.Max())
	} else {
		at, err = p.tally.awaitExactly(ctx, table)
	}
	return at, table, err
}

// commit writes one event, and returns when its COMMIT was sent.
func (p *pipeline) commit(ctx context.Context) (id int64, sent time.Time, err error) {
	sent, err = commitAfter(ctx, p.writer, func(tx pgx.Tx) error { return tx.QueryRow(ctx, insertEvent).Scan(&id) })
	return id, sent, err
}

// commitAfter runs write in a transaction, and returns when its COMMIT was sent.
func commitAfter(ctx context.Context, conn *pgx.Conn, write func(pgx.Tx) error) (sent time.Time, err error) {
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		err := write(tx)
		sent = time.Now()
		return err
	})
	return sent, err
}

// deliver writes one event, and times it from COMMIT sent to the subscriber.
func (p *pipeline) deliver(ctx context.Context) (time.Duration, error) {
	id, sent, err := p.commit(ctx)
	if err != nil {
		return 0, err
	}
	arrived, err := p.tally.awaitID(ctx, id)
	return arrived.Sub(sent), err
}

// holding runs job while another transaction holds an id, and then commits that.
func (p *pipeline) holding(ctx context.Context, job func() error) error {
	holder, err := pgx.Connect(ctx, p.via.dsn)
	if err != nil {
		return err
	}
	defer holder.Close(ctx)
	return pgx.BeginFunc(ctx, holder, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, insertEvent); err != nil {
			return err
		}
		return job()
	})
}

// extras makes contenders of designs that no target names, and lists their names.
func (l *lab) extras(job func(context.Context, *pipeline) (sample, error), designs ...design) (extras []contender, names []string) {
	for _, d := range designs {
		extras, names = append(extras, d.running(l, job).asExtra()), append(names, d.name)
	}
	return extras, names
}
