// Package proxy relays PostgreSQL connections byte for byte and reports what it
// sees of their transactions. It is not a supported Go API.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/proxy/internal/observe"
	"github.com/gapless-feed/gapless/proxy/internal/relay"
	"github.com/gapless-feed/gapless/proxy/internal/upstream"
	"github.com/gapless-feed/gapless/tracker"
)

// The values of Options that are left zero.
const (
	defaultWaitTimeout    = 5 * time.Second
	defaultMaxConnections = 10_000
	defaultLoginTimeout   = time.Minute
)

// stopTimeout is how long Shutdown waits, past its deadline, for last words.
const stopTimeout = time.Second

// Options configures a Proxy. Only Upstream is needed.
type Options struct {
	// Upstream is a libpq URL or key/value string. Its user and database serve only
	// to find the primary among several hosts.
	Upstream string
	// PasswordCommand, if set, prints the password of Upstream's user.
	PasswordCommand string
	// Commits is told of commits and does the waiting. Without it, waits pass at once.
	Commits Commits
	// Primary, if set, takes the place of the proxy's own login to find the primary. It
	// returns the address to try first, or "". A login that lands on a standby is refused.
	Primary func() string
	// LoggedIn, if set, is told of each connection that the server has let in, but for
	// replication. It and closed are called on the relay's path and must not block.
	LoggedIn func(Connection) (closed func())
	// Wait is whom a commit waits for, unless its connection sets gapless.wait.
	Wait        api.Audience
	WaitTimeout time.Duration
	// Guard, if set, serves gapless.guard. GuardByDefault turns that on unless a connection sets it.
	Guard          *guard.Guard
	GuardByDefault bool
	// Ahead, if set, is told of commits as they are sent, for the sinks that it can read.
	Ahead *ahead.Timer
	// TLS, if set, is offered to clients. TLSRequired refuses those on TCP that decline.
	TLS         *tls.Config
	TLSRequired bool

	MaxConnections int
	LoginTimeout   time.Duration
	Logger         *slog.Logger
	Metrics        prometheus.Registerer
}

// Proxy accepts applications' connections and relays them to PostgreSQL.
type Proxy struct {
	options  Options
	upstream *upstream.Upstream
	shared   observe.Shared
	metrics  metrics
	log      *logger
	loops    relay.Loops
	// start is the engine that relays a connection.
	start         func(relay.Link) relay.Relay
	askForNotices atomic.Bool
	sessions      registry

	mu        sync.Mutex
	listeners []net.Listener
	shutDown  bool
}

// New returns a proxy that watches no table yet. It makes no connection.
func New(options Options) (*Proxy, error) {
	if options.TLSRequired && options.TLS == nil {
		return nil, errors.New("TLS is required of clients but there is no certificate; set tls_cert and tls_key")
	}
	servers, err := upstream.New(options.Upstream, options.PasswordCommand, options.Primary)
	if err != nil {
		return nil, err
	}
	options.WaitTimeout = cmp.Or(options.WaitTimeout, defaultWaitTimeout)
	options.MaxConnections = cmp.Or(options.MaxConnections, defaultMaxConnections)
	options.LoginTimeout = cmp.Or(options.LoginTimeout, defaultLoginTimeout)
	options.TLS = forPostgreSQL(options.TLS)
	if options.Commits == nil {
		options.Commits = nobody{}
	}
	p := &Proxy{options: options, upstream: servers, metrics: newMetrics(options.Metrics), log: newLogger(options.Logger)}
	p.shared.Wrote, p.shared.Exceeded, p.shared.Guard = options.Commits.Wrote, p.metrics.exceeded, options.Guard
	p.shared.Ahead = options.Ahead
	p.start = p.loops.Start
	p.sessions.init(options.MaxConnections)
	return p, nil
}

type nobody struct{}

func (nobody) Wrote(*tracker.Session) {}

func (nobody) Await(context.Context, *tracker.Session, api.Audience) error { return nil }

// Serve accepts connections on a TCP or Unix listener, and closes it when done.
// It returns nil once Shutdown has been called.
func (p *Proxy) Serve(listener net.Listener) error {
	defer func() { _ = listener.Close() }()
	p.mu.Lock()
	p.listeners = append(p.listeners, listener)
	p.mu.Unlock()
	pause := backoff.Backoff{First: 5 * time.Millisecond, Longest: time.Second}
	for !p.isShutDown() {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			pause.Reset()
			p.accept(conn)
		case p.isShutDown():
		case errors.Is(err, net.ErrClosed):
			return err
		default: // such as no descriptor to spare, which passes
			p.log.sometimes("cannot accept a connection; if descriptors ran out, raise the limit on open files", "error", err)
			time.Sleep(pause.Next())
		}
	}
	return nil
}

// Relays reports whether the backend with this process id serves one of the proxy's
// open connections. Behind a pooler the proxy does not know the real ids.
func (p *Proxy) Relays(pid uint32) bool { return pid != 0 && p.sessions.hasPID(pid) }

func (p *Proxy) isShutDown() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.shutDown
}

// Shutdown stops accepting, and ends each connection with PostgreSQL's shutdown
// error once it is outside a transaction. If ctx ends first, it ends the rest at
// once and returns ctx's error.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	p.shutDown = true
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	p.mu.Unlock()

	for _, s := range p.sessions.close() {
		s.drain()
	}
	select {
	case <-p.sessions.empty:
		p.loops.Close()
		return nil
	case <-ctx.Done():
	}
	left := p.sessions.close()
	for _, s := range left {
		s.stop(errShuttingDown, relay.Shutdown)
	}
	select {
	case <-p.sessions.empty:
		p.loops.Close()
	case <-time.After(stopTimeout):
	}
	if len(left) == 0 {
		return nil
	}
	return ctx.Err()
}
