//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// The subtests share one stack, and each leaves it healthy.
func TestCompose(t *testing.T) {
	t.Parallel()
	s := composeUp(t)
	step := func(name string, test func(*testing.T)) {
		if !t.Run(name, test) {
			t.FailNow()
		}
	}
	step("is not root and publishes on loopback only", s.checkExposure)
	step("a write on one server is read on the others", s.checkReadYourWrites)
	step("the follower has no connection of its own", s.checkFollowerConnections)

	step("kill -9 of a sidecar", s.underLoad(func(t *testing.T, load *composeLoad) {
		s.docker(t, "sidecar-a", "kill", "--signal=KILL")
		load.awaitWrites(t, "BOARD_B", "BOARD_C")
		s.docker(t, "sidecar-a", "start")
	}))
	step("kill -9 of the follower", s.underLoad(func(t *testing.T, load *composeLoad) {
		s.docker(t, "follower", "kill", "--signal=KILL")
		load.awaitWrites(t, "BOARD_A", "BOARD_B")
		s.docker(t, "follower", "start")
	}))
	step("a restart of PostgreSQL", s.underLoad(func(t *testing.T, _ *composeLoad) {
		s.docker(t, "postgres", "restart")
	}))
	// The caches and the follower must use sidecar-a to get through the first cut, so the second hits them.
	for _, cut := range []struct{ sidecar, survivor string }{{"sidecar-b", "BOARD_A"}, {"sidecar-a", "BOARD_B"}} {
		step(cut.sidecar+" cut off and rejoined", s.underLoad(func(t *testing.T, load *composeLoad) {
			network := s.project + "_default"
			s.docker(t, cut.sidecar, "network", "disconnect", network)
			load.awaitWrites(t, cut.survivor, "BOARD_C")
			s.docker(t, cut.sidecar, "network", "connect", "--alias", cut.sidecar, network)
		}))
	}
}

func (s *composeStack) checkExposure(t *testing.T) {
	for _, service := range append([]string{"mirror", "mirror-python", "mirror-typescript"}, composeServices...) {
		published := strings.Fields(s.inspect(t, service, "{{range .HostConfig.PortBindings}}{{range .}}[{{.HostIp}}] {{end}}{{end}}"))
		if len(published) == 0 || strings.ReplaceAll(strings.Join(published, ""), "[127.0.0.1]", "") != "" {
			t.Errorf("%s publishes on %v", service, published)
		}
		rights := s.inspect(t, service, "{{.Config.User}} read-only={{.HostConfig.ReadonlyRootfs}} without={{.HostConfig.CapDrop}}")
		if service != "postgres" && rights != "65532:65532 read-only=true without=[ALL]" {
			t.Errorf("%s runs as %s", service, rights)
		}
	}
	for _, sidecar := range composeSidecars {
		if _, err := s.call(t.Context(), sidecar, "/v1/feeds/stock/events?cursor=now", ""); err == nil || !strings.Contains(err.Error(), "401") {
			t.Errorf("%s: the feed without a token: %v, want 401", sidecar, err)
		}
		if _, err := s.call(t.Context(), sidecar, "/v1/status", ""); err == nil || !strings.Contains(err.Error(), "401") {
			t.Errorf("%s: the status without a token: %v, want 401", sidecar, err)
		}
	}
}

func (s *composeStack) checkReadYourWrites(t *testing.T) {
	// A mirror that no writer waits for could pass the rounds below by being quick.
	mustInCheckout(t, nil, "docker", "exec", s.inspect(t, "sidecar-a", "{{.Id}}"),
		"gapless", "wait", "gapless.changes", "--timeout=1m", "--for=stockmirror,stockmirror-python,stockmirror-typescript")
	for round := int64(1); round <= 100; round++ {
		writer := composeBoards[int(round)%len(composeBoards)]
		pgtest.Must(t, s.change(t.Context(), writer, "counter", 1))
		for _, reader := range composeCaches {
			totals, err := s.numbers(t.Context(), reader, "/stock")
			if err != nil || totals["counter"] != round {
				t.Fatalf("after write %d on %s, %s has %v (%v)", round, writer, reader, totals, err)
			}
		}
	}
	if row := canonical([]byte(s.inRedis(t, "get", "stock:counter"))); !strings.Contains(row, `"total":100`) {
		t.Errorf("Redis has %s", row)
	}
}

// A sidecar's own connections have an application_name, and those that it relays for a board do not.
func (s *composeStack) checkFollowerConnections(t *testing.T) {
	conn := s.connect(t)
	count := func(service string) (own, relayed int) {
		address := s.inspect(t, service, "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")
		pgtest.Must(t, conn.QueryRow(t.Context(), `
			SELECT count(*) FILTER (WHERE application_name LIKE 'gapless%'), count(*) FILTER (WHERE application_name NOT LIKE 'gapless%')
			FROM pg_stat_activity WHERE host(client_addr) = $1`, address).Scan(&own, &relayed))
		return own, relayed
	}
	if own, relayed := count("follower"); own != 0 || relayed == 0 {
		t.Errorf("the follower has %d connections of its own, and relays %d", own, relayed)
	}
	if own, _ := count("sidecar-a"); own == 0 {
		t.Error("this check cannot see a full sidecar's connections either")
	}
}

// underLoad runs a fault, which mends what it breaks, while all boards write.
func (s *composeStack) underLoad(fault func(*testing.T, *composeLoad)) func(*testing.T) {
	return func(t *testing.T) {
		load := s.startLoad(t)
		load.awaitWrites(t, composeBoards...)
		fault(t, load)
		load.awaitWrites(t, composeBoards...)
		load.stop()
		s.checkCaches(t)
		s.awaitHealthy(t, composeServices...)
	}
}

func (s *composeStack) checkCaches(t *testing.T) {
	t.Helper()
	conn := s.connect(t)
	for _, board := range composeCaches {
		// The database is read each time, since a write whose caller gave up may land late.
		rig.Eventually(t, board+" to equal the database", func() bool {
			cached, err := s.numbers(t.Context(), board, "/stock")
			return err == nil && maps.Equal(cached, pgtest.Value[map[string]int64](t, conn, "SELECT json_object_agg(item, total) FROM stock"))
		})
	}
	rig.Eventually(t, "Redis to equal the database", func() bool {
		total := s.inRedis(t, "eval", `local sum = 0
			for _, key in ipairs(redis.call('KEYS', 'stock:*')) do sum = sum + cjson.decode(redis.call('GET', key)).total end
			return sum`, "0")
		return total == pgtest.Value[string](t, conn, "SELECT sum(total)::text FROM stock")
	})
	for _, board := range composeBoards {
		// A reload would make them equal even if the feed had lost events.
		if health, err := s.numbers(t.Context(), board, "/healthz"); err != nil || health["reloads"] != 0 {
			t.Errorf("%s: health %v (%v), want no reload", board, health, err)
		}
	}
	for _, sidecar := range composeSidecars {
		rig.Eventually(t, sidecar+" to be ready", func() bool {
			_, err := s.call(t.Context(), sidecar, "/readyz", "")
			return err == nil
		})
	}
}

var (
	composeBoards   = []string{"BOARD_A", "BOARD_B", "BOARD_C"}
	composeMirrors  = []string{"MIRROR", "MIRROR_PYTHON", "MIRROR_TYPESCRIPT"}
	composeCaches   = slices.Concat(composeBoards, composeMirrors)
	composeSidecars = []string{"HTTP_A", "HTTP_B", "HTTP_C"}
)

// call gets path from a published address, or posts to it if there is a body.
func (s *composeStack) call(ctx context.Context, addr, path, body string) ([]byte, error) {
	// Longer than the sidecars' wait_timeout.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+s.addrs[addr]+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func (s *composeStack) numbers(ctx context.Context, board, path string) (numbers map[string]int64, err error) {
	answer, err := s.call(ctx, board, path, "")
	if err == nil {
		err = json.Unmarshal(answer, &numbers)
	}
	return numbers, err
}

// change fails unless the write committed and every cache confirmed it.
func (s *composeStack) change(ctx context.Context, board, item string, by int) error {
	answer, err := s.call(ctx, board, "/stock/"+item, fmt.Sprintf(`{"change": %d}`, by))
	if err == nil && strings.Contains(string(answer), `"warning"`) {
		err = fmt.Errorf("not confirmed: %s", answer)
	}
	return err
}

// composeLoad is writers on all boards that carry on through errors.
type composeLoad struct {
	confirmed map[string]*atomic.Int64
	stop      func()
}

func (s *composeStack) startLoad(t *testing.T) *composeLoad {
	const writersEach = 4
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	load := &composeLoad{confirmed: map[string]*atomic.Int64{}, stop: func() { cancel(); writers.Wait() }}
	t.Cleanup(load.stop)
	for _, board := range composeBoards {
		confirmed := new(atomic.Int64)
		load.confirmed[board] = confirmed
		for range writersEach {
			writers.Go(func() {
				for ctx.Err() == nil {
					// Changes are positive, so that a lost one cannot cancel another.
					if s.change(ctx, board, fmt.Sprint("item", rand.IntN(100)), 1+rand.IntN(1000)) == nil {
						confirmed.Add(1)
					} else {
						time.Sleep(20 * time.Millisecond)
					}
				}
			})
		}
	}
	return load
}

// awaitWrites returns once each board has had a good many more writes confirmed.
func (l *composeLoad) awaitWrites(t *testing.T, boards ...string) {
	t.Helper()
	for _, board := range boards {
		goal := l.confirmed[board].Load() + 100
		rig.Eventually(t, "confirmed writes on "+board, func() bool { return l.confirmed[board].Load() >= goal })
	}
}
