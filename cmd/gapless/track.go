package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/store"
)

type trackRun struct {
	scriptRun
	store.Tracking
}

func newTrackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "track TABLE...",
		Short: "Turn the changes of ordinary tables into a feed",
		Long: `Install triggers that write every change of these tables to one change table,
gapless.changes. Serve that as a feed, and mirrors can keep the tables in memory.
The sidecar prunes it after 24 hours, unless its retain says otherwise.

Run it as the tables' owner. It changes everything or nothing, and is safe to
repeat: a table keeps its scope and its excluded columns until it is removed.`,
		Example: `  gapless track tenants users --upstream postgres://owner@localhost/shop
  gapless track users orders --scope tenant_id --exclude users.password_hash --reader gapless_reader
  gapless track users --print > track.sql
  gapless track users --remove`,
		Args: func(_ *cobra.Command, tables []string) error {
			if len(tables) == 0 {
				return errors.New("name the tables to track, such as: gapless track tenants users")
			}
			return nil
		},
	}
	config.Connection.AddFlags(cmd.Flags())
	var run trackRun
	cmd.Flags().StringVar(&run.Into, "into", store.DefaultChangeTable, "the change `table`, in the schema gapless")
	cmd.Flags().StringVar(&run.Scope, "scope", "", "the `column`, such as tenant_id, that subscribers can filter by")
	cmd.Flags().StringArrayVar(&run.Exclude, "exclude", nil, "keep this `table.column` out of events and snapshots; repeat for more")
	run.addFlags(cmd, "stop tracking these tables, and drop the change table with the last one")
	cmd.MarkFlagsMutuallyExclusive("remove", "scope")
	cmd.MarkFlagsMutuallyExclusive("remove", "exclude")
	cmd.RunE = func(cmd *cobra.Command, tables []string) error {
		if err := run.begin(cmd); err != nil {
			return err
		}
		run.Tables, run.Reader, run.LockTimeout = tables, run.reader, run.lockTimeout
		if err := run.Check(); err != nil {
			return usageError{err}
		}
		cfg, err := loadConfig(cmd, config.Connection)
		if err != nil {
			return err
		}
		return withDatabase(cmd.Context(), cfg, store.ConnectCommand, func(conn *pgx.Conn) error {
			if run.remove {
				return run.uninstall(cmd.Context(), conn)
			}
			return run.install(cmd.Context(), conn)
		})
	}
	return cmd
}

func (r *trackRun) install(ctx context.Context, conn *pgx.Conn) error {
	script, err := r.Script(ctx, conn)
	switch {
	case err != nil:
		return fmt.Errorf("nothing is changed: %w", explainNoTable(err))
	case r.print:
		return r.show(script)
	}
	if err := runScript(ctx, conn, "tracking", script); err != nil {
		return err
	}
	tables, err := store.DescribeTracked(ctx, conn, r.ChangeTable())
	if err != nil {
		return err
	}
	for _, table := range tables {
		fmt.Fprintf(r.out, "%s\n", describeTracked(table, tables))
	}
	fmt.Fprintf(r.out, "Serve these with: gapless serve --feed %s\nIt prunes changes after %.0f hours, unless --retain says otherwise.\n",
		harmless(store.ShellWord(r.ChangeTable())), config.TrackedRetain.Hours())
	return nil
}

func (r *trackRun) uninstall(ctx context.Context, conn *pgx.Conn) error {
	script, err := r.RemovalScript(ctx, conn)
	switch {
	case err != nil:
		return err
	case r.print:
		return r.show(script)
	}
	before, err := store.DescribeTracked(ctx, conn, r.ChangeTable())
	if err != nil {
		return err
	}
	if err := runScript(ctx, conn, "tracking", script); err != nil {
		return err
	}
	after, err := store.DescribeTracked(ctx, conn, r.ChangeTable())
	for _, table := range before {
		if !slices.ContainsFunc(after, func(other api.TrackedStatus) bool { return other.Name == table.Name }) {
			fmt.Fprintf(r.out, "%s: no longer tracked\n", harmless(table.Name))
		}
	}
	if err != nil {
		return err
	}
	for _, name := range r.Tables {
		found, err := store.FindTable(ctx, conn, name)
		if !slices.ContainsFunc(before, func(table api.TrackedStatus) bool { return table.Name == name || err == nil && table.Table == found }) {
			fmt.Fprintf(r.out, "%s: was not tracked in %s\n", harmless(name), harmless(r.ChangeTable()))
		}
	}
	return nil
}

// describeTracked is one line on a table, which is among all.
func describeTracked(table api.TrackedStatus, all []api.TrackedStatus) string {
	if table.Table == "" {
		return harmless(table.Name + ": dropped")
	}
	text := fmt.Sprintf("%s: tracked, by key %s", table.Name, strings.Join(table.Key, ", "))
	switch {
	case table.Scope != "":
		text += "; scope " + table.Scope
	case slices.ContainsFunc(all, func(other api.TrackedStatus) bool { return other.Scope != "" }):
		text += "; every scope gets its rows"
	}
	if len(table.Excluded) > 0 {
		text += "; without " + strings.Join(table.Excluded, ", ")
	}
	return harmless(text)
}
