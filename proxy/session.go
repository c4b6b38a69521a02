package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/conninfo"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/proxy/internal/observe"
	"github.com/gapless-feed/gapless/proxy/internal/relay"
	"github.com/gapless-feed/gapless/proxy/internal/upstream"
	"github.com/gapless-feed/gapless/tracker"
)

// session is one client's connection, from accept to close.
type session struct {
	proxy *Proxy
	// ctx ends when the session is stopped, with the refusal as its cause.
	ctx        context.Context
	cancel     context.CancelCauseFunc
	loginTimer *time.Timer
	// route is set before cancelKey and pid, which the registry's lock guards.
	route     upstream.Route
	cancelKey string
	pid       uint32
	// connection is for Options.LoggedIn; nil if that is not to be told.
	connection *Connection
	// closed is what Options.LoggedIn returned, if it was called.
	closed atomic.Pointer[func()]

	mu    sync.Mutex
	relay relay.Relay // nil until the server has answered the start-up packet
	// endWait is set while a commit waits.
	endWait context.CancelCauseFunc
	// endErrand ends the latest wait of a poll for its frontier; nil if there has been none.
	endErrand context.CancelCauseFunc
}

func (p *Proxy) accept(conn net.Conn) {
	s := &session{proxy: p}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	if !p.sessions.add(s) {
		why := p.errTooMany()
		if p.isShutDown() {
			why = errShuttingDown
		}
		p.turnAway(conn, why)
		return
	}
	p.metrics.accepted.Inc()
	p.metrics.open.Inc()
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetKeepAliveConfig(conninfo.KeepAlive)
	}
	client := conn.RemoteAddr()
	s.loginTimer = time.AfterFunc(p.options.LoginTimeout, func() {
		why := p.errSlowLogin()
		if s.stop(why, why.fatal()) {
			p.noteRefusal(client, why)
		}
	})
	go func() {
		relayed := false
		if fault := relay.Guard(func() { relayed = s.open(conn) }); !relayed {
			_ = conn.Close()
			s.Closed(fault)
		}
	}()
}

// Closed implements relay.Owner.
func (s *session) Closed(fault error) {
	s.loginTimer.Stop()
	s.cancel(net.ErrClosed)
	if closed := s.closed.Load(); closed != nil {
		(*closed)()
	}
	if fault != nil {
		s.proxy.metrics.faults.Inc()
		s.proxy.log.Error("a fault in the proxy ended one connection; please report it", "error", fault)
	}
	s.proxy.metrics.open.Dec()
	s.proxy.sessions.remove(s)
}

// drain ends the session once it is idle; one that is not yet relayed, at once.
func (s *session) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.relay == nil {
		s.cancel(errShuttingDown)
	} else {
		s.relay.Drain()
	}
}

// stop ends the session now, and reports whether it was being relayed.
func (s *session) stop(why *refusal, farewell []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel(why)
	if s.relay != nil {
		s.relay.Stop(farewell)
	}
	return s.relay != nil
}

var errWaitCancelled = errors.New("a cancel request ended the wait")

// Await implements relay.Owner.
func (s *session) Await(session *tracker.Session, audience api.Audience, covered *ahead.Commit) error {
	interruptible, endWait := context.WithCancelCause(s.ctx)
	defer endWait(nil)
	ctx, cancel := context.WithTimeout(interruptible, s.proxy.options.WaitTimeout)
	defer cancel()
	s.setEndWait(endWait)
	defer s.setEndWait(nil)

	err := s.proxy.options.Commits.Await(ahead.Awaiting(ctx, covered), session, audience)
	if err != nil && errors.Is(err, ctx.Err()) && errors.Unwrap(err) == nil {
		// A bare "context canceled" would tell the application nothing.
		return errors.New("the transaction committed, but subscribers may not have seen it yet: " + context.Cause(ctx).Error())
	}
	return err
}

func (s *session) setEndWait(endWait context.CancelCauseFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endWait = endWait
}

// interruptWait reports whether a commit was waiting.
func (s *session) interruptWait() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endWait != nil {
		s.endWait(errWaitCancelled)
	}
	return s.endWait != nil
}

// Run implements relay.Owner.
func (s *session) Run(errand observe.Errand) {
	ctx, end := context.WithCancelCause(s.ctx)
	defer end(nil)
	s.mu.Lock()
	s.endErrand = end
	s.mu.Unlock()
	errand(ctx)
}

func (s *session) interruptErrand() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endErrand != nil {
		s.endErrand(observe.ErrCancelled)
	}
}

// cutOff is for the observer, which calls it in the middle of the relay's work.
func (s *session) cutOff(message string) {
	s.proxy.log.sometimes("a guarded connection passed a limit, and was ended", "reason", message)
	why := &refusal{code: pgwire.ProgramLimitExceeded, message: message}
	go s.stop(why, why.fatal())
}

// cancelQuery serves a cancel request. One with a key that is not ours may be for
// a session of another sidecar, and the server will know.
func (p *Proxy) cancelQuery(ctx context.Context, packet pgwire.Startup) {
	var route upstream.Route
	if target := p.sessions.withCancelKey(packet.CancelKey()); target != nil {
		if target.interruptWait() {
			return // the server has finished, and might cancel the next statement
		}
		route = target.route
		defer target.interruptErrand() // last, or the request might reach the client's next statement
	}
	if err := p.upstream.Cancel(ctx, route, packet); err != nil {
		p.log.sometimes("cannot pass on a cancel request", "error", err)
	}
}
