package rig

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// Gateway stands in for what a managed service puts in front of PostgreSQL. Each
// client gets a backend of its own and a made-up pid, and its start-up settings
// are dropped, as at Neon's unpooled endpoint. It speaks no TLS and no password.
type Gateway struct {
	// RefusesSettings answers start-up settings with 0A000, as RDS Proxy does.
	RefusesSettings bool
	// HidesNotifications makes it look like a transaction pooler that always gives
	// a client the backend that it had last.
	HidesNotifications bool
	// OnQuery, if set, is called with each simple query, from any goroutine.
	OnQuery func(sql string)
}

// Start relays to target for as long as the test lasts, and returns its host:port.
func (g Gateway) Start(tb testing.TB, target string) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(tb, err)
	var running sync.WaitGroup
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { <-tb.Context().Done(); _ = client.Close() })
			running.Go(func() { _ = g.relay(client, target) }) // the client sees the connection end
		}
	})
	tb.Cleanup(func() { _ = listener.Close(); running.Wait() })
	return listener.Addr().String()
}

func (g Gateway) relay(client net.Conn, target string) error {
	defer client.Close()
	fromClient := pgproto3.NewBackend(client, client)
	first, err := fromClient.ReceiveStartupMessage()
	startup, ok := first.(*pgproto3.StartupMessage)
	if !ok {
		return err
	}
	sent := len(startup.Parameters)
	maps.DeleteFunc(startup.Parameters, func(name, _ string) bool {
		return !slices.Contains([]string{"user", "database", "application_name", "client_encoding"}, name)
	})
	if g.RefusesSettings && len(startup.Parameters) < sent {
		return send(client, &pgproto3.ErrorResponse{Severity: "FATAL", Code: "0A000", Message: "Feature not supported: start-up settings"})
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return err
	}
	replies := make(chan error)
	go func() { replies <- errors.Join(g.relayReplies(client, server), client.Close()) }()
	for request := pgproto3.FrontendMessage(startup); err == nil; {
		if query, ok := request.(*pgproto3.Query); ok && g.OnQuery != nil {
			g.OnQuery(query.String)
		}
		if err = send(server, request); err == nil {
			request, err = fromClient.Receive()
		}
	}
	return errors.Join(err, server.Close(), <-replies)
}

func (g Gateway) relayReplies(client, server net.Conn) error {
	fromServer := pgproto3.NewFrontend(server, server)
	for {
		reply, err := fromServer.Receive()
		if err != nil {
			return err
		}
		switch reply := reply.(type) {
		case *pgproto3.BackendKeyData:
			reply.ProcessID += 1 << 30
		case *pgproto3.NotificationResponse:
			if g.HidesNotifications {
				continue
			}
		}
		if err := send(client, reply); err != nil {
			return err
		}
	}
}

func send(conn net.Conn, message pgproto3.Message) error {
	data, err := message.Encode(nil)
	if err == nil {
		_, err = conn.Write(data)
	}
	return err
}
