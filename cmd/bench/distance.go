package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// roundTrip is what the link adds between PostgreSQL and everything else.
const roundTrip = 2 * time.Millisecond

// atDistance runs a measure with the link open. A relay's own wake-ups take time too, so
// they are measured first, and it then holds bytes back for that much less.
func atDistance(run func(context.Context, *lab) ([]row, error)) func(context.Context, *lab) ([]row, error) {
	return func(ctx context.Context, l *lab) ([]row, error) {
		excess, err := l.linkExcess(ctx)
		if err != nil {
			return nil, err
		}
		if l.link, err = rig.OpenDelay(l.server.Addr(), roundTrip-excess); err != nil {
			return nil, err
		}
		defer l.link.Close()
		return run(ctx, l)
	}
}

// linkExcess is how much more than it should a link adds. It is capped, lest a busy moment shorten the link.
func (l *lab) linkExcess(ctx context.Context) (time.Duration, error) {
	link, err := rig.OpenDelay(l.server.Addr(), roundTrip)
	if err != nil {
		return 0, err
	}
	defer link.Close()
	far, farErr := l.ping("", link.Addr()).trial(ctx)
	near, nearErr := l.ping("", l.server.Addr()).trial(ctx)
	added := time.Duration((far[p50] - near[p50]) * float64(time.Millisecond))
	return min(max(0, added-roundTrip), roundTrip/8), errors.Join(farErr, nearErr)
}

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
	link, loopback := l.ping("the link", l.link.Addr()), l.ping("on loopback", l.server.Addr())
	contenders, designs := []contender{link, loopback, rival.running(l, job)}, farDesigns(sidecarFeed.read)
	for _, d := range designs {
		contenders = append(contenders, d.running(l, job))
	}
	r, err := l.compete(ctx, contenders...)
	rows := r.versus("`SELECT 1` across the link of 2 ms, p50", p50, link.name, loopback.name, target{})
	for i, t := range [len(designs)]target{atMost(1.3), atMost(2.2)} {
		rows = slices.Concat(rows, r.versus("Delivery at 2 ms, to "+designs[i].name+", p50", p50, designs[i].name, rival.name, t))
	}
	return rows, err
}

// ping shows what a round trip to addr really takes.
func (l *lab) ping(name, addr string) contender {
	return contender{name: name, trial: func(ctx context.Context) (sample, error) {
		conn, err := pgx.Connect(ctx, l.server.DSNAt(addr, "postgres"))
		if err != nil {
			return nil, err
		}
		defer conn.Close(ctx)
		return lightLoad(ctx, l.duration()/4, func(ctx context.Context) (time.Duration, error) {
			sent := time.Now()
			_, err := conn.Exec(ctx, "SELECT 1")
			return time.Since(sent), err
		})
	}}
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
