package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/store"
)

// consumerVerb is what gapless consumers does.
type consumerVerb string

const (
	verbList  consumerVerb = "list"
	verbReset consumerVerb = "reset"
	verbDrop  consumerVerb = "drop"
	verbSkip  consumerVerb = "skip"
)

// consumerOrder is one command line.
type consumerOrder struct {
	verb           consumerVerb
	name, feed, to string
	event          int64
	asJSON         bool
}

// listedConsumer has for its Feed the feed's name if a sidecar listed it, and otherwise its table.
type listedConsumer struct {
	Feed string `json:"feed"`
	api.ConsumerStatus
	// id is set if the database listed it.
	id store.ConsumerID
}

// consumerKeeper is a sidecar or the database.
type consumerKeeper interface {
	// list returns the consumers of a feed, or of all.
	list(ctx context.Context, feed string) ([]listedConsumer, error)
	carryOut(ctx context.Context, order consumerOrder, on listedConsumer) error
}

func newConsumersCommand() *cobra.Command {
	var order consumerOrder
	cmd := &cobra.Command{
		Use:   "consumers [list | reset NAME | drop NAME | skip NAME ID]",
		Short: "List, reset or drop consumers and sinks, or skip a refused event",
		Long: `Manage the cursors that consumers and sinks keep in the database.

  list          Show each one's holder, lag and problem.
  reset NAME    Depose its holder, and start it again at --to, or else as in its
                first run. A Redis sink loads again.
  drop NAME     Forget it, so that pruning no longer waits for it. Stop it first,
                or it comes back as a new one.
  skip NAME ID  Let a sink leave out the event that its destination refuses.

It works through the sidecar at --url. Given --upstream or --config instead, it
works on the database itself, and names each feed by its table.`,
		Example: `  gapless consumers
  gapless consumers reset mailer --to now
  gapless consumers skip hook 1041
  gapless consumers drop mailer --upstream postgres://owner@localhost/shop`,
		Args: order.parse,
	}
	sidecar := addRemoteFlags(cmd)
	config.Connection.AddFlags(cmd.Flags())
	cmd.Flags().StringVar(&order.feed, "feed", "", "only the consumers of this `feed`")
	cmd.Flags().StringVar(&order.to, "to", "", "where reset makes it `start`: oldest, now, a cursor, or unsent if a sink that has stopped advises it")
	cmd.Flags().BoolVar(&order.asJSON, "json", false, "list each as a line of JSON")
	cmd.MarkFlagsMutuallyExclusive("url", "upstream")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !meansDatabase(cmd) {
			if err := sidecar.resolveOne(cmd); err != nil {
				return err
			}
			return order.run(cmd.Context(), sidecarKeeper{sidecar}, cmd.OutOrStdout())
		}
		cfg, err := loadConfig(cmd, config.Database)
		if err != nil {
			return err
		}
		return withDatabase(cmd.Context(), cfg, store.ConnectCommand, func(conn *pgx.Conn) error {
			return order.run(cmd.Context(), databaseKeeper{conn, cfg.Feeds}, cmd.OutOrStdout())
		})
	}
	return cmd
}

// meansDatabase lets flags beat variables, and among either, a sidecar beat the database.
func meansDatabase(cmd *cobra.Command) bool {
	if given := cmd.Flags().Changed; given("url") || given("upstream") || given("direct") || given("config") {
		return !given("url")
	}
	return os.Getenv("GAPLESS_URL") == "" && cmp.Or(os.Getenv("GAPLESS_UPSTREAM"), os.Getenv("GAPLESS_CONFIG")) != ""
}

func (o *consumerOrder) parse(cmd *cobra.Command, args []string) (err error) {
	if len(args) == 0 {
		args = []string{string(verbList)}
	}
	o.verb = consumerVerb(args[0])
	switch wanted := map[consumerVerb]int{verbList: 1, verbReset: 2, verbDrop: 2, verbSkip: 3}[o.verb]; {
	case len(args) != wanted:
		return usagef("write one of: list, reset NAME, drop NAME, skip NAME ID")
	case cmd.Flags().Changed("to") && (o.verb != verbReset || o.to == ""):
		return usagef("--to goes with reset, and is oldest, now, unsent or a cursor")
	case o.verb == verbSkip:
		if o.event, err = strconv.ParseInt(args[2], 10, 64); err != nil {
			return usagef("%s is not an id; gapless consumers shows the one that is refused", config.Quote(args[2]))
		}
	}
	if o.verb != verbList {
		o.name = args[1]
	}
	return nil
}

func (o *consumerOrder) run(ctx context.Context, keeper consumerKeeper, out io.Writer) error {
	all, err := keeper.list(ctx, o.feed)
	if err != nil {
		return err
	}
	if o.verb == verbList {
		return o.writeList(out, all)
	}
	all = slices.DeleteFunc(all, func(c listedConsumer) bool { return c.Name != o.name })
	switch {
	case len(all) == 0:
		return fmt.Errorf("there is no consumer %s; gapless consumers lists them", config.Quote(o.name))
	case len(all) > 1:
		return usagef("both %s and %s have a consumer %s; choose with --feed", harmless(all[0].Feed), harmless(all[1].Feed), config.Quote(o.name))
	}
	if err := keeper.carryOut(ctx, *o, all[0]); err != nil {
		return err
	}
	outcome := map[consumerVerb]string{verbReset: "reset", verbDrop: "dropped", verbSkip: fmt.Sprintf("will skip event %d", o.event)}[o.verb]
	if o.verb == verbDrop && all[0].Holder != "" {
		outcome += "; it is still running, and so comes back as a new one"
	}
	_, err = fmt.Fprintf(out, "%s: %s\n", harmless(o.name), outcome)
	return err
}

func (o *consumerOrder) writeList(out io.Writer, all []listedConsumer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	switch {
	case o.asJSON:
	case len(all) == 0:
		fmt.Fprintln(w, "There are no consumers.")
	default:
		writeRow(w, append([]string{"FEED"}, consumerHeadings...)...)
	}
	for _, c := range all {
		if o.asJSON {
			line, _ := json.Marshal(c) //nolint:errchkjson // strings and numbers always encode
			fmt.Fprintln(w, harmless(string(line)))
		} else {
			writeRow(w, append([]string{c.Feed}, consumerCells(c.ConsumerStatus)...)...)
		}
	}
	return w.Flush()
}
