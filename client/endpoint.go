package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
)

// maxPresizeBytes bounds what is allocated on the word of a Content-Length.
const maxPresizeBytes = 64 << 20

var defaultHTTP = &http.Client{
	Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     time.Minute,
	},
	// A sidecar never redirects, and following one would turn a POST into a GET.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// endpoint makes single requests for one feed on one sidecar.
type endpoint struct {
	client  *Client
	base    string
	feed    string
	timeout time.Duration
}

func (c *Client) endpoint(sidecar int, feed string) endpoint {
	return endpoint{client: c, base: c.sidecars[sidecar], feed: feed, timeout: c.timeout}
}

// events returns a batch, and the lease that the request was granted, if any.
func (e endpoint) events(ctx context.Context, ask api.EventsRequest) (Batch, time.Duration, error) {
	data, err := post(ctx, e, "events", ask, ask.Wait)
	if err != nil {
		return Batch{}, 0, err
	}
	batch, lease, err := decodeBatch(data)
	return batch, lease, e.blame(err)
}

func (e endpoint) wait(ctx context.Context, ask api.WaitRequest) ([]string, error) {
	data, err := post(ctx, e, "wait", ask, ask.Timeout)
	if err != nil {
		return nil, err
	}
	var answer api.WaitResponse
	if json.Unmarshal(data, &answer) != nil || answer.Confirmed == nil {
		return nil, e.blame(errNotGapless)
	}
	return answer.Confirmed, nil
}

func (e endpoint) leave(ctx context.Context, name, instance string) error {
	body, err := e.open(ctx, http.MethodDelete, "subscribers/"+api.PathSegment(name)+"?instance="+instance, nil, 0)
	if err != nil {
		return err
	}
	return body.Close()
}

func post[T api.EventsRequest | api.WaitRequest | api.HoldRequest | api.AdvanceRequest](ctx context.Context, e endpoint, route string, ask T, wait api.Duration) ([]byte, error) {
	payload, err := json.Marshal(ask)
	if err != nil {
		return nil, err
	}
	body, err := e.open(ctx, http.MethodPost, route, payload, time.Duration(wait))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data := bytes.NewBuffer(make([]byte, 0, min(max(body.length, 0), maxPresizeBytes)+bytes.MinRead))
	_, err = data.ReadFrom(body)
	return data.Bytes(), e.blame(err)
}

// open sends a request that the sidecar may take wait to answer.
func (e endpoint) open(ctx context.Context, method, route string, payload []byte, wait time.Duration) (*watchedBody, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(ctx, method, e.base+"/v1/feeds/"+api.PathSegment(e.feed)+"/"+route, bytes.NewReader(payload))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	// Every request is safe to repeat; this lets net/http do so when a kept
	// connection turns out to be dead. A nil header is not sent.
	request.Header["Idempotency-Key"] = nil
	if payload != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if e.client.token != "" {
		request.Header.Set("Authorization", "Bearer "+e.client.token)
	}

	alarm := time.AfterFunc(wait+e.timeout, func() { cancel(fmt.Errorf("%w for %v", errSilent, e.timeout)) })
	response, err := e.client.http.Do(request) //nolint:bodyclose // watchedBody closes it
	alarm.Stop()
	if err != nil {
		cancel(nil)
		if wrapper, ok := errors.AsType[*url.Error](err); ok {
			err = wrapper.Err
		}
		return nil, e.blame(err)
	}
	body := &watchedBody{body: response.Body, length: response.ContentLength, alarm: alarm, timeout: e.timeout, cancel: cancel}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer body.Close()
		return nil, e.blame(readError(response.StatusCode, body))
	}
	return body, nil
}

func (e endpoint) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sidecar %s: %w", e.base, err)
}

var (
	errSilent     = errors.New("silent")
	errNotGapless = errors.New("the answer is not from Gapless; check that the URL is a sidecar's HTTP address")
)

// watchedBody fails a read that gets nothing within the timeout. The time
// between reads is the caller's own, and does not count.
type watchedBody struct {
	body    io.ReadCloser
	length  int64
	alarm   *time.Timer
	timeout time.Duration
	cancel  context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.alarm.Reset(b.timeout)
	defer b.alarm.Stop()
	return b.body.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
