package proxy

import (
	"bytes"
	"context"
	"errors"
	"net"
	"time"

	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/proxy/internal/observe"
	"github.com/gapless-feed/gapless/proxy/internal/relay"
	"github.com/gapless-feed/gapless/proxy/internal/upstream"
	"github.com/gapless-feed/gapless/tracker"
)

// open takes a connection from its first byte to the server's first reply, and
// reports whether a relay has taken it over.
func (s *session) open(conn net.Conn) bool {
	p := s.proxy
	h := handshake{conn: conn, config: p.options.TLS}
	stopWatching := context.AfterFunc(s.ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })
	packet, err := h.run()
	stopWatching()
	switch {
	case s.ctx.Err() != nil:
		err = context.Cause(s.ctx)
	case err != nil:
	case packet.Code() == pgwire.CancelRequest:
		p.cancelQuery(s.ctx, packet)
	case p.options.TLSRequired && !h.encrypted && conn.LocalAddr().Network() != "unix":
		err = refuse(badTLS, pgwire.InvalidAuthorization, "the Gapless proxy requires TLS; connect with sslmode=require or stricter")
	case !p.sessions.admit(s):
		err = p.errTooMany()
	default:
		if err = s.connect(&h, packet); err == nil {
			return true
		}
	}
	p.turnAway(h.conn, err)
	return false
}

func (s *session) connect(client *handshake, packet pgwire.Startup) error {
	p := s.proxy
	dialed := time.Now()
	server, noticed, err := s.dial(packet)
	if err != nil {
		return s.connectFailed(client.conn, err)
	}
	s.route = server.Route
	clientAddr, serverAddr := client.conn.RemoteAddr(), server.RemoteAddr()
	config := observe.Config{
		Shared: &p.shared, Startup: packet, Wait: p.options.Wait, Plaintext: !client.encrypted,
		Guard: p.options.GuardByDefault, CutOff: s.cutOff, Noticed: noticed,
		Session:  tracker.Session{Server: serverAddr.String(), Dialed: dialed},
		LoggedIn: func(login observe.Login) { s.loggedIn(login, clientAddr, serverAddr) },
	}
	if p.upstream.Guesses() {
		config.OnStandby = errStandby.fatal()
	}
	if p.options.LoggedIn != nil && !packet.Replication() {
		s.connection = &Connection{Database: packet.Database(), User: packet.Parameter("user"), Server: serverAddr.String(), Dialed: dialed}
		if local, ok := server.LocalAddr().(*net.TCPAddr); ok {
			s.connection.Port = local.Port
		}
	}
	observer := observe.New(config)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		_ = server.Close()
		return context.Cause(s.ctx)
	}
	s.relay = p.start(relay.Link{Client: client.conn, Server: server.Conn, First: server.First, Observer: observer, Owner: s})
	return nil
}

// dial asks for notices if it should. A follower cannot know beforehand that its
// upstream is a pooler, so it does without them if they are refused.
func (s *session) dial(packet pgwire.Startup) (server upstream.Conn, noticed bool, err error) {
	p := s.proxy
	if p.askForNotices.Load() && !packet.Replication() {
		server, err = p.upstream.Connect(s.ctx, packet.With(noticesSetting, "on"))
		if err != nil || server.First[0] != pgwire.ErrorResponse || !bytes.Contains(server.First, []byte(noticesSetting)) {
			return server, true, err
		}
		_ = server.Close()
	}
	server, err = p.upstream.Connect(s.ctx, packet)
	return server, false, err
}

func (s *session) connectFailed(client net.Conn, err error) error {
	if refused, ok := errors.AsType[*upstream.RefusedError](err); ok {
		_, _ = client.Write(refused.Reply)
		return err
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return &refusal{
		reason: noUpstream, code: pgwire.CannotConnectNow, cause: err,
		message: "the Gapless proxy cannot reach the database; try again shortly, and see the proxy's log for the cause",
	}
}

func (s *session) loggedIn(login observe.Login, client, server net.Addr) {
	p := s.proxy
	if login.Refusal != "" {
		if login.BoundChannel && (login.Refusal == pgwire.InvalidAuthorization || login.Refusal == pgwire.ProtocolViolation) {
			p.log.sometimes("a login with SCRAM channel binding was refused; binding fails unless the proxy presents the server's own "+
				"certificate, so give the proxy that one, or connect with channel_binding=disable", "client", client.String())
		}
		return
	}
	if login.Standby {
		p.upstream.Avoid(s.route)
		p.noteRefusal(client, errStandby)
		go s.stop(errStandby, nil) // the relay is in the middle of this call
		return
	}
	s.loginTimer.Stop()
	p.sessions.loggedIn(s, login.CancelKey, login.PID)
	if c := s.connection; c != nil {
		c.PID = login.PID
		s.closed.Store(new(p.options.LoggedIn(*c)))
	}
	if !login.Challenged && (isRemote(client) || server.Network() == "unix") {
		p.log.openDoor.Do(func() {
			p.log.Warn("PostgreSQL let a client in with no password. It sees the proxy's address, user and certificate, so a trust, peer or cert "+
				"rule for those admits anyone who can reach the proxy; require a password in pg_hba.conf", "client", client.String())
		})
	}
}

func isRemote(client net.Addr) bool {
	tcp, ok := client.(*net.TCPAddr)
	return ok && !tcp.IP.IsLoopback()
}
