// Command demo shows, on a throwaway PostgreSQL, the events that a
// "WHERE id > last" poller loses and Gapless delivers.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/gapless-feed/gapless/internal/interrupt"
)

type options struct {
	duration time.Duration
	stay     bool
}

func main() {
	var opts options
	flags := pflag.NewFlagSet("demo", pflag.ExitOnError)
	flags.DurationVar(&opts.duration, "duration", 3*time.Second, "how long the writers run")
	flags.BoolVar(&opts.stay, "stay", false, "keep running afterwards, and print how to connect")
	_ = flags.Parse(os.Args[1:])
	if flags.NArg() > 0 || opts.duration <= 0 {
		fmt.Fprintln(os.Stderr, "usage: demo [--stay] [--duration 3s]")
		os.Exit(2)
	}
	ctx := interrupt.Context()
	if err := run(ctx, opts, os.Stdout); err != nil {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, out io.Writer) (err error) {
	fmt.Fprintln(out, "Starting a throwaway PostgreSQL, with Gapless in front of it.")
	s, err := startStack(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, s.close()); err == nil {
			fmt.Fprintln(out, "\nPostgreSQL is stopped and its files are removed.")
		}
	}()

	fmt.Fprintf(out, "%d writers insert events for %s. Some commit slowly, and some roll back.\n\n", writers, opts.duration)
	result, err := compare(ctx, s, opts.duration)
	if err != nil {
		return err
	}
	result.print(out)
	if result.gapless.faulty() || result.guarded.faulty() {
		return errors.New("the feed or the guarded poller differs from the table, which is a bug in Gapless")
	}
	if opts.stay {
		fmt.Fprintf(out, invitation, s.proxyDSN, s.url, table)
		<-ctx.Done()
	}
	return nil
}

const invitation = `
Still running; Ctrl-C stops it.

  Connection string  %[1]s
  Feed URL           %[2]s/v1/feeds/%[3]s/events?cursor=oldest
  Status page        %[2]s/

Follow the feed in one terminal, and write in another:

  go run ./cmd/gapless tail %[3]s --from now --url %[2]s
  psql '%[1]s' -c "INSERT INTO %[3]s (item) VALUES ('tea')"
`
