package feed

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/filter"
)

func stampOf(id int64) filter.Stamp { return filter.Scoped("", fmt.Sprint(id%3)) }

// modelSubscriber asks for batches, and holds each answer to the promise.
type modelSubscriber struct {
	w     *world
	name  string
	order api.Order
	limit int
	// filter is nil for most.
	filter *filter.Filter
	// start is how it loads; AtCursor stands for a snapshot.
	start Start

	// cursor is "" until it has loaded.
	cursor string
	// It began between loadAsked and loaded, and holds these hashes since.
	loadAsked, loaded moment
	holds             map[uint64]bool
	// gone were deleted before it began. A restore that brings one back makes no new event.
	gone map[uint64]bool

	// A request in progress is at sidecar since asked. It waits for ticket, and then has view.
	sidecar *modelSidecar
	inbox   *Inbox
	asked   moment
	ticket  Ticket
	view    *View
	// upToDate is when it last asked and was told that it was.
	upToDate moment
	// sleptOn is the view from which it got its cursor, if that left it up to date.
	sleptOn *View
}

// turn takes a request one stage further.
func (s *modelSubscriber) turn() {
	switch w := s.w; {
	case s.sidecar == nil:
		s.sidecar = w.sidecars[w.random.IntN(len(w.sidecars))]
		s.inbox, s.asked, s.ticket, s.view = s.sidecar.inbox, w.moment, 0, nil
		s.confirmWithNoRead()
		if view := s.sidecar.machine.View(); w.calm || w.oneIn(2) || view.NeedsFreshRead(new(s.request())) {
			s.ticket = s.inbox.request(s.cursor == "" || w.oneIn(2))
		} else {
			s.view = view
		}
	case s.inbox != s.sidecar.inbox:
		s.sidecar = nil
	case s.view != nil:
		s.ask(s.view.Tail)
		s.sidecar = nil
	case s.sidecar.machine.View().Ticket < s.ticket:
	case !s.sidecar.machine.View().Serving:
		s.sidecar = nil
	case s.sidecar.machine.View().Tail.Complete || s.cursor != "" || s.start == AtOldest:
		s.view = s.sidecar.machine.View()
	case s.sidecar.machine.View().State == api.StatePaused:
		s.sidecar = nil
	}
}

func (s *modelSubscriber) request() Request {
	req := Request{Start: AtCursor, Limit: s.limit, Order: s.order, Filter: s.filter}
	if s.cursor == "" {
		req.Start = max(s.start, AtOldest)
		return req
	}
	var err error
	if req.Cursor, err = cursor.Parse(s.cursor); err != nil {
		s.w.fail("%s: %v", s.name, err)
	}
	return req
}

func (s *modelSubscriber) ask(t *Tail) {
	req, reading := s.request(), s.sidecar.begin(t)
	if s.cursor == "" {
		s.holds, s.loadAsked, s.loaded = map[uint64]bool{}, s.asked, s.w.moment
		s.gone = map[uint64]bool{}
		for _, e := range s.w.db.events {
			s.gone[e.Hash] = e.deleted != never
		}
		if s.start == AtCursor {
			s.loadSnapshot(t, reading)
			return
		}
	} else if s.ticket != 0 && t.Complete {
		s.confirm(t, req.Cursor, reading, s.asked)
	}
	batch, ok := t.FromMemory(&req)
	if !ok && reading == nil {
		return
	}
	var err error
	if !ok {
		batch, err = t.FromTable(s.w.ctx, reading, &req)
	}
	if refusal, refused := errors.AsType[*RefusalError](err); refused {
		s.reload(refusal)
		return
	}
	if err != nil {
		s.w.seen["cursors that would be too large"]++
		return
	}
	s.wantWoken(batch)
	s.take(batch)
}

// wantWoken holds a batch to what the news would have told a subscriber who sleeps.
func (s *modelSubscriber) wantWoken(batch Batch) {
	if s.sleptOn != nil && s.sleptOn.Tail.Issuer == s.view.Tail.Issuer {
		if stamps, onlyRows := s.view.News(s.sleptOn); onlyRows && !slices.ContainsFunc(slices.Collect(stamps), s.filter.Passes) {
			if s.w.seen["views that a filter slept through"]++; len(batch.Events) > 0 {
				s.w.fail("%s slept through ids %s", s.name, batch.IDs)
			}
		}
	}
	if s.sleptOn = nil; s.filter != nil && s.order == "" && !batch.More {
		s.sleptOn = s.view
	}
}

func (s *modelSubscriber) loadSnapshot(t *Tail, reading *modelReading) {
	if reading == nil {
		return
	}
	c, ok, _ := t.SnapshotCursor(s.w.ctx, reading, s.sidecar.machine.View().Tail)
	// The driver reads the tail once more, so that the cursor is not ahead of its view.
	if ok && s.w.refresh(s.sidecar) {
		s.take(Batch{Events: reading.rows, Cursor: c, More: true})
	}
}

// confirm does what a wait does for the commits before a moment: if the cursor lacks nothing, it passes.
func (s *modelSubscriber) confirm(t *Tail, ack cursor.Cursor, reading *modelReading, before moment) (passed bool) {
	if ack.Issuer != t.Issuer {
		var err error
		if reading == nil {
			return false
		}
		if ack, err = t.Vouch(s.w.ctx, reading, ack); err != nil {
			return false
		}
	}
	if passed = t.Lacks(ack, t.Position) == 0; passed {
		s.w.seen["waits that passed"]++
		s.wantAllBefore(before, "a wait passed")
	}
	return passed
}

func (s *modelSubscriber) reload(refusal *RefusalError) {
	w, needed := s.w, s.w.upsets > 0
	for _, e := range w.db.events {
		skipped := s.start == AtNow && e.committed < s.loadAsked
		needed = needed || e.deleted != never && e.deleted > s.loadAsked && !s.holds[e.Hash] && !skipped
	}
	w.log("%s must reload: %s", s.name, refusal.Check)
	switch w.seen["reloads"]++; {
	case needed:
	case w.exact && w.db.files == 0: // TRUNCATE records only a span
		w.fail("%s was told to reload for nothing: %s", s.name, refusal.Why)
	default:
		w.seen["needless reloads"]++
	}
	s.cursor, s.sleptOn = "", nil
}

func (s *modelSubscriber) take(batch Batch) {
	w := s.w
	if c := batch.Cursor; w.tracing {
		w.log("%s (asked at %d) gets %q from %s, more=%v; its cursor is at %d, open %q, clear %d, since %q, behind %v, early below %d, marks %d %d %d",
			s.name, s.asked, IDsOf(batch.Events), s.sidecar.name, batch.More, c.High, c.Open, c.Clear, c.Since, c.Behind, c.EarlyBelow, c.Top.ID, c.Late.ID, c.Ahead.ID)
	}
	for _, e := range batch.Events {
		if batch.Cursor.Filter != nil && !s.filter.Passes(e.Stamp) {
			w.fail("%s got id %d, which its filter leaves out", s.name, e.ID)
		}
		if s.holds[e.Hash] {
			w.fail("%s got id %d twice", s.name, e.ID)
		}
		s.holds[e.Hash] = true
	}
	if ranges := len(batch.Cursor.Open.Ranges()); ranges > w.limits.cursor {
		w.fail("%s got a cursor with %d ranges", s.name, ranges)
	}
	w.seen["deliveries"] += len(batch.Events)
	s.cursor = batch.Cursor.String()
	if s.ticket == 0 || s.asked < w.unsettledUntil {
		return // the answer may rest on a read from before the latest upset
	}
	needs := batch.Cursor.Needs()
	for _, e := range w.db.events {
		if s.lacks(e) && e.committed < s.asked && !needs.Contains(e.ID) {
			w.fail("%s passed id %d, which it never got", s.name, e.ID)
		}
	}
	if !batch.More {
		if s.upToDate = s.asked; s.order == "" {
			s.wantAllBefore(s.asked, "it was told that it was up to date")
		}
	}
}

func (s *modelSubscriber) wantAllBefore(then moment, what string) {
	for _, e := range s.w.db.events {
		if e.committed < then && s.lacks(e) && (!e.blind || s.w.calm) && then >= s.w.unsettledUntil {
			s.w.fail("%s lacks id %d, yet %s", s.name, e.ID, what)
		}
	}
}

// lacks reports whether the subscriber is owed an event that it has not got.
func (s *modelSubscriber) lacks(e modelEvent) bool {
	switch {
	case s.holds[e.Hash], s.gone[e.Hash], !s.filter.Passes(stampOf(e.ID)):
		return false
	case s.start == AtNow:
		return e.committed > s.loaded
	case s.start == AtOldest:
		return e.deleted > s.loaded
	}
	return true
}
