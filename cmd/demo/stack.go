package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/sidecar"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

const table = "events"

// stack is PostgreSQL with an event table, and a sidecar.
type stack struct {
	server *pgtest.Server
	// direct bypasses the proxy.
	direct   *pgxpool.Pool
	proxyDSN string
	url      string
	// undo lists what close must do, in the order of starting.
	undo []func() error
}

func startStack(ctx context.Context) (*stack, error) {
	s := &stack{}
	err := s.startDatabase(ctx)
	if err == nil {
		err = s.startSidecar()
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *stack) startDatabase(ctx context.Context) (err error) {
	// With no password, every user of this machine would be a superuser.
	if s.server, err = pgtest.Start(pgtest.Options{Password: rand.Text()}); err != nil {
		return err
	}
	s.undo = append(s.undo, s.server.Close)
	if s.direct, err = pgxpool.New(ctx, s.server.DSN()); err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { s.direct.Close(); return nil })
	_, err = s.direct.Exec(ctx, "CREATE TABLE "+table+
		" (id bigserial PRIMARY KEY, item text NOT NULL, created_at timestamptz NOT NULL DEFAULT now())")
	return err
}

func (s *stack) startSidecar() error {
	cfg := config.Default()
	cfg.Upstream, cfg.Listen, cfg.HTTP = s.server.DSN(), "127.0.0.1:0", "127.0.0.1:0"
	cfg.Feeds = []config.Feed{{Table: table, Name: table, Key: "item"}}
	cfg.DrainTimeout = time.Second

	ctx, stop := context.WithCancel(context.Background())
	listening, ended := make(chan sidecar.Addrs, 1), make(chan error, 1)
	go func() {
		ended <- sidecar.Run(ctx, sidecar.Options{
			Config:    cfg,
			Logger:    errorLogger(),
			Version:   "demo",
			Listening: func(addrs sidecar.Addrs) { listening <- addrs },
		})
	}()
	select {
	case err := <-ended:
		stop()
		return fmt.Errorf("start the sidecar: %w", err)
	case addrs := <-listening:
		s.proxyDSN, s.url = s.server.DSNAt(addrs.Proxy.String(), pgtest.Superuser), "http://"+addrs.HTTP.String()
		s.undo = append(s.undo, func() error { stop(); return <-ended })
		return nil
	}
}

func errorLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
}

func (s *stack) close() error {
	var err error
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}
