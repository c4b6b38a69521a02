package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// releasedFile returns a file that the release made.
func releasedFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "released", name))
	pgtest.Must(t, err)
	return string(text)
}

// savedCursor is a cursor, and its position as the release reads it.
type savedCursor struct {
	Shape  string `json:"shape"`
	High   int64  `json:"high"`
	Open   string `json:"open"`
	Cursor string `json:"cursor"`
}

func TestSavedCursorsOpen(t *testing.T) {
	t.Parallel()
	var all []savedCursor
	pgtest.Must(t, json.Unmarshal([]byte(releasedFile(t, "cursors.json")), &all))
	if len(all) == 0 {
		t.Fatal("no cursors are saved")
	}
	s := newSite(t, eventsTable).serve()
	for _, saved := range all {
		c, err := cursor.Parse(saved.Cursor)
		if err != nil || c.High != saved.High || c.Open.String() != saved.Open {
			t.Errorf("%s: high %d with %q open (%v), want %d with %q", saved.Shape, c.High, c.Open, err, saved.High, saved.Open)
		}
		if c.String() != saved.Cursor {
			t.Errorf("%s: written back as %s, want %s", saved.Shape, c, saved.Cursor)
		}
		if held, err := client.ParseCursor(saved.Cursor); err != nil || held.String() != saved.Cursor {
			t.Errorf("%s: the client reads %s (%v)", saved.Shape, held, err)
		}
		// It is understood, and known to be of another cluster.
		s.follow(saved.Cursor).expectReload(api.ReasonGeneration)
	}
}

// The file's cluster is gone, so this looks at where tail asks to go on from.
func TestSavedCursorFileResumes(t *testing.T) {
	t.Parallel()
	text := releasedFile(t, "cursor-file")
	var saved savedCursor
	pgtest.Must(t, json.Unmarshal([]byte(text), &saved))
	var asked atomic.Pointer[string]
	sidecar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		asked.CompareAndSwap(nil, new(r.URL.RawQuery+string(body)))
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(sidecar.Close)

	rig.Spawn(t, rig.Command{Args: []string{"tail", "events", "--url", sidecar.URL, "--cursor-file", saveAs(t, "cursor", text)}})
	rig.Eventually(t, "tail's first request", func() bool { return asked.Load() != nil })
	if saved.Cursor == "" || !strings.Contains(*asked.Load(), saved.Cursor) {
		t.Errorf("tail asked for %s, want the cursor %s", *asked.Load(), saved.Cursor)
	}
}

func TestSavedDatabaseIsServedPrunedAndSetUpAgain(t *testing.T) {
	t.Parallel()
	for name, script := range map[string][]string{
		"restored from the dump": {releasedFile(t, "dump.sql")},
		"set up by the script": {
			eventsTable, releasedFile(t, "setup.sql"),
			"INSERT INTO events SELECT FROM generate_series(1, 12); DELETE FROM events WHERE id <= 4 OR id = 7",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "")
			for _, sql := range script {
				s.exec(sql)
			}
			administer(t, s.db.DSN(), strings.Fields("check --feed events"), 0, "pruning is recorded exactly")
			f := s.serve().follow(api.CursorOldest)
			f.expect("5-6,8-12")

			behind := s.at(1)
			administer(t, s.db.DSN(), strings.Fields("prune events --through 8"), 0, "deleted 3 rows")
			behind.expectReload(api.ReasonPruned)

			s.setup().insert(2)
			wantAnswer(t, s.db, "SELECT (version, revision)::text FROM gapless.version", "(1,3)")
			wantAnswer(t, s.db, "SELECT count(life) FROM gapless.pruned", "0") // no one knows when they were written
			wantAnswer(t, s.db, "SELECT array_agg(n ORDER BY n) FROM gapless.pruned, generate_series(lo, hi) n", "{1,2,3,4,5,6,7,8}")
			behind = f.copyOn(s)
			f.expect("13-14")
			s.exec("DELETE FROM events WHERE id = 13") // only its record can show this
			s.restart()
			behind.expectReload(api.ReasonPruned)
			f.expect("")
		})
	}
}
