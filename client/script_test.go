package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
)

// The tests of timing play the sidecars by hand, on synctest's clock.

const lease = 9 * time.Second

// script is the network: it hands each request to the test.
type script struct {
	t      *testing.T
	calls  chan *call
	client *Client
	sub    *Subscription
	ran    chan error
}

type call struct {
	*http.Request
	ask    api.EventsRequest
	answer chan *http.Response
}

func play(t *testing.T, urls string, test func(*testing.T, *script)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &script{t: t, calls: make(chan *call), ran: make(chan error, 1)}
		var err error
		s.client, err = New(urls, WithHTTPClient(&http.Client{Transport: s}), WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			t.Fatal(err)
		}
		test(t, s)
	})
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	c := &call{Request: r, answer: make(chan *http.Response, 1)}
	_ = json.NewDecoder(r.Body).Decode(&c.ask) // only some requests have one
	for calls := s.calls; ; calls = nil {
		select {
		case calls <- c:
		case response := <-c.answer:
			return response, nil
		case <-r.Context().Done():
			return nil, context.Cause(r.Context())
		}
	}
}

func (s *script) subscribe(handler Handler, options Options) {
	s.t.Helper()
	if handler.Apply == nil {
		handler.Apply = func(context.Context, Batch) error { return nil }
	}
	var err error
	if s.sub, err = s.client.Subscribe("events", handler, options); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = s.sub.Close() })
	go func() { s.ran <- s.sub.Run(context.Background()) }()
}

// join brings a named subscription to hold a lease at cursor 1.
func (s *script) join(handler Handler, options Options) (instance string) {
	s.t.Helper()
	options.Name, options.From = "web", at(0)
	s.subscribe(handler, options)
	s.expect("a from 0").batch(1, false, 0)
	join := s.expect("a from 1 as web")
	join.batch(1, false, lease)
	s.wantFresh(true)
	return join.ask.Instance
}

// expect takes the next requests, which may come in any order, and returns the
// one that is listed first.
func (s *script) expect(first string, others ...string) *call {
	s.t.Helper()
	got := map[string]*call{}
	for range 1 + len(others) {
		select {
		case c := <-s.calls:
			got[c.String()] = c
		case <-time.After(time.Hour):
		}
	}
	for _, want := range append(others, first) {
		if got[want] == nil {
			s.t.Fatalf("got requests %v, want %q", got, want)
		}
	}
	return got[first]
}

func (s *script) wantFresh(want bool) {
	s.t.Helper()
	synctest.Wait()
	if err := s.sub.Fresh(); (err == nil) != want {
		s.t.Fatalf("Fresh() = %v, want fresh: %v", err, want)
	}
}

// async runs f, and returns where its result will be.
func async(f func() error) chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	return result
}

func (s *script) wantPending(result chan error) {
	s.t.Helper()
	synctest.Wait()
	if len(result) > 0 {
		s.t.Fatalf("returned too early, with %v", <-result)
	}
}

func (s *script) wantDone(result chan error) {
	s.t.Helper()
	synctest.Wait()
	if len(result) == 0 {
		s.t.Fatal("has not returned")
	}
	if err := <-result; err != nil {
		s.t.Fatal(err)
	}
}

func at(high int64) Cursor {
	return Cursor{cursor.Cursor{Position: cursor.Position{High: high}}.String()}
}

func position(text string) string {
	if c, err := cursor.Parse(text); err == nil {
		return fmt.Sprint(c.High)
	}
	return text
}

func (c *call) String() string {
	route := strings.TrimPrefix(c.URL.EscapedPath(), "/v1/feeds/events/")
	if route != "events" {
		return c.URL.Host + " " + c.Method + " " + route
	}
	text := c.URL.Host + " from " + position(c.ask.Cursor)
	if c.ask.Subscriber != "" {
		text += " as " + c.ask.Subscriber
	}
	if c.ask.Ack != "" {
		text += " ack " + position(c.ask.Ack)
	}
	if c.ask.Wait > 0 {
		text += " poll"
	}
	return text
}

func (c *call) reply(status int, body string) {
	c.answer <- &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body))}
}

// batch answers with the one event high.
func (c *call) batch(high int64, more bool, lease time.Duration) {
	c.reply(http.StatusOK, fmt.Sprintf(`{"events":[{"id":%d,"row":{}}],"cursor":"%s","more":%t,"lease_ms":%d}`,
		high, at(high), more, lease.Milliseconds()))
}

func (c *call) refuse(code api.Code) {
	c.reply(code.Status(), fmt.Sprintf(`{"error":{"code":%q,"message":"no","missing":["b"]}}`, code))
}
