package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/gapless-feed/gapless/internal/api"
)

const (
	defaultTimeout     = 5 * time.Second
	defaultWaitTimeout = 5 * time.Second
)

// Client talks to the sidecars of one database. It is safe for concurrent use,
// and needs no closing.
type Client struct {
	sidecars []string // base URLs, with no final slash
	token    string
	http     *http.Client
	logger   *slog.Logger
	timeout  time.Duration
	// preferred indexes the sidecar that last answered a single call.
	preferred atomic.Int64
}

// Option is a setting for [New].
type Option func(*Client)

// WithToken sends the sidecars' token with every request.
func WithToken(token string) Option {
	return func(c *Client) { c.token = strings.TrimSpace(token) }
}

// WithHTTPClient sends requests through h, for instance to trust a private
// certificate authority. Leave h.Timeout unset, or it cuts snapshots short.
func WithHTTPClient(h *http.Client) Option { return func(c *Client) { c.http = h } }

// WithLogger reports retries and reloads to logger instead of [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(c *Client) { c.logger = logger } }

// WithTimeout sets how long a sidecar may stay silent, beyond any time that it
// was asked to wait, before the next one is tried. The default is 5 seconds.
func WithTimeout(timeout time.Duration) Option { return func(c *Client) { c.timeout = timeout } }

// New returns a client for the sidecar at url, such as "http://127.0.0.1:8432".
// Given several URLs separated by commas, it starts with the first and moves to
// the next when one fails. New itself connects to nothing.
func New(url string, options ...Option) (*Client, error) {
	c := &Client{http: defaultHTTP, logger: slog.Default(), timeout: defaultTimeout}
	for text := range strings.SplitSeq(url, ",") {
		base, err := parseBase(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		c.sidecars = append(c.sidecars, base)
	}
	for _, option := range options {
		option(c)
	}
	switch {
	case c.http == nil || c.logger == nil:
		return nil, errors.New("the HTTP client or the logger is nil; leave the option out for the default")
	case c.timeout <= 0:
		return nil, fmt.Errorf("the timeout is %v; give one above zero", c.timeout)
	case strings.ContainsFunc(c.token, unicode.IsControl):
		return nil, errors.New("the token has a control character; give it exactly as the sidecar has it")
	}
	return c, nil
}

func parseBase(text string) (string, error) {
	if strings.Contains(text, "@") { // not quoted, since it may hold a password
		return "", errors.New("a sidecar's URL has no user or password; write it like http://127.0.0.1:8432 and give the token apart")
	}
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || strings.ContainsAny(text, "?#") {
		return "", fmt.Errorf("%q is not a sidecar's URL; write it like http://127.0.0.1:8432", text)
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// Logger returns the logger that the client reports to.
func (c *Client) Logger() *slog.Logger { return c.logger }

// Now returns a cursor that holds everything committed before the call. Take
// one after a write, and hand it to another server's [Subscription.SyncTo].
func (c *Client) Now(ctx context.Context, feed string) (Cursor, error) {
	batch, err := c.readAny(ctx, feed, api.CursorNow)
	return batch.Cursor, err
}

// Read returns the one batch that follows from, or the feed's oldest events if
// from is zero. It does not wait for events. Unless the batch has More set, it
// ends with everything committed before the call.
func (c *Client) Read(ctx context.Context, feed string, from Cursor) (Batch, error) {
	if from.IsZero() {
		return c.readAny(ctx, feed, api.CursorOldest)
	}
	return c.readAny(ctx, feed, from.text)
}

func (c *Client) readAny(ctx context.Context, feed, from string) (batch Batch, err error) {
	err = c.tryEach(ctx, feed, func(at endpoint) error {
		batch, _, err = at.events(ctx, api.EventsRequest{Cursor: from, Limit: api.MaxLimit})
		return err
	})
	return batch, err
}

// WaitOptions are the settings of [Client.Wait].
type WaitOptions struct {
	// For names the subscribers to wait for. If empty, it is all that hold a lease.
	For []string
	// Timeout bounds the wait. The default is 5 seconds.
	Timeout time.Duration
}

// Wait returns once named subscribers, on any sidecar, have applied everything
// committed before the call, and says which did. With [ErrWaitTimeout] and
// [ErrCannotComplete], the [*Error] names those that are missing.
func (c *Client) Wait(ctx context.Context, feed string, options WaitOptions) (confirmed []string, err error) {
	ask := api.WaitRequest{For: api.Audience{All: true}, Timeout: api.Duration(options.Timeout)}
	switch {
	case options.Timeout < 0:
		return nil, fmt.Errorf("the wait's timeout is %v; give one above zero", options.Timeout)
	case options.Timeout == 0:
		ask.Timeout = api.Duration(defaultWaitTimeout)
	}
	if len(options.For) > 0 {
		if ask.For, err = api.Named(options.For...); err != nil {
			return nil, err
		}
	}
	err = c.tryEach(ctx, feed, func(at endpoint) error {
		confirmed, err = at.wait(ctx, ask)
		return err
	})
	return confirmed, err
}

// tryEach gives each sidecar one chance to answer.
func (c *Client) tryEach(ctx context.Context, feed string, call func(endpoint) error) error {
	if feed == "" {
		return errNoFeed
	}
	var failures []error
	first := int(c.preferred.Load())
	for i := range c.sidecars {
		sidecar := (first + i) % len(c.sidecars)
		err := call(c.endpoint(sidecar, feed))
		if err == nil || isVerdict(err) {
			c.preferred.Store(int64(sidecar))
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

var errNoFeed = errors.New("the feed's name is empty; give it as the sidecar's --feed does")
