package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/store"
)

// maxLockTimeout is well inside what PostgreSQL's lock_timeout holds.
const maxLockTimeout = 24 * time.Hour

// scriptRun is what the commands that change a database's schema share.
type scriptRun struct {
	print, remove bool
	reader        string
	// These two are set by begin.
	lockTimeout time.Duration
	out         io.Writer
}

func (r *scriptRun) addFlags(cmd *cobra.Command, removes string) {
	cmd.Flags().BoolVar(&r.print, "print", false, "print the SQL, for psql or a migration tool, and change nothing")
	cmd.Flags().BoolVar(&r.remove, "remove", false, removes)
	cmd.Flags().StringVar(&r.reader, "reader", "", "grant this `role` what a sidecar needs")
	cmd.Flags().String("lock-timeout", store.DefaultLockTimeout.String(), "hold up a table's writers for at most this `duration` while waiting for a lock")
	cmd.MarkFlagsMutuallyExclusive("remove", "reader")
}

func (r *scriptRun) begin(cmd *cobra.Command) (err error) {
	if r.lockTimeout, err = config.ParseDuration(cmd.Flag("lock-timeout").Value.String()); err != nil {
		return usagef("--lock-timeout: %w", err)
	}
	if r.lockTimeout > maxLockTimeout {
		return usagef("--lock-timeout: give at most %s", maxLockTimeout)
	}
	r.out = cmd.OutOrStdout()
	return nil
}

func (r *scriptRun) show(script store.Script) error {
	_, err := io.WriteString(r.out, string(script))
	return err
}

// runScript blames an error on the subject.
func runScript(ctx context.Context, conn *pgx.Conn, subject string, script store.Script) error {
	switch err := script.Run(ctx, conn); {
	case errors.Is(err, store.ErrBusy):
		return fmt.Errorf("%s is unchanged: %w; end the long transactions that use it (see pg_stat_activity), or raise --lock-timeout", subject, err)
	case err != nil:
		return fmt.Errorf("%s: %w", subject, err)
	}
	return nil
}
