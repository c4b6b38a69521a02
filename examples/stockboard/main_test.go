package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// shop is a database with a sidecar.
type shop struct {
	*pgtest.DB
	sidecar *rig.Sidecar
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	pgtest.Must(t, err)
	return path
}

func newShop(t *testing.T, db *pgtest.DB, args ...string) shop {
	t.Helper()
	return shop{db, rig.Serve(t, append(args, "--config", absolute(t, "gapless.yaml"), "--upstream", db.DSN())...)}
}

func stockedDatabase(t *testing.T) *pgtest.DB {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, schema)
	return db
}

func (s shop) totals(t *testing.T) map[string]int64 {
	t.Helper()
	return pgtest.Value[map[string]int64](t, s.Connect(t), "SELECT coalesce(jsonb_object_agg(item, total), '{}') FROM stock")
}

// process is the example as a program.
type process struct {
	*rig.Process
	url string
}

func binary(t *testing.T) string {
	t.Helper()
	path, err := rig.Build("./examples/stockboard")
	pgtest.Must(t, err)
	return path
}

func (s shop) spawn(t *testing.T, name string) process {
	t.Helper()
	p := rig.Spawn(t, rig.Command{
		Binary: binary(t),
		Args:   []string{"-name", name, "-listen", "127.0.0.1:0"},
		Env:    []string{"DATABASE_URL=" + s.DSNAt(s.sidecar.ProxyAddr), "GAPLESS_URL=" + s.sidecar.URL(), "GAPLESS_TOKEN=sesame"},
	})
	address := regexp.MustCompile(`listening http=(\S+)\n`)
	rig.Eventually(t, name+" listens", func() bool { return address.MatchString(p.Stderr()) })
	return process{p, "http://" + address.FindStringSubmatch(p.Stderr())[1]}
}

func (p process) healthy(t *testing.T) bool {
	t.Helper()
	return rig.RunCommand(t, rig.Command{Binary: binary(t), Args: []string{"-check", p.url + "/healthz"}}).Status == 0
}

func call[T any](t *testing.T, method, url, body string) (answer T, status int) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	pgtest.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	pgtest.Must(t, err)
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		pgtest.Must(t, json.NewDecoder(response.Body).Decode(&answer))
	}
	return answer, response.StatusCode
}

func (p process) add(t *testing.T, change int) receipt {
	t.Helper()
	r, status := call[receipt](t, http.MethodPost, p.url+"/stock/tea", fmt.Sprintf(`{"change": %d}`, change))
	if status != http.StatusOK {
		t.Fatalf("POST answered %d\n%s", status, p.Stderr())
	}
	return r
}

func TestTwoServersReadEachOthersWrites(t *testing.T) {
	t.Parallel()
	s := newShop(t, pgtest.Database(t), "--wait", "all", "--token", "sesame", "--lease", "1m", "--wait-timeout", "20s")
	a, b := s.spawn(t, "a"), s.spawn(t, "b")
	rig.Eventually(t, "both are healthy", func() bool { return a.healthy(t) && b.healthy(t) })
	for change := -50; change < 50; change++ {
		wrote := a.add(t, change)
		if read, _ := call[stock](t, http.MethodGet, b.url+"/stock/tea", ""); read.Total != wrote.Total || wrote.Warning != "" {
			t.Fatalf("wrote %+v, then read %+v", wrote, read)
		}
	}
	for path, body := range map[string]string{"tea": `{"change": 1.5}`, "jam": `{}`, "%00": `{"change": 1}`} {
		if _, status := call[receipt](t, http.MethodPost, a.url+"/stock/"+path, body); status != http.StatusBadRequest {
			t.Errorf("%s to %s answered %d", body, path, status)
		}
	}

	// The lease outlasts the wait, so a server that failed to leave would cause a warning.
	pgtest.Must(t, b.Stop())
	if wrote := a.add(t, 1); wrote.Warning != "" {
		t.Errorf("after a clean stop: %s", wrote.Warning)
	}
	if got, _ := call[map[string]int64](t, http.MethodGet, a.url+"/stock", ""); !maps.Equal(got, s.totals(t)) {
		t.Errorf("the board shows %v, want %v", got, s.totals(t))
	}
}

func TestACursorCarriesFreshnessAndAnOutageIsAdmitted(t *testing.T) {
	t.Parallel()
	db := stockedDatabase(t)
	// The two sidecars find the other's commits only when asked to look.
	first, second := newShop(t, db, "--poll", "1h", "--lease", "2s"), newShop(t, db, "--poll", "1h", "--lease", "2s")
	a, b := first.spawn(t, "a"), second.spawn(t, "b")
	rig.Eventually(t, "both are healthy", func() bool { return a.healthy(t) && b.healthy(t) })
	direct := db.Connect(t)
	for want := range int64(30) {
		pgtest.Exec(t, direct, recordChange, "tea", 1)
		token, _ := call[map[string]string](t, http.MethodGet, a.url+"/cursor", "")
		if read, status := call[stock](t, http.MethodGet, b.url+"/stock/tea?at_least="+token["cursor"], ""); read.Total != want+1 {
			t.Fatalf("read %+v (%d), want %d", read, status, want+1)
		}
	}

	second.sidecar.Kill()
	rig.Eventually(t, "b refuses reads", func() bool {
		_, status := call[stock](t, http.MethodGet, b.url+"/stock/tea", "")
		return status == http.StatusServiceUnavailable && !b.healthy(t)
	})
	wrote := a.add(t, 5)
	pgtest.Must(t, second.sidecar.Restart())
	rig.Eventually(t, "b serves again", func() bool {
		read, status := call[stock](t, http.MethodGet, b.url+"/stock/tea", "")
		if status == http.StatusOK && read.Total != wrote.Total {
			t.Fatalf("b came back with %d, want %d", read.Total, wrote.Total)
		}
		return status == http.StatusOK
	})
}
