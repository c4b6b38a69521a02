package httpapi

import (
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/rights"
)

func (s *server) status(w http.ResponseWriter, r *http.Request) {
	feeds := s.feedsOf(rights.From(r.Context()))
	status := api.Status{Version: s.Version, Feeds: make([]api.FeedStatus, len(feeds))}
	var all sync.WaitGroup
	for i, f := range feeds {
		all.Go(func() {
			status.Feeds[i] = f.Status(r.Context())
			// A feed hears from the proxy only once a writer's INSERT has returned.
			for j, txn := range status.Feeds[i].Transactions {
				status.Feeds[i].Transactions[j].Proxied = txn.Proxied || s.Relays(txn.PID)
			}
			status.Feeds[i].Subscribers = append([]api.SubscriberStatus{}, s.Subscriptions.Subscribers(f)...)
		})
	}
	consumersOf := s.Consumers.Lister(r.Context(), 0)
	all.Wait()
	for i, f := range feeds {
		status.Feeds[i].Consumers = consumersOf(f)
	}
	status.Guard = s.Guard(rights.From(r.Context()).Covers)
	writeJSON(w, http.StatusOK, status)
}

func (s *server) ready(w http.ResponseWriter) {
	var problems []error
	if s.Ready != nil {
		problems = append(problems, s.Ready())
	}
	for _, f := range s.Feeds() {
		problems = append(problems, f.Ready())
	}
	problems = slices.DeleteFunc(problems, func(err error) bool { return err == nil })
	switch {
	case len(problems) == 0:
		writeOK(w)
	case len(s.Access().Tokens) > 0:
		// This route needs no token, so it must not tell what the token protects.
		writeError(w, api.Errorf(api.CodeUnavailable, "a feed is not live, or waits cannot pass; /v1/status and the log say why"))
	default:
		writeError(w, api.Errorf(api.CodeUnavailable, "%v%s", errors.Join(problems[:min(len(problems), feedsShown)]...), andMore(len(problems))))
	}
}
