package httpapi

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/rights"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

const (
	// MaxRequestBytes bounds a body, and a request's headers. Two cursors fit in it.
	MaxRequestBytes = 2*cursor.MaxTextBytes + 64<<10
	bodyTimeout     = 30 * time.Second
	// maxWait bounds a long poll and a wait's timeout.
	maxWait = time.Hour
)

func badRequest(format string, args ...any) error {
	return api.Errorf(api.CodeBadRequest, format, args...)
}

// decodeBody reads a JSON object. An empty body counts as an empty object.
func decodeBody[T any](w http.ResponseWriter, r *http.Request, into *T) error {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // fails only if the connection has
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, MaxRequestBytes))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		if _, err = decoder.Token(); err == nil {
			err = errors.New("more follows the object")
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return badRequest("the body is over the limit of %d bytes", MaxRequestBytes)
	}
	if !errors.Is(err, io.EOF) {
		return badRequest("the body is not the JSON that this route takes (see /openapi.yaml): %.200s", err.Error())
	}
	_ = control.SetReadDeadline(time.Time{})
	return nil
}

// repeatable are the query parameters that may be given more than once.
var repeatable = []string{"table", "scope"}

// parameters maps each query parameter of a route to what takes its value.
type parameters map[string]func(string) error

func into[T ~string](target *T) func(string) error {
	return func(value string) error {
		*target = T(value)
		return nil
	}
}

func appendTo(target *[]string) func(string) error {
	return func(value string) error {
		*target = append(*target, value)
		return nil
	}
}

// read refuses a parameter that it does not know, which is most often a typing
// error. Names that start with an underscore are left to cache busters.
func (p parameters) read(r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return badRequest("the query string is malformed: %.100s", err.Error())
	}
	for name, values := range query {
		take, known := p[name]
		switch {
		case strings.HasPrefix(name, "_"):
			continue
		case !known:
			return badRequest("this route has no parameter %.40q; /openapi.yaml lists them", name)
		case len(values) > 1 && !slices.Contains(repeatable, name):
			return badRequest("parameter %s is given %d times; give it once", name, len(values))
		}
		for _, value := range values {
			if err := take(value); err != nil {
				return badRequest("%s: %v", name, err)
			}
		}
	}
	return nil
}

// readEventsRequest also refuses a subscriber's name that the caller may not use.
func readEventsRequest(w http.ResponseWriter, r *http.Request) (api.EventsRequest, error) {
	req := api.EventsRequest{Limit: api.DefaultLimit}
	err := parameters{
		"cursor":     into(&req.Cursor),
		"order":      into(&req.Order),
		"subscriber": into(&req.Subscriber),
		"instance":   into(&req.Instance),
		"ack":        into(&req.Ack),
		"table":      appendTo(&req.Tables),
		"scope":      appendTo(&req.Scopes),
		"wait":       func(value string) error { return req.Wait.UnmarshalText([]byte(value)) },
		"limit": func(value string) (err error) {
			if req.Limit, err = strconv.Atoi(value); err != nil {
				return errors.New("write a whole number, such as 100")
			}
			return nil
		},
		"pack": func(value string) (err error) {
			if req.Pack, err = strconv.ParseBool(value); err != nil {
				return errors.New("write true or false")
			}
			return nil
		},
	}.read(r)
	if err == nil && r.Method == http.MethodPost {
		err = decodeBody(w, r, &req)
	}
	if err == nil && req.Subscriber != "" {
		err = speakFor(r, confirm.Member{Name: req.Subscriber, Instance: req.Instance})
	}
	return req, err
}

func newSubscription(r *http.Request, req api.EventsRequest) (sub subscribe.Request, err error) {
	sub = subscribe.Request{
		Request: feed.Request{Limit: req.Limit, Order: req.Order}, Wait: time.Duration(req.Wait), Pack: req.Pack,
		Member: confirm.Member{Name: req.Subscriber, Instance: req.Instance},
	}
	if err := checkEventsRequest(req); err != nil {
		return sub, err
	}
	if sub.Filter, err = filterFor(r, req.Tables, req.Scopes); err != nil {
		return sub, err
	}
	switch req.Cursor {
	case api.CursorOldest:
		sub.Start = feed.AtOldest
	case api.CursorNow:
		sub.Start = feed.AtNow
	default:
		if sub.Cursor, err = parseCursor(req.Cursor); err != nil {
			return sub, err
		}
		if !sub.Filter.Within(sub.Cursor.Filter) {
			return sub, api.Errorf(api.CodeBadCursor, "the cursor has passed over events that this request asks for; "+
				"send the tables and scopes that it was made under, or some of them, or start again from a snapshot")
		}
	}
	if req.Ack != "" {
		ack, err := parseCursor(req.Ack)
		sub.Ack = &ack
		return sub, err
	}
	return sub, nil
}

// filterFor holds a request to its token's scopes, which are also what it gets if it names none.
func filterFor(r *http.Request, tables, scopes []string) (*filter.Filter, error) {
	scopes, err := rights.From(r.Context()).Scopes(scopes)
	if err != nil {
		return nil, err
	}
	wanted, err := filter.New(tables, scopes)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return wanted, nil
}

func checkEventsRequest(req api.EventsRequest) error {
	switch {
	case req.Cursor == "":
		return badRequest("cursor is required: oldest, now, or the cursor of an earlier answer")
	case req.Limit < 1 || req.Limit > api.MaxLimit:
		return badRequest("limit is from 1 to %d, not %d", api.MaxLimit, req.Limit)
	case time.Duration(req.Wait) > maxWait:
		return badRequest("wait is at most %s", maxWait)
	case req.Order != "" && req.Order != api.OrderID:
		return badRequest("order is id or left out, not %.40q", req.Order)
	case req.Subscriber == "" && (req.Ack != "" || req.Instance != ""):
		return badRequest("ack and instance need subscriber=NAME")
	case req.Subscriber == "":
		return nil
	case req.Order == api.OrderID:
		return badRequest("a named subscriber cannot use order=id: writers would wait on a stranger's open transaction. Leave one of them out")
	}
	return nil
}

func checkName(name string) error {
	if err := api.CheckName(name); err != nil {
		return badRequest("%v", err)
	}
	return nil
}

func parseCursor(text string) (cursor.Cursor, error) {
	c, err := cursor.Parse(text)
	if err != nil {
		return c, api.Errorf(api.CodeBadCursor, "%v", err)
	}
	return c, nil
}
