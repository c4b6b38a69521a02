// Stockboard is an example server. It writes signed changes to a ledger through
// its sidecar, and serves their totals from a cache that follows the feed.
//
//	POST /stock/{item}  {"change": -3} → {"id": 7, "total": 2}
//	GET  /stock/{item}  → {"item": "tea", "total": 2}
//	GET  /stock         → {"jam": 1, "tea": 2}
//	GET  /cursor        → {"cursor": "…"}, for any server's GET /stock?at_least=…
//	GET  /healthz       → {"reloads": 0}
//
// Reads answer 503 while the cache is stale.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gapless-feed/gapless/client"
)

const checkTimeout = 3 * time.Second

type settings struct{ database, urls, token, name, listen, check string }

func main() {
	var s settings
	option := func(value *string, name, variable, fallback, usage string) {
		flag.StringVar(value, name, fallback, usage+" ($"+variable+")")
		*value = cmp.Or(os.Getenv(variable), fallback) // apart, so that -help shows no secret
	}
	option(&s.database, "database", "DATABASE_URL", "postgres://127.0.0.1:6432", "the database, through the sidecar's proxy")
	option(&s.urls, "url", "GAPLESS_URL", "http://127.0.0.1:8432", "the sidecars' HTTP addresses, separated by commas")
	option(&s.token, "token", "GAPLESS_TOKEN", "", "the sidecars' token")
	option(&s.name, "name", "STOCKBOARD_NAME", "", "the subscriber's name; writers wait only for a board that has one")
	option(&s.listen, "listen", "STOCKBOARD_LISTEN", "127.0.0.1:8080", "the address to serve on")
	flag.StringVar(&s.check, "check", "", "only get this `URL`, and exit 0 if it answers 200")
	flag.Parse()

	run := serve
	if s.check != "" {
		run = check
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "stockboard:", err)
		os.Exit(1)
	}
}

func serve(ctx context.Context, s settings) error {
	sidecars, err := client.New(s.urls, client.WithToken(s.token))
	if err != nil {
		return err
	}
	board, err := newBoard(sidecars, s.name)
	if err != nil {
		return err
	}
	ledger, err := openLedger(ctx, s.database)
	if err != nil {
		return err
	}
	defer ledger.pool.Close()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.listen)
	if err != nil {
		return err
	}
	slog.Info("listening", "http", listener.Addr().String())

	web := &http.Server{Handler: server{sidecars, board, ledger}.routes(), ReadTimeout: requestTimeout}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		ledger.migrate(ctx)
		// The board outlives ctx, since writes that are in flight wait for it.
		return board.Run(context.WithoutCancel(ctx))
	})
	group.Go(func() error {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	<-ctx.Done()
	drained := web.Shutdown(context.WithoutCancel(ctx)) // requestTimeout bounds it
	if err := board.Close(); err != nil {
		slog.Warn("writers may wait until the lease runs out", "error", err)
	}
	return errors.Join(group.Wait(), drained)
}

// check stands in for curl, which an image built from scratch lacks.
func check(ctx context.Context, s settings) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.check, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Timeout: checkTimeout}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", s.check, response.Status)
	}
	return nil
}
