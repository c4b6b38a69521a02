// Stockmirror serves the stock boards' table from a mirror. Unlike a board it has no
// database connection, no SQL and no event table: gapless track stock is all that it needs.
//
//	GET /stock → {"jam": 1, "tea": 2}
//
// It answers 503 while the mirror is stale.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/mirror"
)

type item struct{ Total int64 }

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	stock := mirror.NewTable[string, item]("stock")
	m, err := mirror.Start(ctx, cmp.Or(os.Getenv("GAPLESS_URL"), "http://127.0.0.1:8432"),
		mirror.Options{Name: "stockmirror", Client: []client.Option{client.WithToken(os.Getenv("GAPLESS_TOKEN"))}}, stock)
	if err != nil {
		return err
	}
	defer m.Close() // so that no writer waits for its lease to run out

	http.HandleFunc("GET /stock", func(w http.ResponseWriter, _ *http.Request) {
		view, err := m.View()
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		totals := map[string]int64{}
		for name, row := range stock.All(view) {
			totals[name] = row.Total
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(totals) // it fails only if the caller has gone
	})
	server := &http.Server{Addr: cmp.Or(os.Getenv("STOCKMIRROR_LISTEN"), "127.0.0.1:8084"), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); ctx.Err() == nil {
		return err
	}
	return nil
}
