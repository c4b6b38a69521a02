package confirm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/cursor"
)

const (
	// The pauses before a wait tries again a feed that is not live.
	firstReread, longestReread = 25 * time.Millisecond, 100 * time.Millisecond
	// namesShown bounds the names in an error's text. Its Missing has them all.
	namesShown = 20
)

// Wait returns the subscribers of a feed that have applied all that had
// committed before the call, once the whole audience has. Errors are *api.Error.
func (h *Hub) Wait(ctx context.Context, feedName string, audience api.Audience) ([]string, error) {
	feed, _, err := h.find(feedName)
	if err != nil {
		return nil, err
	}
	w, err := h.wait(ctx, scope{names: audience.Names}, feed)
	if err != nil {
		return nil, err
	}
	return namesOf(w.confirmed), nil
}

// WaitEverywhere is Wait on every feed of every sidecar of the database. A name
// need only be known on one of them.
func (h *Hub) WaitEverywhere(ctx context.Context, audience api.Audience) error {
	return h.WaitThrough(ctx, audience, cursor.Instant{})
}

// WaitThrough is WaitEverywhere for only what had committed at an instant, unless that is zero.
func (h *Hub) WaitThrough(ctx context.Context, audience api.Audience, instant cursor.Instant) error {
	if audience.Off() {
		return nil
	}
	_, err := h.wait(ctx, scope{names: audience.Names, after: instant}, nil)
	return err
}

// wait is on one feed, or on all if that is nil. It fails at once if the one is not
// served. It outwaits the troubles of others, since their subscribers' leases will end.
func (h *Hub) wait(ctx context.Context, about scope, feed Feed) (*wait, error) {
	if len(about.names) == 0 {
		about.names = nil
	}
	w, err := h.begin(ctx, about, feed)
	if err != nil {
		h.with(func(n *node, _ time.Time) { n.finish(w, nil) })
		h.metrics.waited(outcomeUnavailable, time.Since(w.began))
		return nil, err
	}
	h.drive(ctx, w)

	result := outcomeConfirmed
	h.with(func(n *node, now time.Time) {
		switch {
		case !w.done:
			result, err = n.unfinished(now, w, ctx.Err())
			n.finish(w, nil)
		case w.failedNames != nil:
			result, err = outcomeCannotComplete, &api.Error{
				Code: api.CodeCannotComplete, Missing: w.failedNames,
				Message: "cannot wait for " + list(w.failedNames) + ": unknown, out of lease or reloading; /v1/status lists the subscribers",
			}
		}
	})
	h.metrics.waited(result, time.Since(w.began))
	return w, err
}

// begin starts a wait, and reads the tail of its feed if it has one. That read may
// find the table renamed or replaced; the wait then starts again, for the new one.
func (h *Hub) begin(ctx context.Context, about scope, feed Feed) (w *wait, err error) {
	if feed == nil {
		h.with(func(n *node, now time.Time) { w = n.begin(now, about) })
		return w, nil
	}
	for {
		unchanged := false
		h.with(func(n *node, now time.Time) {
			about.table, about.oid = n.keyOf(now, feed), feed.OID()
			if w != nil {
				if unchanged = w.table == about.table && w.oid == about.oid; unchanged {
					return
				}
				n.finish(w, nil)
			}
			w = n.begin(now, about)
		})
		if unchanged {
			return w, nil
		}
		if err := h.read(ctx, w, feed); ctx.Err() != nil {
			// Without the read, even a wait that is done may have been for the wrong table.
			h.with(func(*node, time.Time) { w.done = false })
			return w, nil
		} else if err != nil {
			return w, err
		}
	}
}

// drive has the tails read that the wait asks for, until it is done or ctx ends. Each
// feed is read apart, so one that is stuck holds up neither the others nor a wait whose
// subscribers on it have lost their leases.
func (h *Hub) drive(ctx context.Context, w *wait) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for ctx.Err() == nil {
		var done bool
		var feeds []Feed
		h.with(func(*node, time.Time) { done, feeds, w.toRead = w.done, w.toRead, nil })
		if done {
			return
		}
		for _, feed := range feeds {
			go h.keepReading(ctx, w, feed)
		}
		select {
		case <-w.changed:
		case <-ctx.Done():
		}
	}
}

// keepReading reads a feed's tail until that succeeds or ctx ends.
func (h *Hub) keepReading(ctx context.Context, w *wait, feed Feed) {
	pause := backoff.Backoff{First: firstReread, Longest: longestReread}
	for {
		err := h.read(ctx, w, feed)
		if err == nil || ctx.Err() != nil {
			return
		}
		h.with(func(*node, time.Time) { w.failedFeed, w.readErr = feed, err })
		if !pause.Wait(ctx) {
			return
		}
	}
}

func (h *Hub) read(ctx context.Context, w *wait, feed Feed) error {
	target, err := feed.Barrier(ctx, w.after)
	if err == nil {
		h.with(func(n *node, now time.Time) { n.tailWasRead(now, w, feed, target) })
	}
	return err
}

// unfinished explains a wait that its caller gave up on.
func (n *node) unfinished(now time.Time, w *wait, cause error) (outcome, *api.Error) {
	result, text := outcomeTimeout, "timed out"
	if errors.Is(cause, context.Canceled) {
		result, text = outcomeCancelled, "cancelled while"
	}
	missing := namesOf(w.pending)
	if len(missing) == 0 && !w.listed {
		missing = w.names
	}
	if len(missing) > 0 {
		text += " waiting for " + list(missing)
	} else {
		text += " waiting for subscribers"
	}
	switch hold := n.hold(now); {
	case n.conn != nil && !n.rosterIsRecent(w):
		text += ": " + errDeaf.Error()
	case hold != nil:
		text += ": " + hold.Error()
	case w.readErr == nil || w.targets[w.failedFeed] != nil:
	case w.table == "" || w.table == w.failedFeed.Key(): // the caller may have no right to hear of another feed
		text += ": " + w.readErr.Error()
	}
	return result, &api.Error{Code: api.CodeWaitTimeout, Message: text, Missing: missing}
}

func namesOf(subscribers map[subscriberID]struct{}) []string {
	names := make([]string, 0, len(subscribers))
	for who := range subscribers {
		names = append(names, who.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func list(names []string) string {
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
	}
	return strings.Join(names, ", ")
}
