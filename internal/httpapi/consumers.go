package httpapi

import (
	"net/http"
	"strings"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/rights"
)

// consumerRoute serves one request on a consumer, whose name has been checked.
type consumerRoute[T any] func(w http.ResponseWriter, r *http.Request, f *reader.Feed, name string, body T) error

// onConsumer takes read beside the route's right: a holder also keeps the feed from being pruned.
func onConsumer[T any](route consumerRoute[T]) feedRoute {
	return func(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
		var body T
		name := r.PathValue("name")
		if err := require(r, rights.Read); err != nil {
			return err
		}
		if err := api.CheckName(name); err != nil {
			return badRequest("a consumer is named as a subscriber is, and %v", err)
		}
		if err := decodeBody(w, r, &body); err != nil {
			return err
		}
		return route(w, r, f, name, body)
	}
}

// ownerOf is the token that a consumer belongs to, the same through any follower. An admin owns none and may hold all.
func ownerOf(r *http.Request) string {
	caller := rights.From(r.Context())
	if caller.Can(rights.Admin) {
		return ""
	}
	return caller.Name[strings.LastIndexByte(caller.Name, '/')+1:]
}

func (s *server) hold(w http.ResponseWriter, r *http.Request, f *reader.Feed, name string, req api.HoldRequest) error {
	if api.CheckName(req.Holder) != nil {
		return badRequest(`holder is required: up to %d bytes with no comma that name this process alone, as in {"holder": "worker-1/7f3a"}`, api.MaxNameBytes)
	}
	held, err := s.Consumers.Hold(r.Context(), f, name, ownerOf(r), req.Holder)
	if err == nil {
		writeJSON(w, http.StatusOK, held)
	}
	return err
}

func (s *server) advance(release bool) consumerRoute[api.AdvanceRequest] {
	return func(w http.ResponseWriter, r *http.Request, f *reader.Feed, name string, req api.AdvanceRequest) error {
		if req.Epoch <= 0 {
			return badRequest("epoch is required: the one that hold gave")
		}
		if req.Cursor != "" {
			if _, err := parseCursor(req.Cursor); err != nil {
				return err
			}
		}
		advanced, err := s.Consumers.Advance(r.Context(), f, name, ownerOf(r), req, release)
		if err == nil {
			writeJSON(w, http.StatusOK, advanced)
		}
		return err
	}
}

func (s *server) reset(w http.ResponseWriter, r *http.Request, f *reader.Feed, name string, req api.ResetRequest) error {
	return noContent(w, s.Consumers.Reset(r.Context(), f, name, req.To))
}

func (s *server) skip(w http.ResponseWriter, r *http.Request, f *reader.Feed, name string, req api.SkipRequest) error {
	if req.ID == nil {
		return badRequest("id is required: that of the refused event")
	}
	return noContent(w, s.Consumers.Skip(r.Context(), f, name, *req.ID))
}

func (s *server) drop(w http.ResponseWriter, r *http.Request, f *reader.Feed, name string, _ struct{}) error {
	return noContent(w, s.Consumers.Drop(r.Context(), f, name))
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
