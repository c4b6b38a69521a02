package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/store"
)

// These checks keep prune from deleting the rows of a table that holds no events.

// refuseStateName catches the slip of naming a feed's state for the feed, before
// the table is held to a premise that it need not meet.
func (r *pruneRun) refuseStateName() error {
	name := r.feed.Table
	if r.force || r.dryRun || slices.ContainsFunc(r.configured, func(f config.Feed) bool { return f.Table == name }) {
		return nil
	}
	if i := slices.IndexFunc(r.configured, func(f config.Feed) bool { return slices.Contains(f.Snapshot, name) }); i >= 0 {
		return usagef("%s holds state, not events; did you mean the feed %s?", name, r.configured[i].Name)
	}
	return nil
}

// guard refuses a table of business data. A dry run only says that it would.
func (r *pruneRun) guard(ctx context.Context, conn *pgx.Conn, table *store.Table) error {
	if r.force {
		return nil
	}
	sign, err := r.businessSign(ctx, conn, table)
	if err != nil || sign == "" {
		return err
	}
	problem := harmless(fmt.Sprintf("%s looks like business data, not events: %s", table.Name, sign))
	if r.dryRun {
		fmt.Fprintf(r.errOut, "%s: %s; to prune it takes --force\n", r.feed.Name, problem)
		return nil
	}
	return fmt.Errorf("%s; count with --dry-run, and add --force if its old rows really may go", problem)
}

func (r *pruneRun) businessSign(ctx context.Context, conn *pgx.Conn, table *store.Table) (string, error) {
	// A name that cannot be resolved is another feed's trouble.
	isTable := func(name string) bool {
		resolved, err := store.FindTable(ctx, conn, name)
		return err == nil && resolved == table.Name
	}
	knownFeed := slices.ContainsFunc(r.configured, func(f config.Feed) bool { return isTable(f.Table) })
	if !knownFeed {
		if i := slices.IndexFunc(r.configured, func(f config.Feed) bool { return slices.ContainsFunc(f.Snapshot, isTable) }); i >= 0 {
			return "it is in the snapshot of the feed " + r.configured[i].Name, nil
		}
	}
	return store.BusinessSign(ctx, conn, table, knownFeed)
}
