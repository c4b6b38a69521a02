package sidecar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"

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
	"github.com/gapless-feed/gapless/internal/sink"
	"github.com/gapless-feed/gapless/internal/subscribe"
	"github.com/gapless-feed/gapless/proxy"
)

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
