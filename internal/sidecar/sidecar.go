// Package sidecar wires the proxy, the feeds, the waits and the HTTP API together.
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/follow"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/internal/httpapi"
	"github.com/gapless-feed/gapless/internal/retain"
	"github.com/gapless-feed/gapless/internal/sink"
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
