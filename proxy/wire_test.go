package proxy_test

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/pgwire"
)

// wire is a client that sends exactly the messages that it is told to.
type wire struct {
	tb   testing.TB
	conn net.Conn
	in   *bufio.Reader
	key  []byte
}

type message = pgproto3.FrontendMessage

var (
	syncMessage = &pgproto3.Sync{}
	flush       = &pgproto3.Flush{}
	copyDone    = &pgproto3.CopyDone{}
)

func query(sql string) message       { return &pgproto3.Query{String: sql} }
func parse(name, sql string) message { return &pgproto3.Parse{Name: name, Query: sql} }
func copyData(text string) message   { return &pgproto3.CopyData{Data: []byte(text)} }

func bind(portal, statement string, formats ...int16) message {
	return &pgproto3.Bind{DestinationPortal: portal, PreparedStatement: statement, ResultFormatCodes: formats}
}

func describe(kind byte, name string) message {
	return &pgproto3.Describe{ObjectType: kind, Name: name}
}

func execute(portal string, rows uint32) message {
	return &pgproto3.Execute{Portal: portal, MaxRows: rows}
}

// extended is one statement as libpq sends it, without the Sync.
func extended(statements ...string) (messages []message) {
	for _, sql := range statements {
		messages = append(messages, parse("", sql), bind("", ""), describe('P', ""), execute("", 0))
	}
	return messages
}

func pipeline(statements ...string) []message { return append(extended(statements...), syncMessage) }

func dialWire(tb testing.TB, addr string) *wire {
	tb.Helper()
	return dialOn(tb, "tcp", addr)
}

func dialOn(tb testing.TB, network, addr string) *wire {
	tb.Helper()
	conn, err := net.Dial(network, addr)
	pgtest.Must(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	w := &wire{tb: tb, conn: conn, in: bufio.NewReader(conn)}
	w.renewPatience()
	return w
}

// renewPatience bounds each wait, and not the whole test, which a busy machine stretches.
// Only a closed connection refuses, and the next read or write reports that.
func (w *wire) renewPatience() { _ = w.conn.SetDeadline(time.Now().Add(rig.Patience)) }

// secure begins TLS.
func (w *wire) secure(config *tls.Config) {
	w.conn = tls.Client(w.conn, config)
	w.in = bufio.NewReader(w.conn)
}

// negotiate asks for TLS and begins it, unless config is nil.
func (w *wire) negotiate(config *tls.Config) *wire {
	w.tb.Helper()
	if config != nil {
		equal(w.tb, "the answer to SSLRequest", w.answer(&pgproto3.SSLRequest{}), "S")
		w.secure(config)
	}
	return w
}

func (s *stack) dial() *wire {
	s.tb.Helper()
	return dialWire(s.tb, s.addr).negotiate(s.trust)
}

// closeWrite half-closes: with TLS, by close_notify alone.
func (w *wire) closeWrite() {
	w.tb.Helper()
	pgtest.Must(w.tb, w.conn.(interface{ CloseWrite() error }).CloseWrite())
}

// startup makes a start-up packet; parameters are names and values in turn.
func startup(database string, parameters ...string) *pgproto3.StartupMessage {
	all := map[string]string{"user": pgtest.Superuser, "database": database}
	for i := 0; i < len(parameters); i += 2 {
		all[parameters[i]] = parameters[i+1]
	}
	return &pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: all}
}

func loginAt(tb testing.TB, addr, database string, parameters ...string) *wire {
	tb.Helper()
	return dialWire(tb, addr).login(database, parameters...)
}

func (w *wire) login(database string, parameters ...string) *wire {
	w.tb.Helper()
	w.send(startup(database, parameters...))
	w.until('Z')
	return w
}

func (s *stack) login(parameters ...string) *wire {
	s.tb.Helper()
	return s.dial().login(s.db.Name, parameters...)
}

func encode(tb testing.TB, messages ...message) (data []byte) {
	for _, m := range messages {
		var err error
		data, err = m.Encode(data)
		pgtest.Must(tb, err)
	}
	return data
}

func (w *wire) send(messages ...message) {
	w.tb.Helper()
	w.write(encode(w.tb, messages...))
}

func (w *wire) write(data []byte) {
	w.tb.Helper()
	w.renewPatience()
	_, err := w.conn.Write(data)
	pgtest.Must(w.tb, err)
}

// next returns a whole message, or nil at the end of the stream.
func (w *wire) next() []byte {
	w.tb.Helper()
	w.renewPatience()
	header, err := w.in.Peek(pgwire.HeaderSize)
	if timeout, ok := err.(net.Error); ok && timeout.Timeout() { //nolint:errorlint // Peek does not wrap
		w.tb.Fatal("no reply came")
	} else if err != nil {
		return nil
	}
	raw := make([]byte, 1+binary.BigEndian.Uint32(header[1:]))
	_, err = io.ReadFull(w.in, raw)
	pgtest.Must(w.tb, err)
	if raw[0] == pgwire.BackendKeyData {
		w.key = raw[pgwire.HeaderSize:]
	}
	return raw
}

// until summarises the replies up to and including one of type last. Zero reads
// to the end of the stream.
func (w *wire) until(last byte) string {
	w.tb.Helper()
	var summary []string
	for {
		raw := w.next()
		if raw == nil {
			if last != 0 {
				w.tb.Fatalf("the connection closed after %v", summary)
			}
			return strings.Join(summary, " ")
		}
		if summary = append(summary, summarise(raw)); raw[0] == last {
			return strings.Join(summary, " ")
		}
	}
}

func summarise(raw []byte) string {
	typ, body := string(raw[:1]), raw[pgwire.HeaderSize:]
	switch raw[0] {
	case pgwire.CommandComplete, pgwire.ReadyForQuery:
		return typ + "(" + strings.TrimSuffix(string(body), "\x00") + ")"
	case pgwire.ErrorResponse, pgwire.NoticeResponse:
		code, _ := pgwire.Report(body)
		return typ + "(" + string(code) + ")"
	}
	return typ
}

// do sends messages and summarises the replies up to the next ReadyForQuery.
func (w *wire) do(messages ...message) string {
	w.tb.Helper()
	w.send(messages...)
	return w.until('Z')
}

func (w *wire) sql(text string) string {
	w.tb.Helper()
	return w.do(query(text))
}

func (w *wire) expect(want string, messages ...message) {
	w.tb.Helper()
	equal(w.tb, "replies", w.do(messages...), want)
}

// cancel sends a cancel request to addr, and waits until it has been acted on.
func (w *wire) cancel(addr string) {
	w.tb.Helper()
	other := dialWire(w.tb, addr)
	other.send(&pgproto3.CancelRequest{ProcessID: binary.BigEndian.Uint32(w.key), SecretKey: w.key[4:]})
	equal(w.tb, "replies to a cancel request", other.until(0), "")
}
