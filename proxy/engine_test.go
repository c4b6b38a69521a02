package proxy_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// engine is a way to relay, with the legs that have TLS.
type engine string

const (
	eventLoop     engine = "loop"
	loopTLSServer engine = "loop-tls-server"
	loopTLSClient engine = "loop-tls-client"
	loopTLSBoth   engine = "loop-tls-both"
	goroutines    engine = "goroutines"
	goroutinesTLS engine = "goroutines-tls-both"
)

var (
	plainEngines = []engine{eventLoop, goroutines}
	engines      = []engine{eventLoop, loopTLSServer, loopTLSClient, loopTLSBoth, goroutines, goroutinesTLS}
	// chosenEngines is all of them under the tags "slow" and "integration".
	chosenEngines = []engine{eventLoop, loopTLSBoth, goroutines}
)

func (e engine) onGoroutines() bool { return e == goroutines || e == goroutinesTLS }
func (e engine) clientTLS() bool    { return e == loopTLSClient || e == loopTLSBoth || e == goroutinesTLS }
func (e engine) serverTLS() bool    { return e == loopTLSServer || e == loopTLSBoth || e == goroutinesTLS }

func onEveryEngine(t *testing.T, test func(*testing.T, engine)) { on(t, chosenEngines, test) }

// on runs a test in parallel on each of some engines.
func on(t *testing.T, some []engine, test func(*testing.T, engine)) {
	t.Parallel()
	for _, e := range some {
		t.Run(string(e), func(t *testing.T) {
			t.Parallel()
			test(t, e)
		})
	}
}

// secured is the shared server that offers TLS, started by the first test to need it.
var secured struct {
	once   sync.Once
	server *pgtest.Server
	err    error
}

func TestMain(m *testing.M) {
	status := pgtest.Run(m)
	if secured.server != nil {
		if err := secured.server.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			status = 1
		}
	}
	os.Exit(status)
}

// database makes an empty database on a server that suits the engine.
func (e engine) database(tb testing.TB) *pgtest.DB {
	tb.Helper()
	if !e.serverTLS() {
		return pgtest.Database(tb)
	}
	secured.once.Do(func() { secured.server, secured.err = pgtest.Start(pgtest.Options{TLS: pgtest.NewCertificate(tb)}) })
	pgtest.Must(tb, secured.err)
	db := secured.server.Database(tb)
	tb.Cleanup(func() {
		(&pgtest.DB{Server: db.Server, Name: pgtest.Superuser}).Exec(tb, "DROP DATABASE "+db.Name+" WITH (FORCE)")
	})
	return db
}

// requiring returns one of pgtest's URLs, changed to require TLS if it should.
func requiring(tls bool, dsn string) string {
	if !tls {
		return dsn
	}
	return strings.Replace(dsn, "sslmode=disable", "sslmode=require", 1)
}
