package integration

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const briefLease = 2 * time.Second

// briefLeases returns two sidecars, and a writer that waits on the first.
func briefLeases(t *testing.T) (here, there *waitSidecar, writer *warnedConn) {
	db := registerDatabase(t)
	here, there = serveWaits(t, db, "--lease", briefLease.String()), serveWaits(t, db, "--lease", briefLease.String())
	return here, there, here.connect(t, waitAllOption)
}

// The exact delays are pinned on a simulated clock, in package confirm.
func TestFailedSubscriberDelaysWritersOnce(t *testing.T) {
	t.Parallel()
	t.Run("dead", func(t *testing.T) {
		t.Parallel()
		here, there, writer := briefLeases(t)
		dead := there.join("dead", "")
		sent := time.Now()
		_, batch := dead.fetch()
		writer.set(t, 1)
		if took := time.Since(sent); took < time.Duration(batch.LeaseMS)*time.Millisecond || took > 3*briefLease {
			t.Errorf("the write returned %v after a lease of %d ms", took, batch.LeaseMS)
		}
		here.confirms(`"all"`)
		here.cannotComplete(`["dead"]`, "dead")
	})
	t.Run("renewing without advancing", func(t *testing.T) {
		t.Parallel()
		here, there, _ := briefLeases(t)
		stuck := there.join("stuck", "")
		here.db.Exec(t, setRegisterZero, 1)
		rig.Eventually(t, "a wait passes", func() bool {
			stuck.fetch()
			return here.wait(`"all"`, 100*time.Millisecond).status == http.StatusOK
		})
		if _, batch := stuck.fetch(); batch.LeaseMS != 0 || len(batch.Events) != 1 {
			t.Errorf("then it was answered %+v; want its event and no lease", batch)
		}
		stuck.catchUp()
		here.confirms(`"all"`, "stuck")
	})
	t.Run("stuck in its handler", func(t *testing.T) {
		t.Parallel()
		_, there, writer := briefLeases(t)
		cache := there.cache("stuck")
		cache.gate.Lock()
		writer.set(t, 1)
		_, err := cache.read(0)
		cache.gate.Unlock()
		if !errors.Is(err, client.ErrStale) {
			t.Fatalf("after the write a read gave %v", err)
		}
		rig.Eventually(t, "it serves again", func() bool { return cache.Fresh() == nil })
		cache.mustHold(t, 1)
	})
}

// Leases here outlast the wait's timeout, so any delay shows as a warning.
func TestClosedAndBootingSubscribersDelayNobody(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	here, there := serveWaits(t, db), serveWaits(t, db)
	writer := here.connect(t, waitAllOption)
	pgtest.Must(t, there.cache("closed").Close())
	writer.set(t, 1)

	loading := make(chan struct{})
	booting, err := quietClient(t, there.URL()).Subscribe("events", client.Handler{
		Load:  func(ctx context.Context) error { close(loading); <-ctx.Done(); return nil },
		Apply: func(context.Context, client.Batch) error { return nil },
	}, client.Options{Name: "booting"})
	pgtest.Must(t, err)
	go func() { _ = booting.Run(t.Context()) }()
	<-loading
	writer.set(t, 2)

	replaying := &handSubscriber{at: there, name: "replaying", cursor: "oldest"}
	if status, batch := replaying.fetch("limit=1"); status != http.StatusOK || batch.LeaseMS != 0 {
		t.Fatalf("a replay was answered %d, %+v", status, batch)
	}
	writer.set(t, 3)
}

func TestIdleCacheNeverGoesStale(t *testing.T) {
	t.Parallel()
	_, there, _ := briefLeases(t)
	cache := there.cache("idle")
	for began := time.Now(); time.Since(began) < 5*briefLease/2; time.Sleep(time.Millisecond) {
		if err := cache.Fresh(); err != nil {
			t.Fatalf("after %v: %v", time.Since(began), err)
		}
	}
}

func TestKilledSidecarDelaysNobodyOnceItsCacheHasMoved(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	here, there := serveWaits(t, db), serveWaits(t, db)
	cache := startRegisterCache(t, "mobile", there.URL(), here.URL())
	pgtest.Must(t, cache.Sync(t.Context()))
	there.Kill()
	here.connect(t, waitAllOption).set(t, 1)
	cache.mustHold(t, 1)
}

func TestRestartedSidecarHonoursTheLeasesThatItForgot(t *testing.T) {
	t.Parallel()
	s := serveWaits(t, registerDatabase(t), "--lease", briefLease.String())
	link := rig.NewLink(t, s.HTTPAddr)
	cache := startRegisterCache(t, "cut off", "http://"+link.Addr())
	pgtest.Must(t, cache.Sync(t.Context()))
	link.Cut()
	pgtest.Must(t, s.Restart())
	s.connect(t, waitAllOption).set(t, 1)
	if value, err := cache.read(0); !errors.Is(err, client.ErrStale) {
		t.Fatalf("after the write the cache served %d, %v", value, err)
	}
}

func TestCutOffSidecarLetsItsCachesGoStale(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	link := rig.NewLink(t, db.Server.Addr())
	here := serveWaits(t, db, "--lease", "1s")
	there := serveWaits(t, db, "--lease", briefLease.String(), "--upstream", db.DSNAt(link.Addr()))
	cache := there.cache("far")
	link.Stall()
	here.connect(t, waitAllOption).set(t, 1)
	if value, err := cache.read(0); !errors.Is(err, client.ErrStale) {
		t.Fatalf("after the write the cache served %d, %v", value, err)
	}
	link.Heal()
	rig.Eventually(t, "it serves again", func() bool { return cache.Fresh() == nil })
	cache.mustHold(t, 1)
}

func TestWaitsHoldAcrossARestartAndAFailover(t *testing.T) {
	t.Parallel()
	primary := pgtest.NewServer(t, pgtest.Options{})
	db := primary.Database(t)
	db.Exec(t, registerSchema)
	standby, link := pgtest.NewStandby(t, primary), rig.NewLink(t, primary.Addr())
	args := []string{"--lease", "1s", "--upstream", db.DSNAt(link.Addr())}
	here, there := serveWaits(t, db, args...), serveWaits(t, db, args...)
	cache := there.cache("far")
	cache.pause.Store(int64(50 * time.Millisecond))
	writeAndRead := func(value int64) {
		here.connect(t, waitAllOption).set(t, value)
		if got, err := cache.read(0); err == nil && got != value {
			t.Fatalf("after writing %d the cache served %d", value, got)
		}
		rig.Eventually(t, "it is waited for again", func() bool { return len(here.wait(`"all"`, time.Second).Confirmed) == 1 })
	}

	pgtest.Must(t, primary.Restart())
	writeAndRead(1)

	pgtest.Must(t, standby.CatchUp(primary))
	pgtest.Must(t, primary.Crash())
	pgtest.Must(t, standby.Promote())
	link.Retarget(standby.Addr())
	writeAndRead(2)
}
