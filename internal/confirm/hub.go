package confirm

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/cursor"
)

// joinPatience bounds how long a request is held up for the sake of a join. Past
// it the request gets its events with no lease.
const joinPatience = time.Second

// Options configure a Hub.
type Options struct {
	// Connect opens a direct connection to the feeds' database. The Hub takes it over.
	Connect func(context.Context) (*pgx.Conn, error)
	Lease   time.Duration
	// Wake, if set, is called in place of every feed's Wake when any of them may have
	// moved. It is called under the Hub's lock: it must not block or call the Hub.
	Wake func()
	// WaitsByDefault says that commits wait unless their connection chooses otherwise.
	WaitsByDefault bool
	// Logger and Metrics may be nil.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Hub is a sidecar's subscribers and waits. It is safe for concurrent use.
type Hub struct {
	connect        func(context.Context) (*pgx.Conn, error)
	waitsByDefault bool
	log            *slog.Logger
	metrics        *metrics

	// feeds is never nil. keysUnchecked says that the node may not know a feed's latest key.
	feeds         atomic.Pointer[feedSet]
	keysUnchecked atomic.Bool
	// epochs is the node's, and has a lock of its own.
	epochs *epochs
	// hasPeers says that another sidecar listens, and wakeOwed that it has yet to be
	// told of a write. The proxy's path touches nothing else.
	hasPeers, wakeOwed atomic.Bool
	// sendable tells Run that there may be something to send.
	sendable chan struct{}
	// holdLogged says that the log's last word was that waits are held. Only Run uses it.
	holdLogged bool

	// mu guards the fields below. It is taken before any lock of a feed.
	mu   sync.Mutex
	node *node
	wake func()
	// peerWaits is the waits of other sidecars that Run has yet to start.
	peerWaits []*wait
	// progress, if not nil, is closed when the node next hears or connects.
	progress chan struct{}
	// downSince is when the Hub last lost its connection.
	downSince time.Time
	// obstacle is what keeps the Hub from listening although the database answers, or nil.
	obstacle error
}

// New returns a Hub. It grants no lease and passes no wait until Run has connected.
func New(o Options) *Hub {
	h := &Hub{
		connect: o.Connect, waitsByDefault: o.WaitsByDefault, wake: o.Wake, log: o.Logger,
		sendable: make(chan struct{}, 1), downSince: time.Now(),
	}
	if h.log == nil {
		h.log = slog.New(slog.DiscardHandler)
	}
	h.node = newNode(h, o.Lease)
	h.epochs = h.node.epochs
	h.SetFeeds(nil)
	h.metrics = newMetrics(o.Metrics, h)
	return h
}

func (h *Hub) serve(w *wait) { h.peerWaits = append(h.peerWaits, w) }

// with runs f on the node, and has Run send what f gave it to say.
func (h *Hub) with(f func(n *node, now time.Time)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f(h.node, time.Now())
	if conn := h.node.conn; conn != nil && conn.ready() {
		h.sendSoon()
	}
}

func (h *Hub) sendSoon() {
	select {
	case h.sendable <- struct{}{}:
	default:
	}
}

// Wrote wakes the other sidecars after a write. It never blocks.
func (h *Hub) Wrote() {
	if h.hasPeers.Load() && !h.wakeOwed.Swap(true) {
		h.sendSoon()
	}
}

// Committing wakes the other sidecars for a commit that is under way; Wrote must still follow.
// If the commit waits, the roster is refreshed meanwhile.
func (h *Hub) Committing(waits bool) {
	if waits {
		h.Wrote() // that holds back the next wake, which would be in the way of the wait's question
	}
	h.with(func(n *node, now time.Time) {
		if waits {
			n.refreshRoster(now)
		} else if n.conn != nil && h.hasPeers.Load() {
			n.wrote()
		}
	})
}

// Acknowledge is Renew with no renewal: waits count the cursor, and the lease runs on to its end.
func (h *Hub) Acknowledge(feedName string, m Member, ack cursor.Cursor) {
	if feed, table, err := h.find(feedName); err == nil {
		h.with(func(n *node, now time.Time) { n.advance(now, feed, subscriberID{table, m}, ack) })
	}
}

// Renew acknowledges a cursor, which the feed has checked, and joins or renews
// the member's lease. It is called before the request's read, and only for a feed that
// was read lately: a lease on one that cannot be read holds up every wait for all.
func (h *Hub) Renew(ctx context.Context, feedName string, m Member, ack cursor.Cursor) (Grant, error) {
	if err := m.check(); err != nil {
		return Grant{}, err
	}
	feed, table, err := h.find(feedName)
	if err != nil {
		return Grant{}, err
	}
	if err := ctx.Err(); err != nil {
		return Grant{}, err // it may have left since it sent this
	}
	h.await(ctx, func(n *node, now time.Time) bool { return n.conn != nil || now.Sub(h.downSince) > joinPatience })

	var sub *subscriber
	var grant Grant
	var joining bool
	h.with(func(n *node, now time.Time) {
		if sub, err = n.renew(now, feed, subscriberID{table, m}, ack); err == nil {
			grant, joining = n.grant(now, sub), sub.stage == joinSent || sub.stage == joinLogged
		}
	})
	if !joining {
		return grant, err
	}
	err = h.join(ctx, feed, sub)
	h.with(func(n *node, now time.Time) {
		if err != nil {
			sub.keepClaimUntil = time.Time{}
		} else {
			grant = Grant{Lease: n.grant(now, sub).Lease, Joined: true}
		}
	})
	return grant, err
}

func (m Member) check() error {
	if err := api.CheckName(m.Name); err != nil {
		return api.Errorf(api.CodeBadRequest, "%v", err)
	}
	if len(m.Instance) > api.MaxNameBytes {
		return api.Errorf(api.CodeBadRequest, "an instance has at most %d bytes, not %d", api.MaxNameBytes, len(m.Instance))
	}
	return nil
}

// join takes a subscriber whose join was sent as far towards a lease as it can go.
func (h *Hub) join(ctx context.Context, feed Feed, sub *subscriber) error {
	var stageChanges uint64
	var readAt time.Time
	h.await(ctx, func(*node, time.Time) bool {
		if sub.stage == joinLogged {
			stageChanges, readAt = sub.stageChanges, sub.joinLoggedAt.Add(joinDelay)
		}
		return sub.stage != joinSent
	})
	if readAt.IsZero() || !backoff.Sleep(ctx, time.Until(readAt)) {
		return ctx.Err()
	}
	mustHold, err := feed.Barrier(ctx, cursor.Instant{})
	if err == nil {
		h.with(func(*node, time.Time) { sub.finishJoin(stageChanges, mustHold) })
	}
	return err
}

// await returns once the node meets the condition, or after joinPatience.
func (h *Hub) await(ctx context.Context, met func(*node, time.Time) bool) {
	var patience <-chan time.Time
	for {
		var progress chan struct{}
		h.with(func(n *node, now time.Time) {
			if met(n, now) {
				return
			}
			if h.progress == nil {
				h.progress = make(chan struct{})
			}
			progress = h.progress
		})
		if progress == nil {
			return
		}
		if patience == nil {
			patience = time.After(joinPatience)
		}
		select {
		case <-progress:
		case <-patience:
			return
		case <-ctx.Done():
			return
		}
	}
}

// progressed resumes those in await. The caller holds mu.
func (h *Hub) progressed() {
	if h.progress != nil {
		close(h.progress)
		h.progress = nil
	}
}

// Reloading notes that the member must load its state afresh. Waits that name it
// fail at once; a wait for all goes on until it leaves or its lease ends.
func (h *Hub) Reloading(feedName string, m Member) {
	if _, table, err := h.find(feedName); err == nil {
		h.with(func(n *node, now time.Time) { n.reload(now, subscriberID{table, m}) })
	}
}

// Leave ends the member's lease, on any sidecar. With no instance, it ends those
// of every instance of the name.
func (h *Hub) Leave(feedName string, m Member) {
	if feed, table, err := h.find(feedName); err == nil {
		h.with(func(n *node, now time.Time) {
			n.leave(now, subscriberID{table, m})
			n.leaveFormer(now, feed, subscriberID{table, m})
		})
	}
}
