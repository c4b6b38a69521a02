package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/store"
)

const tailBufferBytes = 64 << 10

// tail prints a feed.
type tail struct {
	from, subscriber  string
	consumer, command string
	filter            client.Filter
	file              cursorFile
	out, errOut       io.Writer
}

func newTailCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tail FEED",
		Short: "Print a feed's events, one a line, as JSON",
		Long: `Print a feed's events, one a line, as JSON, until interrupted. It waits out
restarts of the sidecar and the database, and moves between sidecars if --url
lists several, separated by commas.

With --cursor-file it resumes where it stopped. The file is replaced after each
batch is printed, so a kill repeats at most 1,000 events and skips none.
If events that it needs were pruned, it exits 1 and says what to do.

With --consumer the cursor is kept in the database instead, and pruning waits
for it. Of all processes with that name, one gets the events, and the others
stand by.

With --exec, each batch goes to a shell command's standard input. The cursor
moves once that exits 0. Otherwise the command gets the events again.`,
		Example: `  gapless tail events
  gapless tail events --from now | jq .row
  gapless tail gapless.changes --table users --scope 42
  gapless tail events --cursor-file events.cursor >> events.ndjson
  gapless tail events --consumer mailer --exec ./send-mail`,
		Args: oneFeed,
	}
	var t tail
	sidecar := addRemoteFlags(cmd)
	cmd.Flags().StringVar(&t.from, "from", api.CursorOldest, "where to `start` if no cursor is saved: oldest, now or a cursor")
	cmd.Flags().StringVar(&t.file.path, "cursor-file", "", "resume from this `file`, and keep it up to date")
	cmd.Flags().StringVar(&t.consumer, "consumer", "", "keep the cursor in the database under this `name`, and run only while holding it")
	cmd.Flags().StringVar(&t.command, "exec", "", "run this shell `command` for each batch, with the events on its standard input")
	cmd.MarkFlagsMutuallyExclusive("consumer", "cursor-file")
	cmd.Flags().StringVar(&t.subscriber, "subscriber", "", "take this `name`, so that writers can wait for the output")
	cmd.Flags().StringArrayVar(&t.filter.Tables, "table", nil, "print only the changes of this tracked `table`; repeat for more")
	cmd.Flags().StringArrayVar(&t.filter.Scopes, "scope", nil, "print only the events of this `scope`; repeat for more")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// An unset variable in a script must not turn a job into one that prints or forgets its events.
		if cmd.Flags().Changed("consumer") && t.consumer == "" || cmd.Flags().Changed("exec") && strings.TrimSpace(t.command) == "" {
			return usagef("--consumer or --exec is empty; give it a value, or leave it out")
		}
		sidecars, err := sidecar.connect(cmd)
		if err != nil {
			return err
		}
		// A reader that goes away must not kill us before we have given up the lease.
		signal.Ignore(syscall.SIGPIPE)
		t.out, t.errOut = cmd.OutOrStdout(), cmd.ErrOrStderr()
		return t.explain(t.run(cmd.Context(), sidecars, args[0]))
	}
	return cmd
}

func (t *tail) options() (options client.Options, err error) {
	options = client.Options{Name: t.subscriber, Consumer: t.consumer, FromNow: t.from == api.CursorNow, Filter: &t.filter}
	if t.from != api.CursorOldest && t.from != api.CursorNow {
		if options.From, err = client.ParseCursor(t.from); err != nil || options.From.IsZero() {
			return options, usagef("--from is oldest, now, or a cursor exactly as an answer gave it")
		}
	}
	if t.file.path != "" || t.consumer != "" || t.command != "" {
		options.Limit = api.DefaultLimit
	}
	if t.file.path == "" {
		return options, nil
	}
	if err = t.file.open(); !t.file.saved.IsZero() {
		options.From = t.file.saved
	}
	return options, err
}

func (t *tail) run(ctx context.Context, sidecars *client.Client, feed string) error {
	options, err := t.options()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	subscription, err := sidecars.Subscribe(feed, client.Handler{Apply: func(ctx context.Context, batch client.Batch) error {
		if t.command != "" && len(batch.Events) > 0 {
			err := execute(ctx, t.command, batch, t.out, t.errOut)
			if errors.Is(err, errCannotExec) {
				stop(err)
			}
			if batch.Events = nil; err != nil {
				return err
			}
		}
		err := t.deliver(batch)
		if err != nil {
			stop(err) // part of the batch may be out, so a retry would repeat it
		}
		return err
	}}, options)
	if err != nil {
		return usageError{err}
	}
	return subscription.Run(ctx)
}

// deliver prints the batch, and only then saves its cursor.
func (t *tail) deliver(batch client.Batch) error {
	if err := t.print(batch.Events); err != nil {
		return fmt.Errorf("cannot write the output: %w", err)
	}
	if t.file.path == "" {
		return nil
	}
	return t.file.save(batch.Cursor)
}

func (t *tail) print(events []client.Event) error {
	if len(events) == 0 {
		return nil
	}
	if err := printEvents(t.out, events); err != nil {
		return err
	}
	// The cursor reaches the disk, so the events must get there first.
	if file, ok := t.out.(*os.File); ok && (t.file.path != "" || t.consumer != "") {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file.Sync()
		}
	}
	return nil
}

func printEvents(out io.Writer, events []client.Event) error {
	lines := bufio.NewWriterSize(out, tailBufferBytes)
	for _, event := range events {
		line := fmt.Appendf(lines.AvailableBuffer(), `{"id":%d,"row":%s`, event.ID, event.Row)
		if event.Error != "" {
			quoted, _ := json.Marshal(event.Error) //nolint:errchkjson // a string always encodes
			line = fmt.Appendf(line, `,"error":%s`, quoted)
		}
		line = append(line, "}\n"...)
		if len(line) > lines.Available() {
			_ = lines.Flush() // so that each write is whole lines; an error stays for the last Flush
		}
		_, _ = lines.Write(line)
	}
	return lines.Flush()
}

// explain turns the reason that the subscription ended into the command's result.
func (t *tail) explain(err error) error {
	restart := "run tail again"
	if t.file.path != "" {
		restart = "delete " + t.file.path + " and " + restart
	} else if t.consumer != "" {
		restart = "run gapless consumers reset " + store.ShellWord(t.consumer) + " and " + restart
	}
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, syscall.EPIPE):
		return nil
	case errors.Is(err, client.ErrSnapshotRequired), errors.Is(err, client.ErrCursorAhead):
		return fmt.Errorf("%w\nThe feed cannot go on from what was printed. Reload whatever was built from it, then %s, "+
			"with --from oldest, now, or the cursor of a /snapshot", err, restart)
	}
	return err
}
