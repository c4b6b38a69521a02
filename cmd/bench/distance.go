package main

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// roundTrip is what the link adds between PostgreSQL and everything else.
const roundTrip = 2 * time.Millisecond

// far returns the same database, as it is reached across the link. The measure's own connection stays direct.
func (db *database) far() *database {
	distant := *db
	distant.addr = db.lab.link.Addr()
	return &distant
}

// farDesigns has Gapless at a distance: with its subscriber on the writer's sidecar and on another, and then both without `setup`.
func farDesigns(read reader) [4]design {
	return [4]design{
		{name: "the writer's sidecar", route: gapless, read: read, far: true, setup: true},
		{name: "another sidecar", route: gapless, read: read, far: true, setup: true, apart: true},
		{name: "the writer's sidecar, without `setup`", route: gapless, read: read, far: true},
		{name: "another sidecar, without `setup`", route: gapless, read: read, far: true, apart: true},
	}
}

// farLatency is deliveryLatency across the link, which pgoutput's writer and its replication connection cross too.
func farLatency(ctx context.Context, l *lab) ([]row, error) {
	job := func(ctx context.Context, p *pipeline) (sample, error) { return l.warmLightLoad(ctx, p.deliver) }
	rival := design{name: "`pgoutput`", route: direct, read: pgoutput, far: true}
	link := contender{name: "the link", trial: l.linkRoundTrip}
	contenders, designs := []contender{link, rival.running(l, job)}, farDesigns(sidecarFeed.read)
	for _, d := range designs {
		contenders = append(contenders, d.running(l, job))
	}
	r, err := l.compete(ctx, contenders...)
	rows := []row{r.figure("`SELECT 1` across the link of 2 ms, p50", link.name, p50, target{})}
	for i, t := range [len(designs)]target{atMost(1.3), atMost(2.2)} {
		rows = slices.Concat(rows, r.versus("Delivery at 2 ms, to "+designs[i].name+", p50", p50, designs[i].name, rival.name, t))
	}
	return rows, err
}

func (l *lab) linkRoundTrip(ctx context.Context) (sample, error) {
	conn, err := pgx.Connect(ctx, l.server.DSNAt(l.link.Addr(), "postgres"))
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	return lightLoad(ctx, l.duration()/4, func(ctx context.Context) (time.Duration, error) {
		sent := time.Now()
		_, err := conn.Exec(ctx, "SELECT 1")
		return time.Since(sent), err
	})
}

// farWait times both kinds of COMMIT in one trial, so that they share their sidecars and their cache.
func farWait(ctx context.Context, l *lab) ([]row, error) {
	unwaited := metric{"unwaited p50", "ms"}
	job := func(ctx context.Context, p *pipeline) (sample, error) {
		if err := p.setWait(ctx, "all"); err != nil {
			return nil, err
		}
		on, err := l.warmLightLoad(ctx, p.timeWaitedCommit)
		if err != nil {
			return nil, err
		}
		if err := p.setWait(ctx, "off"); err != nil {
			return nil, err
		}
		off, err := lightLoad(ctx, l.duration()/2, p.timeCommit)
		return sample{p50: on[p50], unwaited: off[p50]}, err
	}
	var contenders []contender
	designs := farDesigns(goClient("cache"))
	for _, d := range designs {
		contenders = append(contenders, d.running(l, job))
	}
	r, err := l.compete(ctx, contenders...)
	var rows []row
	for i, t := range [len(designs)]target{atMost(1.5), atMost(3.2)} {
		name := designs[i].name
		without := r.of(name, unwaited)
		without.name = "unwaited"
		rows = append(rows, row{"A waited `COMMIT` at 2 ms, with the cache on " + name + ", p50", r.of(name, p50), without, t})
	}
	return rows, err
}
