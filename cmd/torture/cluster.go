package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/scratch"
)

//go:embed schema.sql
var schema string

const (
	feedName = "events"
	// sidecarCount is the number of full sidecars.
	sidecarCount = 3
	// The first farSidecars are roundTrip from the database, so that they read ahead of commits.
	farSidecars = 2
	roundTrip   = time.Millisecond
	// applicationName tells the test's own connections from the sidecars'.
	applicationName = "torture"
)

var everySidecar = []int{0, 1, 2}

// cluster is PostgreSQL and the sidecars. Writers and sidecars reach the database
// only through links, so cutting those stops everything that they can learn of.
type cluster struct {
	binary string
	// fleet says that the binary has followers, feed patterns, tracking, the guard and sinks, which the first release lacks.
	fleet bool
	dir   *scratch.Dir
	// sidecars are the full ones.
	sidecars  []*rig.Sidecar
	followers []follower
	destinations
	// links lead to the database: one for each full sidecar, one for the writers that
	// bypass them, and then one for each follower.
	links []*rig.Link
	// delays stand between the far sidecars and their links.
	delays []*rig.Delay

	// history is held to replace primary or its data, and to prune under load.
	history sync.Mutex
	primary *pgtest.Server
	// retiredLogs is what the earlier primaries logged.
	retiredLogs string
}

func (c *cluster) start(ctx context.Context, setup bool) (err error) {
	if c.primary, err = pgtest.Start(pgtest.Options{}); err != nil {
		return err
	}
	if err := c.exec(ctx, schema); err != nil {
		return err
	}
	if setup {
		if err := c.gapless("setup"); err != nil {
			return err
		}
	}
	if c.fleet {
		if err := errors.Join(c.run("track", "teams", "members", "receipts", "--scope", "team"), c.run("setup", "--feed", outboxFeed), c.destinations.start()); err != nil {
			return err
		}
	}
	for range sidecarCount + 1 {
		link, err := rig.OpenLink(c.primary.Addr())
		if err != nil {
			return err
		}
		c.links = append(c.links, link)
	}
	if c.dir, err = scratch.New("gapless-torture-"); err != nil {
		return err
	}
	for i, link := range c.links[:sidecarCount] {
		settings := fmt.Sprintf("feeds: [{table: events, key: item}%s]\nlease: %s\n", c.spareSettings(i), lease)
		if c.fleet && i < sidecarsWithSpares {
			settings += c.sinkSettings()
		}
		sidecar, err := c.serve(link, settings)
		if err != nil {
			return err
		}
		c.sidecars = append(c.sidecars, sidecar)
	}
	return c.startFollowers()
}

// serve starts a sidecar that reaches the database by link.
func (c *cluster) serve(link *rig.Link, settings string) (*rig.Sidecar, error) {
	config := c.dir.Path(fmt.Sprint(len(c.entrances()), ".yaml"))
	if err := os.WriteFile(config, []byte(settings+"drain_timeout: 1s\n"), 0o600); err != nil {
		return nil, err
	}
	upstream := link.Addr()
	if len(c.sidecars) < farSidecars && runtime.GOOS == "linux" {
		delay, err := rig.OpenDelay(upstream, roundTrip)
		if err != nil {
			return nil, err
		}
		c.delays, upstream = append(c.delays, delay), delay.Addr()
	}
	return rig.Command{Binary: c.binary, Args: []string{"--config", config, "--upstream", dsnAt(upstream)}}.Serve()
}

// entrances lists the full sidecars and then the followers. Reports number them so.
func (c *cluster) entrances() []*rig.Sidecar {
	all := slices.Clone(c.sidecars)
	for _, f := range c.followers {
		all = append(all, f.Sidecar)
	}
	return all
}

func (c *cluster) close() error {
	for _, sidecar := range c.entrances() {
		sidecar.Kill()
	}
	c.destinations.close()
	links := c.links
	for _, f := range c.followers {
		links = slices.Concat(links, f.uplinks)
	}
	for _, link := range links {
		link.Close()
	}
	for _, delay := range c.delays {
		delay.Close()
	}
	var err error
	if c.dir != nil {
		err = c.dir.Remove()
	}
	if c.primary != nil {
		err = errors.Join(err, c.primary.Close())
	}
	return err
}

func dsnAt(addr string) string { return "postgres://postgres@" + addr + "/postgres?sslmode=disable" }

// bypass returns the address for writers that use no sidecar.
func (c *cluster) bypass() string { return c.links[sidecarCount].Addr() }

// anyRoute returns the address of a sidecar's or a follower's proxy, or the bypass.
func (c *cluster) anyRoute(random *rand.Rand) string {
	entrances := c.entrances()
	if route := random.IntN(len(entrances) + 2); route < len(entrances) {
		return entrances[route].ProxyAddr
	}
	return c.bypass()
}

func connect(ctx context.Context, addr string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, dsnAt(addr)+"&application_name="+applicationName)
}

// withConn calls use with a connection to addr.
func withConn(ctx context.Context, addr string, use func(*pgx.Conn) error) error {
	conn, err := connect(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(conn)
}

// exec runs sql on the primary, by no link.
func (c *cluster) exec(ctx context.Context, sql string, args ...any) error {
	return withConn(ctx, c.primary.Addr(), func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql, args...)
		return err
	})
}

// scan runs a query for one row on the primary, by no link.
func (c *cluster) scan(ctx context.Context, sql string, into ...any) error {
	return withConn(ctx, c.primary.Addr(), func(conn *pgx.Conn) error { return conn.QueryRow(ctx, sql).Scan(into...) })
}

// gapless is run for a command on the feed under test.
func (c *cluster) gapless(args ...string) error { return c.run(append(args, "--feed", feedName)...) }

// run runs a command of the binary on the primary, by no link.
func (c *cluster) run(args ...string) error {
	process, err := rig.Command{Binary: c.binary, Args: append(args, "--upstream", c.primary.DSN())}.Start()
	if err != nil {
		return err
	}
	if process.Status() != 0 {
		return fmt.Errorf("gapless %s: %s", args[0], process.Stderr())
	}
	return nil
}

// isolated runs change while no writer or sidecar can reach the database.
func (c *cluster) isolated(change func() error) error {
	for _, link := range c.links {
		link.Cut()
	}
	err := change()
	for _, link := range c.links {
		link.Retarget(c.primary.Addr())
		link.Heal()
	}
	return err
}

// sidecarFault returns the first crash or data race of any sidecar.
func (c *cluster) sidecarFault() error {
	for _, sidecar := range c.entrances() {
		if err := rig.Fault(sidecar.Log()); err != nil {
			return err
		}
	}
	return nil
}
