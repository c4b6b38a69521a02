// Package webhook delivers events as signed HTTP requests, by the Standard Webhooks specification.
package webhook

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	maxEvents = 1_000
	// maxRowBytes keeps a body of several events under 1 MiB, the usual limit of web servers.
	maxRowBytes = 512 << 10
	// longestRetryAfter keeps a mistaken header from stopping the sink for good.
	longestRetryAfter = time.Hour
	// maxAnswerBytes is how much of an answer is read so that its connection can be used again.
	maxAnswerBytes = 64 << 10
)

// Hook is a Destination and, since it keeps no checkpoint, its own Conn.
type Hook struct {
	name, url string
	// opening is how each body starts.
	opening []byte
	signers []*standardwebhooks.Webhook
	client  *http.Client
}

// New connects to nothing.
func New(sink config.Sink) (*Hook, error) {
	settings := sink.Webhook
	secure, err := settings.TLS.Config()
	if err != nil {
		return nil, err
	}
	feedName, _ := json.Marshal(sink.Feed) //nolint:errchkjson // a string always encodes
	h := &Hook{name: sink.Name, url: settings.URL, opening: fmt.Appendf(nil, `{"feed":%s,"events":[`, feedName), client: &http.Client{
		Timeout:       settings.Timeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for _, secret := range settings.Secrets {
		signer, err := standardwebhooks.NewWebhook(secret)
		if err != nil {
			return nil, errors.New(`secret_file must hold whsec_ and then base64; make one with: echo "whsec_$(openssl rand -base64 32)" > FILE`)
		}
		h.signers = append(h.signers, signer)
	}
	return h, nil
}

// CheckSchema implements delivery.Destination.
func (h *Hook) CheckSchema(naming.Schema) error { return nil }

// Try sends a request with no events.
func (h *Hook) Try(ctx context.Context) error { return h.post(ctx, nil) }

// Connect implements delivery.Destination.
func (h *Hook) Connect(context.Context) (delivery.Conn, error) { return h, nil }

// Resume implements delivery.Conn.
func (h *Hook) Resume(context.Context, naming.Schema) (*store.Checkpoint, error) { return nil, nil }

// Fit implements delivery.Conn.
func (h *Hook) Fit(events []feed.Event) int {
	events = events[:min(len(events), maxEvents)]
	for i, bytes := 0, 0; i < len(events); i++ {
		if bytes += len(events[i].Row); bytes > maxRowBytes {
			return max(i, 1)
		}
	}
	return len(events)
}

// Write implements delivery.Conn.
func (h *Hook) Write(ctx context.Context, piece delivery.Piece) error {
	if len(piece.Events) == 0 || piece.Skip {
		return nil
	}
	return h.post(ctx, piece.Events)
}

// Close implements delivery.Conn.
func (h *Hook) Close() { h.client.CloseIdleConnections() }

func (h *Hook) body(events []feed.Event) []byte {
	body := append(make([]byte, 0, len(h.opening)+feed.SizeOf(events)), h.opening...)
	for i := range events {
		if i > 0 {
			body = append(body, ',')
		}
		body = delivery.AppendEvent(body, &events[i])
	}
	return append(feed.IDsOf(events).AppendJSON(append(body, `],"ids":`...)), '}')
}

func (h *Hook) post(ctx context.Context, events []feed.Event) error {
	body := h.body(events)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	// The same events get the same id, from any sidecar.
	id, now := fmt.Sprintf("msg_%s_%.16x", url.PathEscape(h.name), sha256.Sum256(body)), time.Now()
	signatures := make([]string, len(h.signers))
	for i, signer := range h.signers {
		if signatures[i], err = signer.Sign(id, now, body); err != nil {
			return err
		}
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "gapless")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))

	response, err := h.client.Do(request)
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return &delivery.BusyError{Reason: "cannot reach the webhook: " + failure.Error(), Unreachable: true}
	} else if err != nil {
		return &delivery.BusyError{Reason: describe(withoutURL(err))}
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswerBytes) // it could quote a row, so it is never shown
	return judge(response)
}

// withoutURL drops the URL from an error, since its path or query may be a secret.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// describe does not quote an answer that is no HTTP, since that can echo the request.
func describe(err error) string {
	_, onTheWire := errors.AsType[net.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if onTheWire || untrusted {
		return "the webhook did not answer: " + err.Error()
	}
	return "the webhook closed the connection, or its answer is not HTTP; check the URL's scheme and port"
}

// judge has the same request sent again after a 3xx, 408, 429 or 5xx. Any other 4xx is a
// refusal, which halves the batch until it passes or one event is left.
func judge(response *http.Response) error {
	status := response.StatusCode
	answered := strings.TrimSpace(fmt.Sprintf("the webhook answered %d %s", status, http.StatusText(status)))
	switch {
	case status >= http.StatusOK && status < http.StatusMultipleChoices:
		return nil
	case status < http.StatusBadRequest:
		return &delivery.BusyError{Reason: answered + ", and no redirect is followed; give the sink the final URL"}
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
		return &delivery.BusyError{Reason: answered, After: retryAfter(response.Header.Get("Retry-After"))}
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
		answered += ", so its secret or the URL is most likely wrong"
	}
	return &delivery.RefusalError{Reason: answered}
}

// retryAfter reads either form of the header: seconds, or a date.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, longestRetryAfter)
	}
	date, _ := http.ParseTime(header)
	return min(max(time.Until(date), 0), longestRetryAfter)
}
