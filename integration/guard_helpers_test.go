package integration

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	guardOption = "&options=-c%20gapless.guard%3Don"
	pollAll     = "SELECT id FROM events WHERE id > 0 ORDER BY id"
)

// guarded is a site, and one way into it for pollers.
type guarded struct {
	*site
	// front is the sidecar that they connect to: the site's own, or its follower.
	front *site
	dsn   string
}

// onEachRoute runs a test on both relay engines, and through a follower.
func onEachRoute(t *testing.T, schema string, test func(*testing.T, guarded), args ...string) {
	t.Parallel()
	for _, route := range []string{"plain", "TLS", "follower"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			test(t, guardedOn(t, pgtest.Database(t), route, schema, args...))
		})
	}
}

func guardedOn(t *testing.T, db *pgtest.DB, route, schema string, args ...string) guarded {
	s := siteOn(t, db, schema)
	g := guarded{site: s, front: s}
	if route == "TLS" {
		certificate := pgtest.NewCertificate(t)
		args = append([]string{"--tls-cert", certificate.CertFile, "--tls-key", certificate.KeyFile}, args...)
	}
	if s.launch(args...); schema != "" {
		s.awaitReadiness(http.StatusOK)
	}
	if route == "follower" {
		g.front = launchFollower(t, db, s.URL()).site
		rig.Eventually(t, "the follower knows the sidecar", func() bool {
			state := g.front.followerStatus().Sidecars[0].State
			return state == api.SidecarReady || state == api.SidecarUnready
		})
	}
	if g.dsn = db.DSNAt(g.front.ProxyAddr); route == "TLS" {
		g.dsn = strings.Replace(g.dsn, "sslmode=disable", "sslmode=require", 1)
	}
	return g
}

// gapAt4 commits 1 to 3, 5 and 6, and leaves 4 open.
func (g guarded) gapAt4() (end func(how string)) {
	g.insert(3)
	end = g.holder()
	g.insert(2)
	g.awaitOpen(6, "4")
	return end
}

func (g guarded) poller() *wire { return dialWire(g.t, g.dsn+guardOption+"&application_name=poller") }

func (g guarded) guardStatus() api.GuardStatus {
	g.t.Helper()
	if status := decodeReply[api.Status](g.t, g.front.get("/v1/status"), http.StatusOK).Guard; status != nil {
		return *status
	}
	return api.GuardStatus{}
}

// wire is a connection that shows every message.
type wire struct {
	t *testing.T
	*pgconn.HijackedConn
	// last is the text of the latest error or notice.
	last string
}

func dialWire(t *testing.T, dsn string) *wire {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), dsn)
	pgtest.Must(t, err)
	hijacked, err := conn.Hijack()
	pgtest.Must(t, err)
	t.Cleanup(func() { hijacked.Conn.Close() })
	return &wire{t: t, HijackedConn: hijacked}
}

type messages = []pgproto3.FrontendMessage

func query(sql string) messages { return messages{&pgproto3.Query{String: sql}} }

// run is a statement in the extended protocol, with no Describe and no Sync.
func run(sql string, parameters ...string) messages {
	return append(messages{&pgproto3.Parse{Query: sql}}, runNamed("", parameters...)...)
}

func runNamed(name string, parameters ...string) messages {
	bind := &pgproto3.Bind{PreparedStatement: name}
	for _, parameter := range parameters {
		bind.Parameters = append(bind.Parameters, []byte(parameter))
	}
	return messages{bind, &pgproto3.Execute{}}
}

var syncs = messages{&pgproto3.Sync{}}

// send returns how many ReadyForQuery are owed.
func (w *wire) send(batches ...messages) (owed int) {
	w.t.Helper()
	for _, batch := range batches {
		for _, m := range batch {
			switch w.Frontend.Send(m); m.(type) {
			case *pgproto3.Query, *pgproto3.Sync:
				owed++
			}
		}
	}
	pgtest.Must(w.t, w.Frontend.Flush())
	return owed
}

func (w *wire) exchange(batches ...messages) []pgproto3.BackendMessage {
	w.t.Helper()
	return w.receive(w.send(batches...))
}

// receive returns copies of the messages, up to so many ReadyForQuery or a FATAL error.
func (w *wire) receive(owed int) (replies []pgproto3.BackendMessage) {
	w.t.Helper()
	pgtest.Must(w.t, w.Conn.SetReadDeadline(time.Now().Add(time.Minute)))
	for owed > 0 {
		m, err := w.Frontend.Receive()
		if err != nil {
			w.t.Fatalf("after %.300s: %v", transcript(replies), err)
		}
		switch m := m.(type) {
		case *pgproto3.ReadyForQuery:
			owed--
		case *pgproto3.ErrorResponse:
			if w.last = m.Message; m.Severity == "FATAL" {
				owed = 0
			}
		case *pgproto3.NoticeResponse:
			w.last = m.Message
		}
		replies = append(replies, cloneMessage(w.t, m))
	}
	return replies
}

func cloneMessage(t *testing.T, m pgproto3.BackendMessage) pgproto3.BackendMessage {
	data, err := m.Encode(nil)
	pgtest.Must(t, err)
	copied, err := pgproto3.NewFrontend(strings.NewReader(string(data)), nil).Receive()
	pgtest.Must(t, err)
	return copied
}

// transcript writes a row as its first column, and other messages as their type or tag.
func transcript(replies []pgproto3.BackendMessage) string {
	var words []string
	for _, m := range replies {
		word := strings.TrimPrefix(fmt.Sprintf("%T", m), "*pgproto3.")
		switch m := m.(type) {
		case *pgproto3.DataRow:
			word = fmt.Sprintf("%.20s", m.Values[0])
			if value := m.Values[0]; len(value) == 8 && value[0] == 0 {
				word = fmt.Sprint("#", binary.BigEndian.Uint64(value))
			}
		case *pgproto3.CopyData:
			word = strings.TrimSpace(string(m.Data))
		case *pgproto3.CommandComplete:
			word = "[" + string(m.CommandTag) + "]"
		case *pgproto3.ErrorResponse:
			word = m.Severity + ":" + m.Code
		case *pgproto3.NoticeResponse:
			word = m.Severity
		case *pgproto3.ReadyForQuery:
			word = string(m.TxStatus)
		case *pgproto3.ParseComplete, *pgproto3.BindComplete, *pgproto3.RowDescription:
			word = word[:1]
		case *pgproto3.ParameterStatus:
			continue
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (w *wire) want(want string, batches ...messages) {
	w.t.Helper()
	if got := transcript(w.exchange(batches...)); got != want {
		w.t.Fatalf("got  %s\nwant %s\nlast said: %s", got, want, w.last)
	}
}

// await repeats an exchange, for an id that a proof has to settle first.
func (w *wire) await(want string, batches ...messages) {
	w.t.Helper()
	got := ""
	defer func() {
		if got != want {
			w.t.Logf("last got %s: %s", got, w.last)
		}
	}()
	rig.Eventually(w.t, want, func() bool { got = transcript(w.exchange(batches...)); return got == want })
}

func (w *wire) said(phrase string) {
	w.t.Helper()
	if !strings.Contains(w.last, phrase) {
		w.t.Fatalf("the last words were %q; want %q", w.last, phrase)
	}
}
