// Package sidecar wires the proxy, the feeds, the waits and the HTTP API together.
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/consumer"
	"github.com/gapless-feed/gapless/internal/follow"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/internal/httpapi"
	"github.com/gapless-feed/gapless/internal/retain"
	"github.com/gapless-feed/gapless/internal/sink"
	"github.com/gapless-feed/gapless/internal/subscribe"
	"github.com/gapless-feed/gapless/proxy"
)

const (
	httpHeaderTimeout = 10 * time.Second
	httpIdleTimeout   = 5 * time.Minute
	// httpGrace is how long answers in progress get to finish, once the proxy has drained.
	httpGrace = 2 * time.Second
)

// Options configure Run.
type Options struct {
	Config config.Config
	// Reloads, if set, brings new settings while the sidecar runs.
	Reloads <-chan config.Config
	Logger  *slog.Logger
	// Level, if set, is Logger's level, which a reload changes.
	Level   *slog.LevelVar
	Version string
	// Listening, if set, is called once the ports are open.
	Listening func(Addrs)
}

// Addrs are the addresses in use. Proxy is nil if the proxy is off.
type Addrs struct{ Proxy, HTTP net.Addr }

type sidecar struct {
	log   *slog.Logger
	level *slog.LevelVar
	// config holds the settings that the sidecar started with.
	config       config.Config
	access       atomic.Pointer[httpapi.Access]
	certificates certificates
	proxy        *proxy.Proxy // nil if it is off
	guard        *guard.Guard
	http         *http.Server

	// A follower has only the last of these, and a full sidecar only the others.
	pruner    *retain.Pruner
	feeds     *feedSet
	hub       *confirm.Hub
	ahead     *ahead.Timer
	sinks     *sink.Sinks
	followers *follow.Service
	follower  *follow.Follower
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, opts Options) error {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	s, err := assemble(opts)
	if err != nil {
		return err
	}
	ports, err := listen(ctx, opts.Config)
	if err != nil {
		return err
	}

	// Feeds and waits outlive ctx: draining transactions still need them.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer ports.close()
	defer stop()
	if s.follower == nil {
		stopReader := s.feeds.reader.Start(background)
		defer stopReader()
		defer s.sinks.Stop()
	}
	if err := s.setSources(background, opts.Config); err != nil {
		return err
	}
	if s.follower != nil {
		running.Go(func() { s.follower.Run(background) })
	} else {
		running.Go(func() { s.hub.Run(background) })
		running.Go(func() { s.ahead.Run(background) })
	}

	requests, endRequests := context.WithCancel(background)
	defer endRequests()
	if s.pruner != nil {
		running.Go(func() { s.pruner.Run(requests) }) // so that it ends before the feeds do
	}
	s.http.BaseContext = func(net.Listener) context.Context { return requests }
	failed := make(chan error, 2)
	running.Go(func() { failed <- s.serveHTTP(ports.http) })
	if s.proxy != nil {
		running.Go(func() { failed <- s.serveProxy(ctx, ports.proxy) })
	}
	s.announce(ports.addrs(), opts)

	for err == nil && ctx.Err() == nil {
		select {
		case next := <-opts.Reloads:
			s.reload(background, next)
		case err = <-failed:
		case <-ctx.Done():
		}
	}
	s.drain(background, endRequests)
	return err
}

func assemble(opts Options) (*sidecar, error) {
	cfg := opts.Config
	s := &sidecar{log: opts.Logger, level: cmp.Or(opts.Level, new(slog.LevelVar)), config: cfg}
	pairs, err := cfg.ReadCertificates()
	if err != nil {
		return nil, err
	}
	s.certificates.install(pairs)
	s.setAccess(cfg)

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "gapless_build_info", Help: "Always 1; the label gives the version.", ConstLabels: prometheus.Labels{"version": opts.Version},
		}, func() float64 { return 1 }))
	relaying := proxy.Options{
		Upstream: cfg.Upstream, Wait: cfg.Wait, WaitTimeout: cfg.WaitTimeout,
		TLS: s.certificates.proxy.tlsConfig(), TLSRequired: cfg.TLSRequired,
		MaxConnections: cfg.MaxConnections, LoginTimeout: cfg.LoginTimeout, Logger: s.log, Metrics: registry,
	}
	var handler http.Handler
	if len(cfg.Follow) == 0 {
		handler, err = s.assembleFull(&relaying, registry, opts.Version)
	} else {
		handler, err = s.assembleFollower(&relaying, registry, opts.Version)
	}
	if err != nil {
		return nil, err
	}
	relaying.Guard, relaying.GuardByDefault = s.guard, cfg.Guard
	if cfg.Listen != config.ListenOff {
		if s.proxy, err = proxy.New(relaying); err != nil {
			return nil, err
		}
	}
	s.http = &http.Server{
		Handler:           handler,
		ConnState:         httpapi.LimitUnsent,
		TLSConfig:         s.certificates.http.tlsConfig(),
		ReadHeaderTimeout: httpHeaderTimeout,
		IdleTimeout:       httpIdleTimeout,
		MaxHeaderBytes:    httpapi.MaxRequestBytes,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		Protocols:         new(http.Protocols),
	}
	s.http.Protocols.SetHTTP1(true) // where a write deadline ends with its write
	return s, nil
}

// assembleFull makes the parts that use the database. It completes the proxy's options,
// and returns the HTTP API.
func (s *sidecar) assembleFull(relaying *proxy.Options, registry *prometheus.Registry, version string) (_ http.Handler, err error) {
	cfg := s.config
	s.hub = confirm.New(confirm.Options{
		Connect: func(ctx context.Context) (*pgx.Conn, error) { return s.feeds.reader.Connect(ctx) },
		Lease:   cfg.Lease, WaitsByDefault: !cfg.Wait.Off(), Logger: s.log, Metrics: registry,
	})
	if s.ahead, err = ahead.New(s.hub); err != nil {
		return nil, err
	}
	s.feeds = newFeedSet(cfg, s.hub, s.log, registry)
	s.guard = guard.New(s.feeds, s.log, registry)
	s.pruner = s.newPruner(registry)
	subscriptions := subscribe.Service{Hub: s.hub, Lease: cfg.Lease}
	s.sinks = sink.New(sink.Options{FindFeed: s.feeds.named, Subscriptions: subscriptions, Holder: api.NewHolder(), Logger: s.log})
	consumers := consumer.New(consumer.Options{Feeds: s.feeds.all, Hold: cfg.Lease, Complete: s.sinks.Complete})
	registry.MustRegister(s.sinks, consumers)
	ready := func() error { return errors.Join(s.feeds.reader.Ready(), s.hub.Ready()) }
	followed := newFollowed(cfg, s.feeds, ready)
	s.followers = follow.NewService(followed, registry)
	s.feeds.watch = func(watch proxy.Watch) {
		s.setWatch(watch)
		found, expected := followed.tables(), s.feeds.reader.Expected()
		s.guardTables(found, expected)
		s.followers.SetTables(found, expected...)
	}
	relaying.Commits, relaying.Ahead, relaying.PasswordCommand = s.feeds, s.ahead, cfg.PasswordCommand
	return httpapi.New(httpapi.Options{
		Feeds: s.feeds.all, Access: s.currentAccess, Ready: ready, Missing: s.feeds.reader.Missing, Followers: s.followers,
		Subscriptions: subscriptions, Consumers: consumers,
		Relays:  func(pid uint32) bool { return s.proxy != nil && s.proxy.Relays(pid) },
		Metrics: httpapi.Metrics(registry), Guard: s.guard.Status,
		WaitTimeout: cfg.WaitTimeout, Version: version,
	}), nil
}

// assembleFollower is assembleFull for a sidecar that works through others.
func (s *sidecar) assembleFollower(relaying *proxy.Options, registry *prometheus.Registry, version string) (_ http.Handler, err error) {
	cfg := s.config
	s.follower, err = follow.New(follow.Options{
		Upstream: cfg.Upstream, Direct: cfg.Direct, DefaultWait: cfg.Wait, Watch: s.setWatch, Guard: s.guardTables,
		Version: version, Logger: s.log, Metrics: registry,
	})
	if err != nil {
		return nil, err
	}
	s.guard = guard.New(s.follower, s.log, registry)
	relaying.Commits, relaying.LoggedIn, relaying.Primary = s.follower, s.follower.LoggedIn, s.follower.Primary
	return httpapi.NewFollower(httpapi.FollowerOptions{
		Follower: s.follower, Access: s.currentAccess, Metrics: httpapi.Metrics(registry), Guard: s.guard.Status, WaitTimeout: cfg.WaitTimeout,
	}), nil
}

func (s *sidecar) currentAccess() httpapi.Access { return *s.access.Load() }

func (s *sidecar) setWatch(watch proxy.Watch) {
	if s.proxy != nil {
		s.proxy.SetWatch(watch)
	}
}

func (s *sidecar) serveProxy(ctx context.Context, listener net.Listener) error {
	if s.follower != nil {
		s.follower.Settle(ctx) // a connection keeps for life what it was asked at its login
	}
	return s.proxy.Serve(listener)
}

func (s *sidecar) serveHTTP(listener net.Listener) (err error) {
	if s.http.TLSConfig != nil {
		err = s.http.ServeTLS(listener, "", "")
	} else {
		err = s.http.Serve(listener)
	}
	return fmt.Errorf("serve HTTP: %w", err)
}

func (s *sidecar) announce(addrs Addrs, opts Options) {
	proxyAddr := config.ListenOff
	if addrs.Proxy != nil {
		proxyAddr = addrs.Proxy.String()
	}
	s.log.Info("listening", "proxy", proxyAddr, "http", addrs.HTTP.String(), "version", opts.Version)
	if len(opts.Config.Feeds) == 0 && s.follower == nil {
		s.log.Warn("no feed is configured, so the sidecar only relays; add one with --feed TABLE")
	}
	if opts.Listening != nil {
		opts.Listening(addrs)
	}
}

// drain lets open transactions finish while HTTP still serves, and then stops that.
func (s *sidecar) drain(ctx context.Context, endRequests context.CancelFunc) {
	s.log.Info("draining", "deadline", s.config.DrainTimeout)
	if s.followers != nil {
		s.followers.Drain()
	}
	if s.proxy != nil {
		deadline, cancel := context.WithTimeout(ctx, s.config.DrainTimeout)
		defer cancel()
		if err := s.proxy.Shutdown(deadline); errors.Is(err, context.DeadlineExceeded) {
			s.log.Warn("the drain's deadline passed, and connections were closed inside transactions; raise drain_timeout if this is routine")
		}
	}
	endRequests()
	grace, cancel := context.WithTimeout(ctx, httpGrace)
	defer cancel()
	if s.http.Shutdown(grace) != nil {
		_ = s.http.Close() // only stalled readers are left
	}
}

// setSources takes up the settings that say where events come from, and where sinks take them.
func (s *sidecar) setSources(ctx context.Context, cfg config.Config) error {
	switch follows := len(cfg.Follow) > 0; {
	case follows != (s.follower != nil):
		return errors.New("only a restart turns a full sidecar into a follower, or a follower into a full one")
	case follows:
		s.follower.Follow(ctx, cfg.Follow, cfg.FollowToken)
		return nil
	}
	sinks, err := s.prepareSinks(ctx, cfg)
	if err == nil {
		s.feeds.reader.Set(cfg.Feeds)
		s.sinks.Set(ctx, sinks)
	}
	return err
}
