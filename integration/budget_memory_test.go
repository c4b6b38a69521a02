//go:build integration

package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// insertLarge commits n rows whose item is the id's last digit, so many times.
func (s *site) insertLarge(n, bytes int) {
	s.t.Helper()
	s.exec(`INSERT INTO events SELECT id, repeat((id % 10)::text, $2) FROM (SELECT nextval('events_id_seq') AS id FROM generate_series(1, $1)) ids`, n, bytes)
}

// stalledReader has asked, and takes nothing until resume.
type stalledReader struct{ conn net.Conn }

func (s *site) stall(path string) stalledReader {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.HTTPAddr)
	pgtest.Must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "GET %s%s HTTP/1.1\r\nHost: localhost\r\n\r\n", eventsPath, path)
	return stalledReader{conn}
}

func (r stalledReader) resume(t *testing.T) io.Reader {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(r.conn), nil) //nolint:bodyclose // the test closes the connection
	if pgtest.Must(t, err); resp.StatusCode != http.StatusOK {
		t.Fatal(resp.Status)
	}
	return resp.Body
}

// wantLargeRows decodes a whole answer, which must have the rows of insertLarge from first on.
func wantLargeRows(t *testing.T, body []byte, first int64, bytes int) (batch api.Batch) {
	t.Helper()
	if pgtest.Must(t, json.Unmarshal(body, &batch)); len(batch.Events) == 0 {
		t.Fatal("the answer has no events")
	}
	for i, e := range batch.Events {
		var row struct{ Item string }
		pgtest.Must(t, json.Unmarshal(e.Row, &row))
		digit := byte('0' + e.ID%10)
		if e.ID != first+int64(i) || len(row.Item) != bytes || row.Item[0] != digit || row.Item[bytes-1] != digit {
			t.Fatalf("event %d of the answer has id %d and %d bytes", i, e.ID, len(row.Item))
		}
	}
	return batch
}

func (s *site) awaitNothingHeld() {
	s.t.Helper()
	for _, series := range []string{"gapless_answers_waiting", "gapless_answers_bytes", "gapless_pool_connections_in_use"} {
		s.awaitMetric(series, func(value float64) bool { return value == 0 })
	}
}

const megabyte = 1_000_000

func TestStalledReadersKeepTheirPlace(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	s.insertLarge(8, megabyte)
	s.serve()
	var readers []stalledReader
	for i := range 30 {
		readers = append(readers, s.stall([]string{"/events?cursor=oldest", "/rows?ids=1-2"}[i%2]))
	}
	s.awaitMetric("gapless_answers_unloaded_total", func(unloaded float64) bool {
		if held := s.metric("gapless_answers_bytes"); held > 16<<20 {
			t.Fatalf("answers hold %.0f bytes", held)
		}
		return unloaded >= 8
	})
	wantLargeRows(t, s.get(eventsPath+"/rows?ids=8").body, 8, megabyte) // a healthy reader

	for _, r := range readers[20:] {
		r.conn.Close()
	}
	bodies := make([][]byte, 20)
	crowd(len(bodies), func(i int) {
		resp, err := http.ReadResponse(bufio.NewReader(readers[i].conn), nil)
		if err == nil {
			defer resp.Body.Close()
			bodies[i], err = io.ReadAll(resp.Body)
		}
		if err != nil {
			t.Errorf("reader %d: %v", i, err)
		}
	})
	for _, body := range bodies {
		if batch := wantLargeRows(t, body, 1, megabyte); batch.Cursor != "" {
			wantLargeRows(t, s.events(batch.Cursor, "limit=1").body, batch.IDs.Max()+1, megabyte)
		}
	}
	s.awaitNothingHeld()
	if cut := s.metric("gapless_readers_cut_off_total"); cut != 0 {
		t.Errorf("%.0f readers were cut off", cut)
	}
}

// The rows that a stream shares with the feed go when the feed's do.
func TestStalledStreamIsReadAgainOrBrokenOff(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]string{
		"intact":  `SELECT 1`,
		"pruned":  `DELETE FROM events WHERE id = 1`,
		"changed": `UPDATE events SET item = translate(item, '1', '7') WHERE id = 1`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, eventsTable).serve()
			start := s.follow(api.CursorNow)
			stream := bufio.NewReader(s.stall("/stream?wait=1h&cursor=" + url.QueryEscape(start.cursor)).resume(t))
			serverEvent(t, stream)
			s.insertLarge(1, 3*megabyte)
			_, err := stream.Peek(1)
			pgtest.Must(t, err)
			s.insertLarge(6, 3*megabyte)
			s.awaitMetric("gapless_answers_unloaded_total", func(unloaded float64) bool { return unloaded == 1 })
			if held := s.metric("gapless_recent_rows_bytes") + s.metric("gapless_answers_bytes"); held > 16<<20 {
				t.Errorf("%.0f bytes are held", held)
			}
			s.exec(meanwhile)
			if name == "intact" {
				for id := range int64(7) {
					wantLargeRows(t, []byte(serverEvent(t, stream)["data"]), id+1, 3*megabyte)
				}
			} else if rest, err := stream.ReadBytes('}'); err == nil {
				t.Fatalf("the row ended after %d bytes, want a broken answer", len(rest))
			}
			if name == "pruned" {
				start.expectReload(api.ReasonPruned)
			}
			s.awaitNothingHeld()
		})
	}
}

func TestRowLargerThanTheMemoryBudgetIsDelivered(t *testing.T) {
	t.Parallel()
	const size = 34 * megabyte
	s := newSite(t, eventsTable)
	s.insertLarge(1, size)
	s.insertLarge(1, megabyte)
	s.serve()
	readers := []stalledReader{s.stall("/events?cursor=oldest")}
	s.awaitMetric("gapless_answers_bytes", func(held float64) bool { return held >= size })
	readers = append(readers, s.stall("/events?cursor=oldest"))
	wantLargeRows(t, s.get(eventsPath+"/rows?ids=2").body, 2, megabyte)
	for _, r := range readers {
		if held := s.metric("gapless_answers_bytes"); held >= 2*size {
			t.Errorf("answers hold %.0f bytes", held)
		}
		body, err := io.ReadAll(r.resume(t))
		pgtest.Must(t, err)
		wantLargeRows(t, body, 1, size)
	}
	s.awaitNothingHeld()
}
