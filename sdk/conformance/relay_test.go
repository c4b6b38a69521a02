package conformance_test

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// relay stands between a client and a sidecar, and meddles with the lines of the answers.
// It knows no route, so a client may poll or stream.
type relay struct {
	*httptest.Server

	t        *testing.T
	sidecar  string
	meddle   atomic.Pointer[meddler]
	requests atomic.Int64
}

// meddler returns what to pass on in place of a line. It may block.
type meddler func(line []byte) ([]byte, ending)

// ending is what becomes of an answer after a line.
type ending string

const (
	goesOn ending = ""
	// breaks closes the connection, which an HTTP library reports.
	breaks ending = "a broken connection"
	// endsCleanly ends the body as if it were whole, as a proxy that has lost its upstream may.
	endsCleanly ending = "a clean end"
)

func newRelay(t *testing.T, sidecar *rig.Sidecar) *relay {
	r := &relay{t: t, sidecar: sidecar.HTTPAddr}
	r.set(passOn)
	r.Server = httptest.NewServer(r)
	t.Cleanup(func() { r.CloseClientConnections(); r.Close() })
	return r
}

func passOn(line []byte) ([]byte, ending) { return line, goesOn }

func (r *relay) set(m meddler) { r.meddle.Store(&m) }

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.requests.Add(1)
	body, err := io.ReadAll(request.Body)
	abortIf(err != nil)
	onward, err := http.NewRequestWithContext(request.Context(), request.Method, "http://"+r.sidecar+request.RequestURI, bytes.NewReader(body))
	abortIf(err != nil)
	onward.Header = request.Header
	response, err := http.DefaultTransport.RoundTrip(onward)
	abortIf(err != nil)
	defer response.Body.Close()

	maps.Copy(w.Header(), response.Header)
	w.Header().Del("Content-Length")
	w.WriteHeader(response.StatusCode)
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadBytes('\n')
		abortIf(err != nil && err != io.EOF)
		if len(line) == 0 {
			return
		}
		line, end := (*r.meddle.Load())(line)
		_, _ = w.Write(line)
		_ = http.NewResponseController(w).Flush()
		if abortIf(end == breaks); end == endsCleanly {
			return
		}
	}
}

func abortIf(broken bool) {
	if broken {
		panic(http.ErrAbortHandler)
	}
}

// gate holds back lines until it is opened.
type gate struct {
	t       *testing.T
	reached atomic.Bool
	open    func()
}

// hold stops each answer at its first line that has the text. Earlier gates keep the lines that they hold.
func (r *relay) hold(text string) *gate {
	opened := make(chan struct{})
	g := &gate{t: r.t, open: sync.OnceFunc(func() { close(opened) })}
	r.t.Cleanup(g.open)
	r.set(func(line []byte) ([]byte, ending) {
		if bytes.Contains(line, []byte(text)) {
			g.reached.Store(true)
			<-opened
		}
		return line, goesOn
	})
	return g
}

func (g *gate) awaitReached() {
	g.t.Helper()
	rig.Eventually(g.t, "the client to ask for the answer that is held back", g.reached.Load)
}

// cut ends one answer for each of the ways, at the first line that has the text. It returns how many are left.
func (r *relay) cut(text string, ways ...meddler) (left func() int) {
	waiting := make(chan meddler, len(ways))
	for _, way := range ways {
		waiting <- way
	}
	r.set(func(line []byte) ([]byte, ending) {
		if bytes.Contains(line, []byte(text)) {
			select {
			case way := <-waiting:
				return way(line)
			default:
			}
		}
		return line, goesOn
	})
	return func() int { return len(waiting) }
}

// cutAfter keeps a line up to the end of the text.
func cutAfter(text string, end ending) meddler {
	return func(line []byte) ([]byte, ending) { return line[:bytes.Index(line, []byte(text))+len(text)], end }
}
