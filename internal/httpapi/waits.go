package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/reader"
)

func (s *server) ack(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	var req api.AckRequest
	if err := decodeBody(w, r, &req); err != nil {
		return err
	}
	if req.Subscriber == "" || req.Cursor == "" {
		return badRequest(`subscriber and cursor are required: {"subscriber": "a", "cursor": "…"}`)
	}
	ack, err := parseCursor(req.Cursor)
	if err != nil {
		return err
	}
	lease, err := s.Subscriptions.Ack(r.Context(), f, confirm.Member{Name: req.Subscriber, Instance: req.Instance}, ack)
	if err == nil {
		writeJSON(w, http.StatusOK, api.AckResponse{LeaseMS: lease.Milliseconds()})
	}
	return err
}

func (s *server) leave(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	member := confirm.Member{Name: r.PathValue("name")}
	if err := checkName(member.Name); err != nil {
		return err
	}
	if err := (parameters{"instance": into(&member.Instance)}).read(r); err != nil {
		return err
	}
	s.Subscriptions.Leave(f, member)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *server) wait(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	req := api.WaitRequest{For: api.Audience{All: true}, Timeout: api.Duration(s.WaitTimeout)}
	if err := decodeBody(w, r, &req); err != nil {
		return err
	}
	timeout := time.Duration(req.Timeout)
	if timeout <= 0 || timeout > maxWait {
		return badRequest("timeout is above 0s and at most %s", maxWait)
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	confirmed, err := s.Subscriptions.Wait(ctx, f, req.For)
	if err == nil {
		writeJSON(w, http.StatusOK, api.WaitResponse{Confirmed: append([]string{}, confirmed...)})
	}
	return err
}
