package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
)

// noticePatience is how long a sidecar may go on serving a cursor that a breach has spoiled.
const noticePatience = 5 * time.Second

// breach calls play, which breaks the premise and puts it right. What it commits is
// owed only once the sidecars have noticed. That is when each has refused a cursor
// from before the breach, or has delivered to it all the same.
func (s *stage) breach(play func()) {
	var probes []*subscriber
	for i := range s.cluster.sidecars {
		probe := &subscriber{style: style{name: "a probe"}, origin: fromNow, sidecars: s.cluster.sidecars, at: i}
		s.do(func() error { return await(s.ctx, "a cursor", func() bool { return probe.step(s.ctx, true) }) })
		probes = append(probes, probe)
	}
	began, before := now(), len(s.written)
	play()
	written := s.written[before:]
	s.do(func() error {
		return together(probes, func(probe *subscriber) error { return s.awaitNotice(probe, written) })
	})
	if s.record.noticed == nil {
		s.record.noticed = map[txnID]moment{}
	}
	for _, txn := range written {
		s.record.noticed[txn] = now()
	}
	s.cue()
	s.record.breaches = append(s.record.breaches, span{began, now()})
}

// awaitNotice also returns if the sidecar serves the probe for too long. The checker
// then finds what the subscribers lack.
func (s *stage) awaitNotice(probe *subscriber, written []txnID) error {
	l := probe.current
	lacks := func(txn txnID) bool {
		return !slices.ContainsFunc(l.received, func(got delivery) bool { return got.txn == txn })
	}
	deadline := time.Now().Add(noticePatience)
	return await(s.ctx, fmt.Sprintf("sidecar %d to answer after the breach", probe.at), func() bool {
		late := time.Now().After(deadline)
		served := probe.step(s.ctx, true)
		switch {
		case l.refusal != nil:
			s.record.note("  sidecar %d has noticed", probe.at)
		case !slices.ContainsFunc(written, lacks):
			s.record.note("  sidecar %d has delivered", probe.at)
		case served && late:
			s.record.note("  sidecar %d has not noticed in %v", probe.at, noticePatience)
		default:
			return false
		}
		return true
	})
}

// makeRoomBelow leaves at least three pruned ids below some rows. It returns the first
// of those ids, and the id of the top row.
func (s *stage) makeRoomBelow() (first, top int64) {
	ids := s.commit(6)
	s.cue()
	s.delete(removal{sql: deleteThrough(ids[3])})
	s.cue()
	return ids[0], ids[5]
}

func (s *stage) restartSequence() {
	first, top := s.makeRoomBelow()
	if s.coin() {
		first = 1
	}
	s.breach(func() {
		how := s.oneOf(watching, down)
		s.while(how, s.someSidecars(), func() {
			s.exec("ALTER SEQUENCE events_id_seq RESTART WITH %d", first)
			s.commit(3)
			if how == watching {
				s.maybeCue()
			}
			s.exec("ALTER SEQUENCE events_id_seq RESTART WITH %d", top+1)
		})
		s.commit(s.random.IntN(2))
	})
}

// setSequenceBack leaves no trace in the catalog, so each sidecar must read while the
// sequence is behind.
func (s *stage) setSequenceBack() {
	first, top := s.makeRoomBelow()
	s.breach(func() {
		s.exec("SELECT setval('events_id_seq', %d, false)", first)
		s.commit(3)
		for i, sidecar := range s.cluster.sidecars {
			s.do(func() error {
				return await(s.ctx, fmt.Sprintf("sidecar %d to read the sequence", i), func() bool {
					if readFresh(s.ctx, sidecar) == nil {
						return true
					}
					status, err := feedStatus(s.ctx, sidecar)
					return err == nil && status.State == api.StateRefused
				})
			})
		}
		s.maybeCue()
		s.exec("SELECT setval('events_id_seq', %d)", top)
		s.commit(s.random.IntN(2))
	})
}

// swapDefault moves from a sequence that is ahead of the rows, as a shared one is, to a
// new one. A holder of the new sequence does not show in the locks of the old.
func (s *stage) swapDefault() {
	top := s.commit(1)[0]
	s.exec("SELECT setval('events_id_seq', %d)", top+100)
	s.cue()
	s.breach(func() {
		var late holder
		s.while(s.oneOf(watching, watching, down), s.someSidecars(), func() {
			s.exec("ALTER SEQUENCE events_id_seq OWNED BY NONE; CREATE SEQUENCE successor START %d OWNED BY events.id; "+
				"ALTER TABLE events ALTER id SET DEFAULT nextval('successor')", top+1)
			late = s.hold(s.cluster.bypass())
			s.commit(1)
		})
		s.cue()
		s.linger(300 * time.Millisecond)
		s.cue()
		s.end(late, true)
		s.exec("DROP SEQUENCE events_id_seq; ALTER SEQUENCE successor RENAME TO events_id_seq")
	})
}

// commitAtDeadID does as an ORM that retries with the id of an attempt that it rolled back.
func (s *stage) commitAtDeadID() {
	attempt := s.hold(s.route())
	s.end(attempt, false)
	s.commit(1)
	sidecar := s.cluster.sidecars[s.random.IntN(sidecarCount)]
	s.do(func() error {
		return errors.Join(s.awaitNoGaps(s.ctx), await(s.ctx, fmt.Sprintf("id %d to be proven dead", attempt.eventID), func() bool {
			status, err := feedStatus(s.ctx, sidecar)
			return err == nil && status.Dead.Contains(attempt.eventID)
		}))
	})
	s.cue()
	s.breach(func() {
		s.do(func() error {
			s.record.note("  a proxied writer commits %d", attempt.eventID)
			return withConn(s.ctx, sidecar.ProxyAddr, func(conn *pgx.Conn) error {
				t := s.begin(conn)
				return s.record.commit(t.id, func() error {
					t.exec(s.ctx, "INSERT INTO events (id, txn) VALUES ($1, $2) RETURNING id", attempt.eventID, t.id)
					return t.err
				})
			})
		})
	})
}
