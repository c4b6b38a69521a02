package follow

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/proxy"
)

// Options configure a Follower.
type Options struct {
	// Upstream is where applications are relayed to; "" if they are not. Direct, if set,
	// says that it is a pooler and where that leads. The Follower connects to neither.
	Upstream, Direct string
	// DefaultWait is the audience of connections that choose none.
	DefaultWait api.Audience
	// Watch tells the proxy what to look for.
	Watch func(proxy.Watch)
	// Guard, if set, is told the same tables, and the names and patterns of those that may yet be found.
	Guard   func(found []Table, expected []string)
	Version string
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Follower does a sidecar's work through full sidecars. It is safe for concurrent use.
type Follower struct {
	opts             Options
	upstream, direct Place
	// id lets the follower recognise its own answers.
	id       string
	token    atomic.Pointer[string]
	metrics  metrics
	wakes    wakes
	logins   logins
	readings readings
	running  sync.WaitGroup
	// settled is closed once a sidecar is in use, or each has been tried.
	settled chan struct{}
	settle  func()

	// mu guards sources, their state and current. It is taken before logins.mu.
	mu      sync.Mutex
	sources []*source
	// current is the source in use; nil if none answers.
	current *source
	// watched is what the proxy was last told, and known the health that went with it.
	watched *[]Table
	known   atomic.Pointer[Health]
}

// New returns a follower that follows nobody yet.
func New(opts Options) (*Follower, error) {
	f := &Follower{opts: opts, id: rand.Text(), metrics: newMetrics(opts.Metrics), settled: make(chan struct{})}
	var err error
	if f.upstream, err = PlaceOf(opts.Upstream); err != nil {
		return nil, fmt.Errorf("upstream: %w", err)
	}
	if f.direct, err = PlaceOf(opts.Direct); err != nil {
		return nil, fmt.Errorf("direct: %w", err)
	}
	f.settle = sync.OnceFunc(func() { close(f.settled) })
	f.known.Store(&Health{})
	f.wakes.init()
	f.logins.init()
	return f, nil
}

// Follow says which sidecars to follow until ctx ends, in order of preference. Those
// that were already followed are not disturbed.
func (f *Follower) Follow(ctx context.Context, urls []string, token string) {
	f.token.Store(&token)
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.sources
	f.sources = nil
	for _, url := range urls {
		same := func(s *source) bool { return s.url == url }
		switch kept := slices.IndexFunc(old, same); {
		case slices.ContainsFunc(f.sources, same):
		case kept >= 0:
			f.sources = append(f.sources, old[kept])
			old = slices.Delete(old, kept, kept+1)
		default:
			f.sources = append(f.sources, f.startSource(ctx, url))
		}
	}
	f.choose()
	for _, s := range old {
		s.stop()
	}
}

// Run sends wakes and verifies logins. It returns once ctx, which must be that of
// Follow, has ended, and all work with it.
func (f *Follower) Run(ctx context.Context) {
	f.running.Go(func() { f.sendWakes(ctx) })
	f.verifyLogins(ctx)
	f.running.Wait()
}

// Settle returns once the follower knows what to watch, or has tried every sidecar
// in vain. That takes at most silenceLimit from the start.
func (f *Follower) Settle(ctx context.Context) {
	select {
	case <-f.settled:
	case <-ctx.Done():
	}
}

// Primary returns the address of the server that the sidecar in use reads, or "".
func (f *Follower) Primary() string { return f.known.Load().Address }

// TurnAway answers one that tries to follow this follower.
func (f *Follower) TurnAway(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set(followerHeader, f.id)
	writeError(w, api.Errorf(api.CodeNotFound, "this sidecar is a follower, and cannot be followed"))
}

// pooled reports whether applications are relayed to a pooler, whose process ids and
// database names are its own.
func (f *Follower) pooled(h Health) bool {
	return f.direct != "" || h.Pooler != "" && h.Pooler == f.upstream
}
