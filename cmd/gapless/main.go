// Command gapless is a PostgreSQL sidecar that serves a gap-free feed of
// committed events.
package main

import (
	"os"

	"github.com/gapless-feed/gapless/internal/interrupt"
	"github.com/gapless-feed/gapless/internal/store"
)

func main() {
	status := run(interrupt.Context(), os.Args[1:], os.Stdout, os.Stderr)
	store.AwaitDisconnects()
	os.Exit(status)
}
