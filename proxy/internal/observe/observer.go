// Package observe turns one connection's bytes into observations. An Observer
// is a state machine: it is handed bytes, split anywhere, does no I/O, and
// allocates nothing for a message that it only relays.
//
// Requests are read as they pass, but change nothing until the server's reply
// shows that they took effect.
//
// With gapless.guard, a poll is held at the gate until a frontier is known (admit.go,
// resolve.go), and the rows above that frontier are taken out of its reply (sift.go).
//
// A commit is announced as it is sent, so that its feed can be read ahead (forecast.go).
package observe

import (
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/tracker"
)

// Config describes a connection whose start-up packet has been sent.
type Config struct {
	Shared  *Shared
	Startup pgwire.Startup
	// Session has what is known before the server has spoken: Server and Dialed.
	Session tracker.Session
	// Wait is the audience unless the connection chooses another.
	Wait api.Audience
	// Guard is gapless.guard unless the connection chooses otherwise.
	Guard bool
	// CutOff must end the connection with this message, and not block. It is called at most once,
	// when a poll might otherwise pass unguarded. Nothing is relayed after it.
	CutOff func(message string)
	// Noticed says that the server was asked for the triggers' notices.
	Noticed bool
	// Plaintext says that the client's leg has no TLS.
	Plaintext bool
	// OnStandby, if set, goes to the client in place of its welcome if the server is a standby.
	OnStandby []byte
	// LoggedIn is called once, when the server has accepted or refused the client.
	LoggedIn func(Login)
}

// Observer follows one connection. It is not safe for concurrent use.
type Observer struct {
	shared  *Shared
	session *tracker.Session
	// login is nil once the server has accepted the client.
	login *login
	// passive connections, for replication, are framed and no more.
	passive bool

	client, server pgwire.Framer
	pipeline       pgwire.Pipeline[request]
	dialect        sqlscan.Options
	// lost is the pipeline's state when last looked at.
	lost bool
	// settled: the last reply was a ReadyForQuery outside any transaction.
	settled bool
	woke    bool

	prepared prepared
	run      run
	txn      transaction
	settings settings
	output   output

	flight   flight
	forecast forecast
	gate     gate
	sieve    sieve
}

// New returns an observer that stands before the server's first reply.
func New(config Config) *Observer {
	session := config.Session
	session.Database = config.Startup.Database()
	session.Application = config.Startup.Parameter("application_name")
	o := &Observer{
		shared:   config.Shared,
		session:  &session,
		login:    &login{plaintext: config.Plaintext, onStandby: config.OnStandby, report: config.LoggedIn},
		passive:  config.Startup.Replication(),
		settings: newSettings(config),
		forecast: forecast{noticed: config.Noticed},
		gate:     gate{cutOff: config.CutOff},
	}
	if o.settings.guard.current.on {
		o.arm()
	}
	return o
}

// Session describes the connection as it is now.
func (o *Observer) Session() *tracker.Session { return o.session }

// Idle reports whether the connection can be closed without cutting a
// transaction, a request or a reply short.
func (o *Observer) Idle() bool {
	return o.login == nil && o.AtBoundary() &&
		(o.passive || o.settled && o.pipeline.Empty() && !o.MidRequest())
}

// MidRequest reports whether the client has sent only part of a message.
func (o *Observer) MidRequest() bool { return !o.client.AtBoundary() || o.gate.holds() }

// AtBoundary reports whether a message of the proxy's own may follow what the
// client has been given.
func (o *Observer) AtBoundary() bool {
	return o.server.AtBoundary() && o.output.hold == nil && len(o.sieve.backlog) == 0
}

// Woke reports whether Shared.Wrote has been called since Woke last was.
func (o *Observer) Woke() bool {
	woke := o.woke
	o.woke = false
	return woke
}

// Close abandons the open transaction. The server may have committed it.
func (o *Observer) Close() { o.endTransaction(abandoned) }

// noteLoss reacts when the pipeline has stopped pairing. Statements and portals
// may be replaced unseen from then on, so all are forgotten.
func (o *Observer) noteLoss() {
	if o.lost == o.pipeline.Lost() {
		return
	}
	if o.lost = !o.lost; o.lost {
		o.shared.Exceeded(LimitInFlight)
		o.closeSinks(abandoned)
		o.settings.loseTrack()
		o.loseFlight()
		o.prepared, o.run = prepared{}, run{}
	}
}
