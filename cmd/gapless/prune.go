package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	defaultPruneBatch = 5000
	maxPruneBatch     = 1_000_000
	progressInterval  = time.Second
)

type pruneRun struct {
	feed config.Feed
	// Either through or olderThan is given; olderThan is 0 if it is not.
	through     int64
	olderThan   time.Duration
	batch       int
	out, errOut io.Writer
}

func newPruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune FEED (--through ID | --older-than DURATION)",
		Short: "Delete old events in batches, never past an open id",
		Long: `Delete a feed's old events, lowest id first, in short transactions. FEED is a
configured feed's name, or a table. It is safe to interrupt and to repeat.

If an open transaction may still commit a lower id, prune stops before that id,
names the transaction and exits 0. A subscriber that still needed a pruned event
is told to reload.`,
		Example: `  gapless prune events --upstream postgres://app@localhost/shop --older-than 12h
  gapless prune stock --config config.yaml --through 1000000`,
		Args: oneFeed,
	}
	flags := cmd.Flags()
	config.Database.AddFlags(flags)
	through := flags.String("through", "", "delete up to and including this `id`")
	olderThan := flags.String("older-than", "", "delete up to the first event younger than this `duration`, such as 12h or 7d")
	timeColumn := flags.String("time", "", "the `column` that --older-than reads (default: the feed's time, or created_at and the like)")
	batch := flags.Int("batch", defaultPruneBatch, "delete this many `rows` in each transaction")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run := pruneRun{batch: *batch, out: cmd.OutOrStdout(), errOut: cmd.ErrOrStderr()}
		if err := run.parse(*through, *olderThan); err != nil {
			return err
		}
		cfg, err := loadConfig(cmd, config.Database)
		if err != nil {
			return err
		}
		if run.feed, err = feedNamed(cfg.Feeds, args[0]); err != nil {
			return err
		}
		run.feed.Time = cmp.Or(*timeColumn, run.feed.Time)
		return withDatabase(cmd.Context(), cfg, store.ConnectCommand, func(conn *pgx.Conn) error { return run.prune(cmd.Context(), conn) })
	}
	return cmd
}

func (r *pruneRun) parse(through, olderThan string) (err error) {
	switch {
	case r.batch < 1 || r.batch > maxPruneBatch:
		return usagef("--batch: give a number of rows from 1 to %d", maxPruneBatch)
	case (through == "") == (olderThan == ""):
		return usagef("give either --through ID or --older-than DURATION")
	case through != "":
		if r.through, err = strconv.ParseInt(through, 10, 64); err != nil {
			return usagef("--through: %s is not an id; write a whole number, such as 1000000", config.Quote(through))
		}
	default:
		if r.olderThan, err = parseAge(olderThan); err != nil {
			return usagef("--older-than: %w", err)
		}
	}
	return nil
}

// parseAge also reads whole days, in which retention is usually counted.
func parseAge(text string) (time.Duration, error) {
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil && days > 0 {
			return time.Duration(days) * 24 * time.Hour, nil
		}
	}
	return config.ParseDuration(text)
}

// feedNamed prefers a feed's name to its table, and takes any other text for a
// table, unless that is known to hold a feed's state.
func feedNamed(feeds []config.Feed, name string) (config.Feed, error) {
	if i := slices.IndexFunc(feeds, func(f config.Feed) bool { return f.Name == name }); i >= 0 {
		return feeds[i], nil
	}
	if i := slices.IndexFunc(feeds, func(f config.Feed) bool { return f.Table == name }); i >= 0 {
		return feeds[i], nil
	}
	if i := slices.IndexFunc(feeds, func(f config.Feed) bool { return slices.Contains(f.Snapshot, name) }); i >= 0 {
		return config.Feed{}, usagef("%s holds state, not events; did you mean the feed %s?", name, feeds[i].Name)
	}
	return config.Feed{Table: name, Name: name}, nil
}

func (r *pruneRun) prune(ctx context.Context, conn *pgx.Conn) error {
	table, err := store.Inspect(ctx, conn, r.feed)
	if err != nil {
		return explainNoTable(err)
	}
	settled, err := store.FindSettled(ctx, conn, table)
	if err != nil {
		return err
	}
	wanted, err := r.lastRowWanted(ctx, conn, table, settled.Top)
	if err != nil {
		return err
	}
	through := min(wanted, settled.Through)
	done, err := store.Prune(ctx, conn, table, through, r.batch, r.progress(through))
	switch {
	case done.Rows > 0:
		fmt.Fprintf(r.out, "%s: deleted %s, through id %d\n", r.feed.Name, counted(done.Rows, "row"), done.Through)
	case err == nil:
		fmt.Fprintf(r.out, "%s: deleted 0 rows\n", r.feed.Name)
	}
	if err == nil && through < wanted {
		fmt.Fprintf(r.errOut, "%s: stopped short of id %d: a lower id may still be open, held by %s; prune again once that has ended\n",
			r.feed.Name, wanted, describeHolders(settled.Holders))
	}
	return err
}

func (r *pruneRun) lastRowWanted(ctx context.Context, conn *pgx.Conn, table *store.Table, top int64) (int64, error) {
	if r.olderThan == 0 {
		return store.LastRowThrough(ctx, conn, table, min(r.through, top))
	}
	column, err := store.TimeColumn(ctx, conn, table)
	if err != nil {
		return 0, err
	}
	if table.Time == "" {
		fmt.Fprintf(r.errOut, "%s: reading the time from column %s\n", r.feed.Name, column)
	}
	return store.LastRowOlder(ctx, conn, table, column, r.olderThan, top)
}

// progress reports the first batch of several, and then once a second.
func (r *pruneRun) progress(through int64) func(store.Pruned) {
	var reported time.Time
	return func(done store.Pruned) {
		if done.Through < through && time.Since(reported) >= progressInterval {
			reported = time.Now()
			fmt.Fprintf(r.errOut, "%s: %s so far, at id %d of %d\n", r.feed.Name, counted(done.Rows, "row"), done.Through, through)
		}
	}
}

func describeHolders(holders []tracker.Holder) string {
	names := make([]string, len(holders))
	for i, holder := range holders {
		names[i] = fmt.Sprintf("pid %d (application %q)", holder.PID, holder.Application)
		if holder.PID == 0 {
			names[i] = "a prepared transaction (see pg_prepared_xacts)"
		}
	}
	return abridge(names)
}
