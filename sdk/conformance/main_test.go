package conformance_test

import (
	"flag"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/sdks"
)

var ownDriver = flag.String("driver", "", "check the client whose driver this shell `command` runs, and no other")

func TestMain(m *testing.M) { pgtest.Main(m) }

// forEachClient runs a scenario once for each client, each time on a database of its own.
func forEachClient(t *testing.T, scenario func(*testing.T, *stage)) {
	t.Parallel()
	clients := sdks.Clients
	if *ownDriver != "" {
		// With exec, a signal reaches the driver and not its shell.
		clients = []sdks.Client{{Name: "own", Command: func() ([]string, error) { return []string{"/bin/sh", "-c", "exec " + *ownDriver}, nil }}}
	}
	for _, client := range clients {
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			scenario(t, newStage(t, sdks.Require(t, client.Command)))
		})
	}
}
