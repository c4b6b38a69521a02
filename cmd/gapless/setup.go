package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/store"
)

type setupRun struct{ scriptRun }

func newSetupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Install the optional schema and triggers",
		Long: `Install the schema gapless, and three triggers on each feed's table and on its
partitions. They record exactly what is pruned, and tell the proxy the ids of
inserts that return none. Applications need no new grants, and keep working
without Gapless.

The triggers are gapless_inserted, gapless_deleted and gapless_truncated. The last
two run with the rights of the role that installed them. Every role can read the
schema's tables, which hold nothing of a row but its id.

Run it as the tables' owner, or as a superuser if they have different owners.
Running sidecars notice by themselves. It is safe to repeat, and then locks only
what has to change: do so after adding a partition, and after an upgrade.`,
		Example: `  gapless setup --upstream postgres://owner@localhost/shop --feed events
  gapless setup --config config.yaml --print > gapless.sql
  gapless setup --config config.yaml --remove`,
		Args: noArgs,
	}
	config.Database.AddFlags(cmd.Flags())
	var run setupRun
	run.addFlags(cmd, "remove these feeds' triggers, and the schema with the last feed")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := run.begin(cmd); err != nil {
			return err
		}
		return withFeeds(cmd, config.Database, store.ConnectCommand, func(conn *pgx.Conn, cfg config.Config) error {
			if run.remove {
				return run.uninstall(cmd.Context(), conn, cfg.Feeds)
			}
			return run.install(cmd.Context(), conn, cfg.Feeds)
		})
	}
	return cmd
}

// install checks every feed before it changes any.
func (r *setupRun) install(ctx context.Context, conn *pgx.Conn, feeds []config.Feed) error {
	reader, err := store.FindRole(ctx, conn, r.reader)
	if err != nil {
		return err
	}
	targets := make([]store.SetupTarget, len(feeds))
	for i, feed := range feeds {
		table, err := store.Inspect(ctx, conn, feed.Source())
		if err != nil {
			return fmt.Errorf("feed %s: %w", feed.Name, explainNoTable(err))
		}
		targets[i] = store.SetupTarget{Table: table.Name, ID: table.ID}
		if reader == "" {
			continue
		}
		if targets[i].Grants, err = table.GrantsTo(ctx, conn, reader, feed.Source(), feed.Retain > 0); err != nil {
			return fmt.Errorf("feed %s: %w", feed.Name, explainNoTable(err))
		}
	}
	if r.print {
		return r.show(store.SetupScript(r.lockTimeout, targets...))
	}
	// One transaction each, so that no table stays locked while another is awaited.
	for i, target := range targets {
		if err := r.apply(ctx, conn, feeds[i], store.SetupScript(r.lockTimeout, target), "set up"); err != nil {
			return err
		}
	}
	return nil
}

func (r *setupRun) uninstall(ctx context.Context, conn *pgx.Conn, feeds []config.Feed) error {
	var all []string
	for _, feed := range feeds {
		if store.IsChangeTable(feed.Table) {
			return fmt.Errorf("feed %s is a change table, which needs its setup; remove it with gapless track --remove", feed.Name)
		}
		var tables []string
		outcome := "setup removed"
		switch table, err := store.FindTable(ctx, conn, feed.Table); {
		case errors.Is(err, store.ErrNoTable):
			outcome = "no such table; removed what dropped tables had left"
		case err != nil:
			return fmt.Errorf("feed %s: %w", feed.Name, err)
		default:
			tables, all = []string{table}, append(all, table)
		}
		if !r.print {
			if err := r.apply(ctx, conn, feed, store.RemoveScript(r.lockTimeout, tables...), outcome); err != nil {
				return err
			}
		}
	}
	if r.print {
		return r.show(store.RemoveScript(r.lockTimeout, all...))
	}
	return nil
}

func (r *setupRun) apply(ctx context.Context, conn *pgx.Conn, feed config.Feed, script store.Script, outcome string) error {
	err := runScript(ctx, conn, "feed "+feed.Name, script)
	if err == nil {
		fmt.Fprintf(r.out, "%s: %s\n", feed.Name, outcome)
	}
	return err
}
