package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// outage bounds how long a fault is left in place.
const outage = 1500 * time.Millisecond

// nemesis breaks one thing at a time under load, and mends it.
type nemesis struct {
	*round

	random *rand.Rand
}

type fault struct {
	name   string
	inject func(nemesis, context.Context) error
}

var faults = []fault{
	{"sidecar killed", nemesis.killSidecar},
	{"all sidecars killed", nemesis.killSidecars},
	{"sidecar drained", nemesis.drainSidecar},
	{"sidecar frozen", nemesis.freezeSidecar},
	{"link stalled", nemesis.stallLink},
	{"link silent", nemesis.silenceLink},
	{"link cut", nemesis.cutLink},
	{"backends terminated", nemesis.terminateBackends},
	{"PostgreSQL restarted", nemesis.restartDatabase},
	{"PostgreSQL crashed", nemesis.crashDatabase},
	{"failover, nothing lost", nemesis.failOver},
	{"failover to a lagging standby", nemesis.failOverLossily},
	{"restore from a backup", nemesis.restore},
	{"DDL under load", nemesis.alterTable},
	{"TRUNCATE under load", nemesis.truncateTable},
}

// run injects each fault in turn. After each, the sidecars must recover by themselves.
func (n nemesis) run(ctx context.Context, faults []fault) error {
	for _, f := range faults {
		pause(ctx, n.random, outage/2)
		n.record.note("%s", f.name)
		err := f.inject(n, ctx)
		if err == nil {
			err = errors.Join(n.awaitSidecars(ctx), n.awaitFollowers(ctx))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		n.met(faultsMet, f.name)
	}
	return nil
}

func (n nemesis) anySidecar() *rig.Sidecar { return n.cluster.sidecars[n.random.IntN(sidecarCount)] }

func (n nemesis) killSidecar(ctx context.Context) error { return n.kill(ctx, n.anySidecar()) }

func (n nemesis) kill(ctx context.Context, sidecar *rig.Sidecar) error {
	sidecar.Kill()
	pause(ctx, n.random, outage)
	return sidecar.Restart()
}

func (n nemesis) killSidecars(ctx context.Context) (err error) {
	for _, sidecar := range n.cluster.sidecars {
		sidecar.Kill()
	}
	pause(ctx, n.random, outage)
	for _, sidecar := range n.cluster.sidecars {
		err = errors.Join(err, sidecar.Restart())
	}
	return err
}

func (n nemesis) drainSidecar(context.Context) error { return drain(n.anySidecar()) }

func drain(sidecar *rig.Sidecar) error { return errors.Join(sidecar.Stop(), sidecar.Restart()) }

func (n nemesis) freezeSidecar(ctx context.Context) error { return n.freeze(ctx, n.anySidecar()) }

func (n nemesis) freeze(ctx context.Context, sidecar *rig.Sidecar) error {
	sidecar.Signal(syscall.SIGSTOP)
	pause(ctx, n.random, outage)
	sidecar.Signal(syscall.SIGCONT)
	return nil
}

// breakLink breaks one sidecar's link for a while, and returns it.
func (n nemesis) breakLink(ctx context.Context, how func(*rig.Link)) *rig.Link {
	link := n.cluster.links[n.random.IntN(sidecarCount)]
	how(link)
	pause(ctx, n.random, outage)
	link.Heal()
	return link
}

func (n nemesis) stallLink(ctx context.Context) error {
	n.breakLink(ctx, (*rig.Link).Stall)
	return nil
}

func (n nemesis) cutLink(ctx context.Context) error {
	n.breakLink(ctx, (*rig.Link).Cut)
	return nil
}

// silenceLink lets no reset help the sidecar, whose writers' backends meanwhile
// hold their ids.
func (n nemesis) silenceLink(ctx context.Context) error {
	defer n.breakLink(ctx, (*rig.Link).Silence).DropSilent()
	return n.awaitSidecars(ctx)
}

func (n nemesis) terminateBackends(ctx context.Context) error {
	return n.cluster.exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND pid % 2 = $1`, n.random.IntN(2))
}

func (n nemesis) alterTable(ctx context.Context) error {
	return n.alter(ctx, alterations[n.random.IntN(len(alterations))], func() { pause(ctx, n.random, outage/2) })
}

func (n nemesis) truncateTable(ctx context.Context) error {
	n.cluster.history.Lock()
	defer n.cluster.history.Unlock()
	return retry(ctx, "TRUNCATE", func() error {
		// Its lock, even if it is rolled back, would keep the sidecars from the read that it needs.
		if err := n.letSidecarsRead(ctx); err != nil {
			return err
		}
		return n.remove(ctx, removal{sql: truncate})
	})
}

func (n nemesis) restartDatabase(context.Context) error { return n.cluster.primary.Restart() }

func (n nemesis) crashDatabase(ctx context.Context) error {
	began := now()
	err := errors.Join(n.cluster.primary.Crash(), n.cluster.primary.Start(), n.awaitSidecars(ctx))
	n.record.crashes = append(n.record.crashes, span{began, now()})
	return err
}

func (n nemesis) failOver(ctx context.Context) error {
	standby, err := n.cluster.primary.Standby()
	if err != nil {
		return err
	}
	return n.changeHistory(ctx, &n.record.failovers, func() error {
		return errors.Join(standby.CatchUp(n.cluster.primary), n.promote(standby))
	})
}

func (n nemesis) failOverLossily(ctx context.Context) error {
	standby, err := n.cluster.primary.Standby()
	if err != nil {
		return err
	}
	if err := standby.Stop(); err != nil {
		return errors.Join(err, standby.Close())
	}
	return n.loseHistory(ctx, func() error { return n.promote(standby) })
}

func (n nemesis) promote(standby *pgtest.Server) error {
	old := n.cluster.primary
	n.cluster.primary = standby
	n.cluster.retiredLogs += old.Log()
	return errors.Join(old.Close(), standby.Start(), standby.Promote())
}

func (n nemesis) restore(ctx context.Context) error {
	backup, err := n.cluster.primary.Backup()
	if err != nil {
		return err
	}
	return errors.Join(n.loseHistory(ctx, func() error { return n.cluster.primary.Restore(backup) }), backup.Remove())
}

// loseHistory lets some history be made, writes it down, and has rewind undo it.
func (n nemesis) loseHistory(ctx context.Context, rewind func() error) error {
	pause(ctx, n.random, outage)
	err := n.changeHistory(ctx, &n.record.losses, func() error {
		return errors.Join(n.record.endEra(ctx, n.cluster.primary.Addr()), rewind())
	})
	if err != nil {
		return err
	}
	return n.restartStream(ctx)
}

// changeHistory runs change with the database isolated, and adds its span to log.
//
// The pruner rests until every subscriber has shown its cursor. That steers clear
// of a stated limit: a restore on the same timeline cannot be detected once the
// rows that a cursor remembers have been written anew and pruned.
func (n nemesis) changeHistory(ctx context.Context, log *[]span, change func() error) error {
	n.cluster.history.Lock()
	defer n.cluster.history.Unlock()
	began := now()
	n.readByAll = idset.Set{} // its ids may come to be other rows'
	if err := n.cluster.isolated(change); err != nil {
		return err
	}
	if err := n.awaitSidecars(ctx); err != nil {
		return err
	}
	recovered := now()
	*log = append(*log, span{began, recovered})
	for _, s := range n.subscribers {
		if err := await(ctx, s.name+" to be served", func() bool { return moment(s.checkedAt.Load()) > recovered }); err != nil {
			return err
		}
	}
	return nil
}
