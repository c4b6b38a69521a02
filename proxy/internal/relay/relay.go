// Package relay moves a connection's bytes both ways, past its observer. It has
// two engines that behave alike: event loops, for sockets on Linux, and a
// pair of goroutines for the rest.
//
// A client that stops sending is half-closed towards the server, which then
// finishes its replies. The server's close ends the connection.
package relay

import (
	"fmt"
	"net"
	"runtime/debug"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/proxy/internal/observe"
	"github.com/gapless-feed/gapless/tracker"
)

// bulkBuffer is the size of a read when much is flowing, and so also the most
// that waits in memory, each way, for a slow reader.
const bulkBuffer = 256 << 10

// Link is a connection to be relayed. The engine owns all of it from then on.
type Link struct {
	Client, Server net.Conn
	// First is what has already been read from Server.
	First    []byte
	Observer *observe.Observer
	Owner    Owner
}

// Owner is whom a relay works for.
type Owner interface {
	// Await blocks while a commit's reply is held.
	Await(*tracker.Session, api.Audience, *ahead.Commit) error
	// Run blocks while a poll waits for its frontier.
	Run(observe.Errand)
	// Closed is called once, last of all, and must not block. fault is a panic that
	// ended the connection, or nil.
	Closed(fault error)
}

// Relay is a running Link. Its methods do not block, and may be called at any time.
type Relay interface {
	// Drain ends the connection as soon as it is idle.
	Drain()
	// Stop ends the connection once any Await has returned, with farewell if the
	// client can take it.
	Stop(farewell []byte)
}

// Shutdown is what PostgreSQL says to a session when it shuts down.
var Shutdown = pgwire.AppendFatal(nil, pgwire.AdminShutdown, "terminating connection due to administrator command")

var terminate = pgwire.AppendTerminate(nil)

// Guard runs f, and returns its panic as an error.
func Guard(f func()) (fault error) {
	defer func() {
		if cause := recover(); cause != nil {
			fault = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	f()
	return nil
}
