//go:build slow || integration

package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// another starts a second sidecar on the site's database.
func (s *site) another(args ...string) *site {
	s.t.Helper()
	return siteOn(s.t, s.db, "").serve(args...)
}

// awaitConsumer returns the first feed's consumer of this name once it meets the condition.
func (s *site) awaitConsumer(name, what string, holds func(api.ConsumerStatus) bool) (found api.ConsumerStatus) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the consumer is %+v", found)
		}
	}()
	rig.Eventually(s.t, name+" "+what, func() bool {
		for _, found = range s.status().Consumers {
			if found.Name == name {
				return holds(found)
			}
		}
		return false
	})
	return found
}

func (s *site) awaitProblem(name, phrase string) api.ConsumerStatus {
	s.t.Helper()
	return s.awaitConsumer(name, "reports "+phrase, func(c api.ConsumerStatus) bool { return strings.Contains(c.Problem, phrase) })
}

func (s *site) awaitCaughtUp(name string) api.ConsumerStatus {
	s.t.Helper()
	s.call("GET", "/v1/feeds/"+s.status().Name+"/events?cursor=now", "")
	return s.awaitConsumer(name, "has caught up", func(c api.ConsumerStatus) bool {
		return c.Holder != "" && c.Needs != nil && c.LagIDs == 0 && c.Problem == ""
	})
}

// awaitWaitable returns once commits can wait for the sink.
func (s *site) awaitWaitable(name string) {
	s.t.Helper()
	rig.Eventually(s.t, "a wait for "+name+" passes", func() bool {
		return s.call("POST", "/v1/feeds/"+s.status().Name+"/wait", fmt.Sprintf(`{"for": [%q], "timeout": "1s"}`, name)).status == 200
	})
}

// manage runs a command of gapless against the site's sidecar.
func (s *site) manage(command string, status int, phrases ...string) string {
	s.t.Helper()
	result := rig.Run(s.t, append(strings.Fields(strings.TrimPrefix(command, "gapless ")), "--url", s.URL())...)
	output := result.Stdout + result.Stderr
	for _, phrase := range append(phrases, "") {
		if result.Status != status || !strings.Contains(output, phrase) {
			s.t.Fatalf("%s exited with %d, want %d and %q:\n%s", command, result.Status, status, phrase, output)
		}
	}
	return output
}

// obey runs the command that a problem ends with.
func (s *site) obey(problem string) {
	s.t.Helper()
	s.manage(problem[strings.LastIndex(problem, "gapless consumers"):], 0)
}

func (s *site) waiting(audience string) *warnedConn {
	s.t.Helper()
	conn, err := dialWarned(s.t.Context(), s.db.DSNAt(s.ProxyAddr)+"&options=-c%20gapless.wait%3D"+audience)
	pgtest.Must(s.t, err)
	s.t.Cleanup(func() { conn.Close(s.t.Context()) })
	return conn
}

// testRedis is a server and a client of it.
type testRedis struct {
	t *testing.T
	*rig.Server
	*redis.Client
}

func newTestRedis(t *testing.T, args ...string) testRedis {
	t.Helper()
	server := rig.NewRedis(t, args...)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { client.Close() })
	return testRedis{t, server, client}
}

// sink is the flag for a sink named cache. settings go inside redis.
func (r testRedis) sink(feed, settings string) string {
	return fmt.Sprintf("--sinks={name: cache, feed: %s, redis: {url: 'redis://%s', %s}}", feed, r.Addr, settings)
}

// behindLink returns the same Redis for a sink that reaches it by a link, which the test can break.
func (r testRedis) behindLink() (*rig.Link, testRedis) {
	link := rig.NewLink(r.t, r.Addr)
	r.Server = &rig.Server{Addr: link.Addr()}
	return link, r
}

func (r testRedis) do(args ...any) {
	r.t.Helper()
	pgtest.Must(r.t, r.Do(r.t.Context(), args...).Err())
}

func (r testRedis) has(key string) bool { return r.Exists(r.t.Context(), key).Val() == 1 }

func (r testRedis) fresh() bool { return r.has("gapless:fresh:cache") }

func (r testRedis) awaitFresh() { r.t.Helper(); rig.Eventually(r.t, "Redis is fresh", r.fresh) }

// contents returns every key but the sink's own, from one instant.
func (r testRedis) contents() map[string]string {
	pairs, _ := r.Eval(r.t.Context(), `local all = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if key:sub(1, 8) ~= 'gapless:' then all[#all + 1] = key; all[#all + 1] = redis.call('GET', key) end
		end
		return all`, nil).StringSlice()
	all := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		all[pairs[i]] = canonical([]byte(pairs[i+1]))
	}
	return all
}

const shopInRedis = `SELECT 'users:' || id, to_jsonb(t)::text FROM users t UNION ALL SELECT 'tenants:' || id, to_jsonb(t)::text FROM tenants t`

// awaitRows returns once Redis is fresh and has just the keys and values that a query gives.
func (r testRedis) awaitRows(s *trackedSite, query string) {
	r.t.Helper()
	want := map[string]string{}
	for _, pair := range pgtest.Column[[]string](r.t, s.judge, `SELECT ARRAY[k, v] FROM (`+query+`) pairs (k, v)`) {
		want[pair[0]] = canonical([]byte(pair[1]))
	}
	var got map[string]string
	defer func() {
		if r.t.Failed() {
			r.t.Logf("Redis has %.2000s\nand should have %.2000s", fmt.Sprint(got), fmt.Sprint(want))
		}
	}()
	rig.Eventually(r.t, "Redis equals the tables", func() bool { got = r.contents(); return maps.Equal(got, want) && r.fresh() })
}

func (s *site) sinkMetric(name, sink string) float64 {
	s.t.Helper()
	return s.metric(fmt.Sprintf(`gapless_sink_%s{feed=%q,sink=%q}`, name, s.status().Name, sink))
}
