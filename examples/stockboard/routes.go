package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/memcache"
)

const (
	maxBodyBytes   = 1 << 10
	requestTimeout = 30 * time.Second
)

type server struct {
	sidecars *client.Client
	board    *board
	ledger   ledger
}

func (s server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /stock/{item}", s.postChange)
	mux.HandleFunc("GET /stock/{item}", s.getItem)
	mux.HandleFunc("GET /stock", s.getAll)
	mux.HandleFunc("GET /cursor", s.getCursor)
	mux.HandleFunc("GET /healthz", s.getHealth)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		mux.ServeHTTP(w, r.WithContext(ctx))
	})
}

func (s server) postChange(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Change *int64 `json:"change"`
	}
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(&body) != nil || body.Change == nil {
		http.Error(w, `send a whole number, like {"change": -3}`, http.StatusBadRequest)
		return
	}
	receipt, err := s.ledger.record(r.Context(), r.PathValue("item"), *body.Change)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(refusal.Code, "22") { // data exception
		http.Error(w, refusal.Message, http.StatusBadRequest)
	} else if available(w, err) {
		reply(w, receipt)
	}
}

func (s server) getItem(w http.ResponseWriter, r *http.Request) {
	if view, ok := s.view(w, r); ok {
		found, _ := view.Get(r.PathValue("item"))
		reply(w, stock{Item: r.PathValue("item"), Total: found.Total})
	}
}

func (s server) getAll(w http.ResponseWriter, r *http.Request) {
	if view, ok := s.view(w, r); ok {
		reply(w, totals(view))
	}
}

func (s server) getCursor(w http.ResponseWriter, r *http.Request) {
	if cursor, err := s.sidecars.Now(r.Context(), feed); available(w, err) {
		reply(w, map[string]client.Cursor{"cursor": cursor})
	}
}

func (s server) getHealth(w http.ResponseWriter, _ *http.Request) {
	if available(w, s.board.Fresh()) {
		reply(w, map[string]int{"reloads": s.board.Status().Reloads})
	}
}

// view returns the board, at least as fresh as the request's at_least cursor if
// it has one. When it cannot, it answers the request.
func (s server) view(w http.ResponseWriter, r *http.Request) (view memcache.View[string, stock], ok bool) {
	cursor, err := client.ParseCursor(r.URL.Query().Get("at_least"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return view, false
	}
	if !cursor.IsZero() && !available(w, s.board.SyncTo(r.Context(), cursor)) {
		return view, false
	}
	view, err = s.board.View()
	return view, available(w, err)
}

func totals(view memcache.View[string, stock]) map[string]int64 {
	all := make(map[string]int64, view.Len())
	for s := range view.All() {
		all[s.Item] = s.Total
	}
	return all
}

// available reports whether err is nil, and answers 503 if not.
func available(w http.ResponseWriter, err error) bool {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
	return err == nil
}

func reply[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}
