package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/reader"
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
	// configured are the feeds of the settings, which need not include feed.
	configured []config.Feed
	// Either through or olderThan is given; olderThan is 0 if it is not.
	through       int64
	olderThan     time.Duration
	timeZone      string
	batch         int
	force, dryRun bool
	out, errOut   io.Writer
}

func newPruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune FEED (--through ID | --older-than DURATION)",
		Short: "Delete old events in batches, never past an open id",
		Long: `Delete a feed's old events, lowest id first, in short transactions. FEED is a
configured feed's name, or a table. It is safe to interrupt and to repeat.

If an open transaction may still commit a lower id, prune stops before that id,
names the transaction and exits 0. Without gapless setup, an id that was pruned
earlier looks open too, so nothing goes until that transaction ends. A subscriber
that still needed a pruned event is told to reload.

Without --time or the feed's time, --older-than reads created_at, inserted_at,
"createdAt", created_on, created or create_time, or else the one timestamp whose
default is the current time. A batch that waits 30 s for a lock fails the command.

Unless --force is given, it also stops before an event that a consumer or a sink
needs, and refuses a table that looks like business data, such as one that a
foreign key points at. --dry-run does not count rows that ON DELETE CASCADE would
take from other tables.`,
		Example: `  gapless prune events --upstream postgres://app@localhost/shop --older-than 12h
  gapless prune stock --config config.yaml --through 1000000 --dry-run`,
		Args: oneFeed,
	}
	flags := cmd.Flags()
	config.Database.AddFlags(flags)
	through := flags.String("through", "", "delete up to and including this `id`")
	olderThan := flags.String("older-than", "", "delete up to the first event younger than this `duration`, such as 12h or 7d")
	timeColumn := flags.String("time", "", "the `column` that --older-than reads (default: the feed's time, or created_at and the like)")
	var run pruneRun
	flags.StringVar(&run.timeZone, "time-zone", "", "the `zone`, such as UTC, of a time column that is a timestamp without one (default: the feed's time_zone)")
	flags.IntVar(&run.batch, "batch", defaultPruneBatch, "delete this many `rows` in each transaction")
	flags.BoolVar(&run.dryRun, "dry-run", false, "count the rows, and delete none")
	flags.BoolVar(&run.force, "force", false, "prune past consumers, and a table even if it looks like business data")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run.out, run.errOut = cmd.OutOrStdout(), cmd.ErrOrStderr()
		if err := run.parse(*through, *olderThan); err != nil {
			return err
		}
		cfg, err := loadConfig(cmd, config.Database)
		if err != nil {
			return err
		}
		return withDatabase(cmd.Context(), cfg, store.ConnectCommand, func(conn *pgx.Conn) (err error) {
			if run.configured, _, err = reader.Expand(cmd.Context(), conn, cfg.Feeds); err != nil {
				return err
			}
			run.feed = feedNamed(run.configured, args[0])
			if err := run.refuseStateName(); err != nil {
				return err
			}
			run.feed.Time = cmp.Or(*timeColumn, run.feed.Time)
			run.timeZone = cmp.Or(run.timeZone, run.feed.TimeZone, cfg.TimeZone)
			return run.prune(cmd.Context(), conn)
		})
	}
	return cmd
}

func (r *pruneRun) parse(through, olderThan string) (err error) {
	switch {
	case r.batch < 1 || r.batch > maxPruneBatch:
		return usagef("--batch: give a number of rows from 1 to %d", maxPruneBatch)
	case (through == "") == (olderThan == ""):
		return usagef("give either --through ID or --older-than DURATION")
	case through != "" && r.timeZone != "":
		return usagef("--time-zone goes with --older-than")
	case through != "":
		if r.through, err = strconv.ParseInt(through, 10, 64); err != nil {
			return usagef("--through: %s is not an id; write a whole number, such as 1000000", config.Quote(through))
		}
	default:
		if r.olderThan, err = config.ParseAge(olderThan); err != nil {
			return usagef("--older-than: %w", err)
		}
	}
	return nil
}

// feedNamed prefers a feed's name to its table, and takes any other text for a table.
func feedNamed(feeds []config.Feed, name string) config.Feed {
	if i := slices.IndexFunc(feeds, func(f config.Feed) bool { return f.Name == name }); i >= 0 {
		return feeds[i]
	}
	if i := slices.IndexFunc(feeds, func(f config.Feed) bool { return f.Table == name }); i >= 0 {
		return feeds[i]
	}
	return config.Feed{Table: name, Name: name}
}

func (r *pruneRun) prune(ctx context.Context, conn *pgx.Conn) error {
	table, err := store.Inspect(ctx, conn, r.feed.Source())
	if err != nil {
		return explainNoTable(err)
	}
	if err := r.guard(ctx, conn, table); err != nil {
		return err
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
	err = r.deleteThrough(ctx, conn, table, through)
	if err == nil && through < wanted {
		fmt.Fprintf(r.errOut, "%s: stopped short of id %d: a lower id may still be open, held by %s; prune again once that has ended\n",
			r.feed.Name, wanted, describeHolders(settled.Holders))
	}
	return err
}

// deleteThrough reports what it has deleted even if it then fails.
func (r *pruneRun) deleteThrough(ctx context.Context, conn *pgx.Conn, table *store.Table, through int64) (err error) {
	var done store.Pruned
	laggard := store.Laggard{Through: through}
	bound := func() (_ int64, err error) {
		if !r.force {
			laggard, err = store.FindLaggard(ctx, conn, table)
		}
		return min(through, laggard.Through), err
	}
	verb := either(r.dryRun, "would delete", "deleted")
	if !r.dryRun {
		done, err = store.Prune(ctx, conn, table, bound, r.batch, r.progress(through))
	} else if _, err = bound(); err == nil {
		done, err = store.CountPrune(ctx, conn, table, min(through, laggard.Through))
	}
	if err == nil && laggard.Through < through {
		defer fmt.Fprintf(r.errOut, "%s: stopped short of id %d: consumer %s still needs lower ids; let it catch up, run gapless consumers drop %s, or add --force\n",
			r.feed.Name, through, harmless(laggard.Name), harmless(store.ShellWord(laggard.Name)))
	}
	switch {
	case done.Rows > 0:
		fmt.Fprintf(r.out, "%s: %s %s, through id %d\n", r.feed.Name, verb, counted(done.Rows, "row"), done.Through)
	case err == nil:
		fmt.Fprintf(r.out, "%s: %s 0 rows\n", r.feed.Name, verb)
	}
	return err
}

func (r *pruneRun) lastRowWanted(ctx context.Context, conn *pgx.Conn, table *store.Table, top int64) (int64, error) {
	if r.olderThan == 0 {
		return store.LastRowThrough(ctx, conn, table, min(r.through, top))
	}
	column, err := store.FindTimeColumn(ctx, conn, table)
	if err != nil {
		return 0, err
	}
	if table.Time == "" {
		fmt.Fprintf(r.errOut, "%s: reading the time from column %s\n", r.feed.Name, harmless(column.Quoted))
	}
	return store.LastRowOlder(ctx, conn, table, store.Age{Column: column, Zone: r.timeZone, OlderThan: r.olderThan}, top)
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
