package httpapi

import (
	"net/http"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/reader"
)

func (s *server) events(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	req, err := readEventsRequest(w, r)
	if err != nil {
		return err
	}
	sub, err := newSubscription(r, req)
	if err != nil {
		return err
	}
	batch, err := s.Subscriptions.Next(r.Context(), f, sub)
	if err == nil {
		batchBody(batch).send(r.Context(), w, f)
	}
	return err
}

func rows(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	var ids idset.Set
	err := parameters{"ids": func(value string) (err error) {
		ids, err = idset.Parse(value)
		return err
	}}.read(r)
	switch {
	case err != nil:
		return err
	case ids.Empty():
		return badRequest("ids is required: a list such as 10-11,13")
	case len(ids.Ranges()) > api.MaxLimit:
		return badRequest("ids has %d ranges, over the limit of %d; ask for fewer at a time", len(ids.Ranges()), api.MaxLimit)
	}
	wanted, err := filterFor(r, nil, nil)
	switch {
	case err != nil:
		return err
	case wanted != nil && ids.Count() > api.MaxLimit: // the usual limit would count other scopes' rows
		return badRequest("a token with scopes may ask for %d ids at a time; ask for fewer", api.MaxLimit)
	}
	parcel, found, err := f.Rows(r.Context(), ids, wanted)
	if err == nil {
		rowsBody(parcel, found).send(r.Context(), w, f)
	}
	return err
}
