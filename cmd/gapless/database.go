package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/store"
)

type connector func(ctx context.Context, server store.Server) (*pgx.Conn, error)

// withFeeds runs a command that works on every feed. It is given the settings with each
// pattern replaced by its feeds, and fails afterwards if a pattern has none.
func withFeeds(cmd *cobra.Command, scope config.Scope, connect connector, work func(*pgx.Conn, config.Config) error) error {
	cfg, err := loadConfig(cmd, scope)
	if err != nil {
		return err
	}
	switch {
	case len(cfg.Follow) > 0:
		return usagef("these settings are a follower's, which has no feeds of its own; run this command with the settings of a sidecar that it follows")
	case len(cfg.Feeds) == 0:
		return usagef("name a table with --feed, or a file that lists feeds with --config")
	}
	return withDatabase(cmd.Context(), cfg, connect, func(conn *pgx.Conn) (err error) {
		var unmatched []string
		if cfg.Feeds, unmatched, err = reader.Expand(cmd.Context(), conn, cfg.Feeds); err != nil {
			return err
		}
		if len(cfg.Feeds) > 0 {
			err = work(conn, cfg)
		}
		if len(unmatched) > 0 {
			err = errors.Join(err, fmt.Errorf("no table matches %s; check the database in --upstream, and its spelling: capitals need double quotes", abridge(unmatched)))
		}
		return err
	})
}

func withDatabase(ctx context.Context, cfg config.Config, connect connector, work func(*pgx.Conn) error) error {
	conn, err := connect(ctx, cfg.OwnServer())
	if err != nil {
		return fmt.Errorf("cannot use the database; check --upstream: %w", err)
	}
	defer store.Disconnect(ctx, conn)
	return work(conn)
}

// explainNoTable adds the next step to store.ErrNoTable.
func explainNoTable(err error) error {
	if !errors.Is(err, store.ErrNoTable) {
		return err
	}
	if name, _, _ := strings.Cut(err.Error(), ": "); store.IsChangeTable(name) {
		return &store.RefusalError{Problem: err.Error(), Fix: "run gapless track with the tables to cache, or check the database in --upstream"}
	}
	return &store.RefusalError{
		Problem: err.Error(),
		Fix:     `create it, check the database in --upstream, or write its name as SQL would: app.events, "Events"`,
	}
}
