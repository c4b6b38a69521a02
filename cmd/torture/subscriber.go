package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// style is a way to read the feed.
type style struct {
	name string
	// query is added to each request.
	query            string
	waits            bool
	streams, ordered bool
	named            bool
}

// There are seven, so that they pair with each of the three origins in turn.
var styles = []style{
	{name: "long poll", waits: true},
	{name: "poll"},
	{name: "stream", streams: true},
	{name: "small batches", query: "&limit=40"},
	{name: "ordered", query: "&order=id", waits: true, ordered: true},
	{name: "packed", query: "&pack=true&limit=200", waits: true},
	{name: "named", waits: true, named: true},
}

// subscriber reads the feed and writes down all that it is told. One goroutine
// drives it.
type subscriber struct {
	style
	origin   origin
	sidecars []*rig.Sidecar
	random   *rand.Rand

	// at is the index of the sidecar that it asks.
	at int

	lives []*life
	// judged counts the lives that have ended and been checked.
	judged int
	// shortLives counts the needless reloads since a life last had a fair length.
	shortLives int
	// current is the last of lives, or nil if it must load.
	current *life
	// strange lists answers that no request of ours deserves.
	strange []violation
	// checkedAt is when it last sent a request that a fresh read answered.
	checkedAt atomic.Int64
}

func newSubscriber(number int, sidecars []*rig.Sidecar, random *rand.Rand) *subscriber {
	origins := []origin{fromSnapshot, fromOldest, fromNow}
	s := &subscriber{style: styles[number%len(styles)], origin: origins[number%len(origins)], sidecars: sidecars, random: random}
	if s.named {
		s.query = fmt.Sprintf("&subscriber=s%d", number)
	}
	s.name = fmt.Sprintf("subscriber %d (%s)", number, s.name)
	return s
}

// follow reads from one sidecar for a while, then from another, and now and then
// goes away for long enough to fall behind the pruner.
func (s *subscriber) follow(ctx context.Context) {
	for ctx.Err() == nil {
		s.at = s.random.IntN(len(s.sidecars))
		ok := s.step(ctx, true)
		for until := time.Now().Add(time.Duration(s.random.Int64N(int64(2 * time.Second)))); ok && time.Now().Before(until); {
			pause(ctx, s.random, 40*time.Millisecond)
			ok = s.step(ctx, !s.waits && !s.streams)
		}
		if ok && s.random.IntN(8) == 0 {
			pause(ctx, s.random, 3*time.Second)
		}
		pause(ctx, s.random, 100*time.Millisecond)
	}
}

// wander now and then takes the subscriber to another sidecar.
func (s *subscriber) wander() {
	if s.random.IntN(4) == 0 {
		s.at = (s.at + 1) % len(s.sidecars)
	}
}

// catchUp reads until a fresh answer says that there is no more.
func (s *subscriber) catchUp(ctx context.Context) error {
	s.wander()
	return await(ctx, s.name+" to catch up", func() bool {
		return s.step(ctx, true) && s.lastAnswer().fresh
	})
}

func (s *subscriber) lastAnswer() *answer { return &s.current.answers[len(s.current.answers)-1] }

// step makes one request, which with fresh set does not wait for events. It
// reports whether the sidecar is worth asking again.
func (s *subscriber) step(ctx context.Context, fresh bool) bool {
	var err error
	asked := now()
	switch {
	case s.current == nil:
		err = s.load(ctx)
	case s.streams && !fresh:
		err = s.stream(ctx)
	default:
		err = s.poll(ctx, s.current, fresh)
	}
	if err == nil && fresh {
		s.checkedAt.Store(int64(asked))
	}
	refusal, refused := errors.AsType[*api.Error](err)
	switch {
	case !refused || refusal.Code == api.CodeUnavailable:
	case s.current != nil && (refusal.Code == api.CodeSnapshotRequired || refusal.Code == api.CodeCursorAhead):
		s.current.refusal, s.current.refused, s.current.refusedBy = refusal, now(), s.at
		s.current = nil
	default:
		s.strange = append(s.strange, violation{malformed, fmt.Sprintf("%s at %v: %s: %v", s.name, now(), refusal.Code, refusal)})
	}
	return err == nil
}

func (s *subscriber) load(ctx context.Context) (err error) {
	l := &life{subscriber: s.name, origin: s.origin, ordered: s.ordered, cursor: string(s.origin)}
	if s.origin == fromSnapshot {
		err = s.readSnapshot(ctx, l)
	} else {
		err = s.poll(ctx, l, true)
	}
	if err == nil {
		s.lives, s.current = append(s.lives, l), l
	}
	return err
}

func (s *subscriber) readSnapshot(ctx context.Context, l *life) error {
	l.answers = []answer{{span: span{from: now()}, sidecar: s.at, complete: true, fresh: true}}
	return request(ctx, feedURL(s.sidecars[s.at])+"/snapshot", func(body io.Reader) error {
		for lines := bufio.NewReader(body); ; {
			data, err := lines.ReadBytes('\n')
			if err != nil {
				return err
			}
			var line struct {
				Row    *row   `json:"row"`
				Cursor string `json:"cursor"`
			}
			if err := decode(data, &line); err != nil {
				return err
			}
			switch {
			case line.Cursor != "":
				// Strict order starts over: the cursor may have ids open below these rows.
				l.cursor, l.highest = line.Cursor, 0
				l.answers[0].cursor, l.answers[0].to = line.Cursor, now()
				return nil
			case line.Row == nil:
				return refusalIn(data)
			}
			l.hold(line.Row.ID, line.Row.Txn)
		}
	})
}

func (s *subscriber) poll(ctx context.Context, l *life, fresh bool) error {
	address := feedURL(s.sidecars[s.at]) + "/events?cursor=" + url.QueryEscape(l.cursor) + s.query
	if !fresh {
		address += "&wait=500ms"
	}
	var batch api.Batch
	asked := now()
	if err := get(ctx, address, &batch); err != nil {
		return err
	}
	l.apply(batch, s.at, span{asked, now()}, fresh)
	return nil
}

func (s *subscriber) stream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	asked := now()
	return request(ctx, feedURL(s.sidecars[s.at])+"/stream?cursor="+url.QueryEscape(s.current.cursor), func(body io.Reader) error {
		failed := false
		for lines := bufio.NewReader(body); ; {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return err
			}
			failed = failed || bytes.HasPrefix(line, []byte("event: error"))
			data, found := bytes.CutPrefix(line, []byte("data:"))
			if !found {
				continue
			}
			if failed {
				return refusalIn(data)
			}
			var batch api.Batch
			if err := decode(data, &batch); err != nil {
				return err
			}
			s.current.apply(batch, s.at, span{asked, now()}, false)
		}
	})
}
