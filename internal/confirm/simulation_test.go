package confirm

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var seeds = flag.Int("seeds", 60, "how many seeds TestSimulation runs")

// cache is a subscriber that serves whenever its lease runs.
type cache struct {
	Member
	applied int64
	until   time.Time
	at      int
	// idleUntil is the end of a pause.
	idleUntil time.Time
	call      *call
}

// call is a request on its way through Hub.Renew.
type call struct {
	to           *sidecar
	sent         time.Time
	sub          *subscriber
	stageChanges uint64
	mustHold     int64
}

type write struct {
	*wait
	id int64
}

// simulation takes small steps in random order, so every message can be late.
type simulation struct {
	*world
	rand   *rand.Rand
	leases []time.Duration
	caches []*cache
	writes []write
	// lagUntil stops one kind of step of one sidecar for a while.
	lagUntil map[[2]int]time.Time
	// promised is the last commit that a wait has passed for, by name; "" for all.
	promised          map[string]int64
	passed, protected int
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{
		world: newWorld(t), rand: rand.New(rand.NewPCG(seed, 0)),
		lagUntil: map[[2]int]time.Time{}, promised: map[string]int64{},
	}
	for i := range 1 + s.rand.IntN(3) {
		s.leases = append(s.leases, time.Duration(300+s.rand.IntN(600))*time.Millisecond)
		s.start(s.leases[i])
	}
	// A sidecar knows the longest lease from its own setting, or from having heard it.
	for _, sc := range s.sidecars {
		s.tellLongestLease(sc)
		sc.conn.unknownLeasesEnd = later(sc.conn.unknownLeasesEnd, s.now.Add(sc.longestHorizon))
	}
	for i := range 1 + s.rand.IntN(4) {
		s.caches = append(s.caches, &cache{Member: Member{fmt.Sprint("c", i%3), fmt.Sprint(i)}, at: s.rand.IntN(len(s.sidecars))})
	}
	return s
}

func (s *simulation) tellLongestLease(sc *sidecar) {
	sc.longestHorizon = newNode(nil, slices.Max(s.leases)).horizon()
}

func (s *simulation) chance(oneIn int) bool { return s.rand.IntN(oneIn) == 0 }

func (s *simulation) soon() time.Time {
	return s.now.Add(time.Duration(s.rand.Int64N(int64(5*time.Millisecond) << s.rand.IntN(10))))
}

func (s *simulation) stepSidecar(faults bool) {
	i, action := s.rand.IntN(len(s.sidecars)), s.rand.IntN(5)
	sc := s.sidecars[i]
	switch {
	case faults && s.chance(300):
		s.lagUntil[[2]int{i, action}] = s.soon()
	case faults && s.chance(4000):
		s.replace(i)
	case faults && s.chance(2000): // the table keeps being renamed, and each sidecar notices in its own time
		sc.key = fmt.Sprint("public.name", s.rand.IntN(3))
	case s.lagUntil[[2]int{i, action}].After(s.now):
	case sc.conn == nil || faults && s.chance(4000):
		if s.chance(2) {
			sc.commit()
		}
		sc.reconnect()
	default:
		hear := func() {
			for range 1 + s.rand.IntN(6) {
				sc.hearNext()
			}
		}
		[]func(){sc.send, sc.commit, hear, sc.step, sc.readForWaits}[action]()
	}
}

// replace kills or stops a sidecar, and starts another with no memory.
func (s *simulation) replace(i int) {
	old := s.sidecars[i]
	if old.conn != nil && s.chance(2) {
		last, _ := old.farewell(s.now)
		old.sending = append(old.sending, last...)
		old.commit()
	}
	s.writes = slices.DeleteFunc(s.writes, func(w write) bool { _, there := old.waits[w.wait]; return there })
	old.frozen = true
	fresh := &sidecar{world: s.world}
	fresh.node = newNode(fresh, s.leases[i])
	s.tellLongestLease(fresh)
	s.sidecars[i] = fresh
}

func (s *simulation) stepCache(faults bool) {
	c := s.caches[s.rand.IntN(len(s.caches))]
	sc := s.sidecars[c.at]
	who := subscriberID{sc.keyOf(s.now, sc), c.Member}
	switch roll := s.rand.IntN(500); {
	case c.idleUntil.After(s.now):
	case faults && roll < 5:
		c.idleUntil = s.soon()
	case faults && roll < 10:
		c.at, c.call = s.rand.IntN(len(s.sidecars)), nil
	case faults && roll == 10:
		c.until, c.call, c.Instance = time.Time{}, nil, c.Instance+"+"
		s.sidecars[s.rand.IntN(len(s.sidecars))].leave(s.now, who)
	case faults && roll == 11:
		sc.reload(s.now, who)
		c.call = nil
	case faults && roll == 12:
		c.until, c.call, c.applied = time.Time{}, nil, c.applied/2 // restarted from an old cursor
	case c.call == nil:
		sub, _ := sc.renew(s.now, sc, who, at(c.applied))
		c.call = &call{to: sc, sent: s.now, sub: sub}
	default:
		s.continueCall(c)
	}
}

func (s *simulation) continueCall(c *cache) {
	call, sub := c.call, c.call.sub
	switch {
	case call.to.frozen:
		c.call = nil
	case call.stageChanges != 0:
		sub.finishJoin(call.stageChanges, at(call.mustHold).Position)
		call.stageChanges = 0
	case sub.stage == joinLogged && s.now.Sub(sub.joinLoggedAt) >= joinDelay:
		call.stageChanges, call.mustHold = sub.stageChanges, call.to.tail().High
	case (sub.stage == joinSent || sub.stage == joinLogged) && s.now.Sub(call.sent) < joinPatience:
	default:
		if grant := call.to.grant(s.now, sub); grant.Lease > 0 {
			c.until = later(c.until, call.sent.Add(grant.Lease))
		}
		if c.call = nil; !s.chance(4) {
			c.applied = max(c.applied, call.to.tail().High)
		}
	}
}

func (s *simulation) write() {
	var audience scope
	if s.chance(3) {
		audience.names = []string{s.caches[s.rand.IntN(len(s.caches))].Name}
	}
	sc := s.sidecars[s.rand.IntN(len(s.sidecars))]
	if s.chance(2) {
		audience.table, audience.oid = sc.keyOf(s.now, sc), sc.OID()
	}
	s.commits++
	s.writes = append(s.writes, write{sc.begin(s.now, audience), s.commits})
}

// verify holds the world to the invariant.
func (s *simulation) verify() {
	s.writes = slices.DeleteFunc(s.writes, func(w write) bool {
		if w.done && w.failedNames == nil {
			name := ""
			if w.names != nil {
				name = w.names[0]
			}
			s.promised[name] = max(s.promised[name], w.id)
			s.passed++
			s.protected += len(w.confirmed)
		}
		return w.done
	})
	for _, c := range s.caches {
		if promised := max(s.promised[""], s.promised[c.Name]); c.until.After(s.now) && c.applied < promised {
			s.tb.Fatalf("%v may serve with %d applied, after a wait passed for %d", c.Member, c.applied, promised)
		}
	}
}

func (s *simulation) run(steps int, faults bool) {
	for range steps {
		switch n := s.rand.IntN(40); {
		case n < 4:
			s.now = s.now.Add(time.Duration(s.rand.IntN(3000)) * time.Microsecond)
		case n < 12:
			s.stepCache(faults)
		case n == 12 && faults && len(s.writes) < 8:
			s.write()
		default:
			s.stepSidecar(faults)
		}
		s.verify()
	}
}

// Map order makes runs of one seed differ a little, so repeat a failure with -count.
func TestSimulation(t *testing.T) {
	passed, protected := 0, 0
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			s.run(60_000, true)
			s.run(40_000, false)
			for _, w := range s.writes {
				t.Errorf("a wait is stuck after the faults have ended: %+v", w.wait)
			}
			for _, c := range s.caches {
				if !c.until.After(s.now) {
					t.Errorf("%v has no lease after the faults have ended", c.Member)
				}
			}
			passed, protected = passed+s.passed, protected+s.protected
		})
	}
	t.Logf("%d waits passed, with %d confirmations", passed, protected)
	if !t.Failed() && protected < 10**seeds {
		t.Error("too few confirmations to show anything")
	}
}
