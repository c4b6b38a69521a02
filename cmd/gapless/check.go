package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/retain"
	"github.com/gapless-feed/gapless/internal/store"
)

func newCheckCommand() *cobra.Command {
	var queries []string
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Say whether each table can be a feed, and how to fix it if not",
		Long: `Check each feed's table, its sequence and the role's grants, and try each kind of
statement that serve runs. Then try each sink's destination; a webhook gets a
request with no events. It changes nothing. Exits 1 if serve could not run a
feed or a sink; warnings alone exit 0.

With --query, say instead whether gapless.guard would guard a statement, which is
not run. Exits 1 if it would not.`,
		Example: `  gapless check --upstream postgres://app@localhost/shop --feed events
  gapless check --config config.yaml
  gapless check --config config.yaml --query 'SELECT * FROM events WHERE id > $1 ORDER BY id'`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withFeeds(cmd, config.Check, store.ConnectReader, func(conn *pgx.Conn, cfg config.Config) error {
				if len(queries) > 0 {
					return checkQueries(cmd.Context(), conn, cfg, queries, cmd.OutOrStdout())
				}
				return errors.Join(checkFeeds(cmd.Context(), conn, cfg, cmd.OutOrStdout()), checkSinks(cmd.Context(), conn, cfg, cmd.OutOrStdout()))
			})
		},
	}
	cmd.Flags().StringArrayVar(&queries, "query", nil, "say whether gapless.guard would guard this `SQL`; repeat for more")
	config.Check.AddFlags(cmd.Flags())
	return cmd
}

func checkFeeds(ctx context.Context, conn *pgx.Conn, cfg config.Config, out io.Writer) error {
	var failed []string
	limited := store.CheckConnectionLimit(ctx, conn, cfg.DBConnections)
	for i, feed := range cfg.Feeds {
		err := limited
		if i >= reader.MaxFeeds {
			err = &store.RefusalError{Problem: fmt.Sprintf("a sidecar serves at most %d feeds", reader.MaxFeeds), Fix: "divide them among sidecars"}
		}
		if err == nil {
			err = checkFeed(ctx, conn, feed, out)
		}
		if err == nil {
			continue
		}
		failed = append(failed, feed.Name)
		refusal, refused := errors.AsType[*store.RefusalError](explainNoTable(err))
		if refused {
			fmt.Fprintf(out, "%s: refused: %s\n  fix: %s\n", feed.Name, harmless(refusal.Problem), harmless(refusal.Fix))
		} else {
			fmt.Fprintf(out, "%s: not checked: %v\n", feed.Name, err)
		}
	}
	if len(failed) < len(cfg.Feeds) {
		if note, err := store.IdleHolderWarning(ctx, conn); err == nil && note != "" {
			fmt.Fprintf(out, "note: %s\n", harmless(note))
		}
		if slices.ContainsFunc(cfg.Feeds, func(feed config.Feed) bool { return !store.IsChangeTable(feed.Table) }) {
			fmt.Fprintln(out, "A feed carries only inserts; to follow a table's updates and deletes too, run gapless track on it.")
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("cannot serve %s", abridge(failed))
	}
	return nil
}

func checkFeed(ctx context.Context, conn *pgx.Conn, feed config.Feed, out io.Writer) error {
	table, err := store.Inspect(ctx, conn, feed.Source())
	if err != nil {
		return err
	}
	if err := store.Rehearse(ctx, conn, table); err != nil {
		return err
	}
	if err := checkTopRow(ctx, conn, table); err != nil {
		return err
	}
	if err := store.RehearseSnapshot(ctx, conn, table, feed.Source()); err != nil {
		return err
	}
	if err := store.RehearseOnDemand(ctx, conn, table); err != nil {
		return err
	}
	if err := retain.Check(ctx, conn, feed, table); err != nil {
		if refusal, ok := errors.AsType[*store.RefusalError](err); ok {
			return &store.RefusalError{Problem: refusal.Problem + " (a sidecar would serve it, but not prune it)", Fix: refusal.Fix}
		}
		return err
	}
	setup, err := describeSetup(ctx, conn, table)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s: ok\n  table %s, column %s, sequence %s\n", feed.Name, harmless(table.Name), harmless(table.ID), harmless(table.Sequence.Name))
	fmt.Fprintf(out, "  %s\n", harmless(setup))
	tracked := table.TrackedStatus()
	for _, one := range tracked {
		fmt.Fprintf(out, "  %s\n", describeTracked(one, tracked))
	}
	if feed.Retain > 0 {
		fmt.Fprintf(out, "  retain: events older than %s are pruned\n", feed.Retain)
	}
	for _, warning := range table.Warnings {
		fmt.Fprintf(out, "  warning: %s\n", harmless(warning))
	}
	return nil
}

func describeSetup(ctx context.Context, conn *pgx.Conn, table *store.Table) (string, error) {
	switch lacking, err := store.MissingTriggers(ctx, conn, table); {
	case err != nil:
		return "", err
	case len(lacking) > 0 && len(table.Tracked) == 0: // a change table needs fewer, and is refused without them
		return "warning: triggers are missing, disabled or out of date on " + abridge(lacking) + "; run gapless setup again", nil
	case table.SetupID != 0:
		return "set up: pruning is recorded exactly", nil
	}
	switch need, err := store.ReadSetupNeed(ctx, conn, table); {
	case err != nil:
		return "", err
	case !need.Possible:
		return "not set up, and a partition or a table that uses INHERITS cannot be: prune lowest id first", nil
	case need.Deletes:
		return "warning: rows are being deleted from a table that is not set up, so subscribers can reload needlessly, " +
			"and miss a row that is deleted right after its insert; run gapless setup", nil
	}
	return "not set up: prune lowest id first, or run gapless setup", nil
}

func checkTopRow(ctx context.Context, conn *pgx.Conn, table *store.Table) error {
	reading, err := store.Begin(ctx, conn, table, store.Backend{})
	if err != nil {
		return err
	}
	defer reading.Close(ctx)
	return reading.CheckSequence()
}

// abridge joins the first few of what may be thousands of names.
func abridge(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
