//go:build slow || integration

package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/redisfill"
)

const shortLease = "--lease=2s"

func mirroredShop(t *testing.T, args ...string) (*trackedSite, testRedis) {
	t.Helper()
	r := newTestRedis(t)
	s := newTrackedSite(t, shopSchema, "tenants users", append(args, r.sink(changesFeed, "mode: mirror"))...)
	r.awaitRows(s, shopInRedis)
	return s, r
}

func TestRedisMirrorsTheTables(t *testing.T) {
	t.Parallel()
	s, r := mirroredShop(t)
	late := s.db.Connect(t)
	pgtest.Exec(t, late, `BEGIN; INSERT INTO users VALUES (9, 1, 'late')`)
	s.write(`UPDATE users SET name = 'anna' WHERE id = 1`, `UPDATE users SET id = 30 WHERE id = 3`, `DELETE FROM tenants WHERE id = 2`)
	r.awaitRows(s, shopInRedis)
	pgtest.Exec(t, late, `COMMIT`)
	r.awaitRows(s, shopInRedis)

	s.write(`BEGIN`, `UPDATE tenants SET name = 'uno'`, `TRUNCATE users`, `INSERT INTO users VALUES (1, 1, 'new')`, `COMMIT`)
	r.awaitRows(s, shopInRedis)
	if loads := s.sinkMetric("loads_total", "cache"); loads != 1 {
		t.Errorf("it loaded %v times, want once", loads)
	}
	s.write(`ALTER TABLE users ADD age int DEFAULT 7`)
	r.awaitRows(s, shopInRedis)

	s.awaitWaitable("cache")
	conn := s.waiting("cache")
	for i := range 200 {
		pgtest.Exec(t, conn.Conn, `UPDATE users SET age = $1`, i)
		if row := r.Get(t.Context(), "users:1").Val(); !strings.Contains(canonical([]byte(row)), fmt.Sprintf(`"age":%d,`, i)) || conn.warned() != "" || !r.fresh() {
			t.Fatalf("after commit %d, Redis has %s", i, row)
		}
	}
	pgtest.Must(t, s.Stop())
	if r.fresh() {
		t.Error("Redis is still fresh after the sidecar has stopped")
	}
}

func TestRedisShowsOnlyWholeTransactions(t *testing.T) {
	t.Parallel()
	const rows = 25_000
	r := newTestRedis(t)
	s := newTrackedSite(t, fmt.Sprintf(`CREATE TABLE cells AS SELECT id, 0 AS n FROM generate_series(1, %d) id; ALTER TABLE cells ADD PRIMARY KEY (id)`, rows),
		"cells", r.sink(changesFeed, "key: 'c{key}'"))
	r.awaitFresh()
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() { s.conn.Exec(t.Context(), `UPDATE cells SET n = 1`) })
	rig.Eventually(t, "the update is in Redis", func() bool {
		for range 100 {
			ends := r.MGet(t.Context(), "c1", fmt.Sprint("c", rows)).Val()
			first, last := canonical([]byte(ends[0].(string))), canonical([]byte(ends[1].(string)))
			if updated := strings.HasSuffix(first, `"n":1}`); updated != strings.HasSuffix(last, `"n":1}`) {
				t.Fatalf("Redis shows %s beside %s", first, last)
			} else if updated {
				return true
			}
		}
		return false
	})
}

func TestRedisIsRefilled(t *testing.T) {
	t.Parallel()
	s, r := mirroredShop(t, shortLease)
	r.do("FLUSHALL")
	r.awaitRows(s, shopInRedis)

	// A restore is caught up from its own cursor, with no load.
	r.do("SAVE")
	s.write(`DELETE FROM users WHERE id = 1`, `INSERT INTO users VALUES (4, 1, 'di')`)
	r.awaitRows(s, shopInRedis)
	pgtest.Must(t, r.Restart())
	r.awaitRows(s, shopInRedis)
	if loads := s.sinkMetric("loads_total", "cache"); loads != 2 {
		t.Errorf("it loaded %v times, want twice", loads)
	}

	// Once those events are pruned, it takes a load, which sweeps the sink's keys and no others.
	s.awaitCaughtUp("cache")
	administer(t, s.db.DSN(), []string{"prune", changesFeed, "--through", "100"}, 0, "deleted 2 rows")
	pgtest.Must(t, r.Restart())
	r.awaitRows(s, shopInRedis)
	r.do("MSET", "users:77", "{}", "users:7:cart", "1", "users:count", "2", "orders:1", "3")
	s.manage("consumers reset cache", 0)
	r.awaitRows(s, shopInRedis+` UNION ALL VALUES ('users:7:cart', '1'), ('users:count', '2'), ('orders:1', '3')`)

	r.do("DEL", "users:7:cart", "users:count", "orders:1")
	s.Kill()
	s.serve("--feed", changesFeed, shortLease, "--sinks", fmt.Sprintf("{name: cache, feed: %s, tables: users, redis: {url: 'redis://%s', key: 'u/{id}'}}", changesFeed, r.Addr))
	r.awaitRows(s, `SELECT 'u/' || id, to_jsonb(t)::text FROM users t`)
}

func TestRedisKeysKeepTextApart(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	s := newTrackedSite(t, `CREATE TABLE pairs (a text, b text, kind text, PRIMARY KEY (a, b));
		INSERT INTO pairs VALUES ('x:y', 'z', 'k'), ('x', 'y:z', 'k'), ('x%3Ay', 'z', NULL), ('fresh', 'cache', 'gapless')`,
		"pairs", r.sink(changesFeed, "key: '{kind}:{key}'"))
	const want = `SELECT CASE WHEN kind = 'gapless' THEN '%67apless' ELSE coalesce(kind, '%null') END || ':' ||
		replace(replace(a, '%', '%25'), ':', '%3A') || ':' || replace(b, ':', '%3A'), to_jsonb(t)::text FROM pairs t`
	r.awaitRows(s, want)
	// No event says what kind a row had before.
	s.write(`UPDATE pairs SET kind = 'moved' WHERE a = 'x'`, `DELETE FROM pairs WHERE b = 'z'`, `INSERT INTO pairs VALUES (E'*\n"é', '', 'k')`)
	r.awaitRows(s, want)
	s.write(`TRUNCATE pairs`)
	r.awaitRows(s, want)
}

func TestRedisKeysAreTheSameFromASnapshotAndFromEvents(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	s := newTrackedSite(t, `CREATE TYPE pair AS (second float8, a text); CREATE TABLE odd (a float8, b float4, c text[], d float8[], e pair, f numeric, PRIMARY KEY (a, b, c, d, e, f));
		INSERT INTO odd VALUES (1e15, 1234567, '{a,"<b> é"}', '{1e-7,2}', (1e23, 'x'), 1.10), (0.00001, '-0', '{}', '{}', ('-0', NULL), 1e20), ('NaN', 'Infinity', '{{1},{2}}', '{1e300}', (0, ''), 0)`,
		"odd", r.sink(changesFeed, ""))
	r.awaitFresh()
	if rows := r.contents(); len(rows) != 3 || rows[`odd:0.00001:0:[]:[]:{"a"%3Anull,"second"%3A0}:100000000000000000000`] == "" {
		t.Fatalf("Redis has %v", rows)
	}
	s.write(`DELETE FROM odd`)
	r.awaitRows(s, `SELECT '', '' WHERE false`)
}

// A JSON key keeps its quotes, so the migration changes how keys are spelled.
func TestRedisKeepsNoCursorFromALoadThatAMigrationOvertook(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	link, linked := r.behindLink()
	link.StallAt("evalsha")
	s := newTrackedSite(t, `CREATE TABLE tags (id text PRIMARY KEY); INSERT INTO tags VALUES ('a')`, "tags", shortLease, linked.sink(changesFeed, ""))
	rig.Eventually(t, "the load's first write is held up", link.Stalled)
	s.exec(`ALTER TABLE tags ALTER id TYPE jsonb USING to_jsonb(id)`)
	link.StallAt(`"layout"`)
	link.Heal()
	rig.Eventually(t, "the write of a cursor is held up", link.Stalled)
	s.Kill()
	link.Heal()
	rig.Eventually(t, "Redis has the cursor", func() bool {
		return strings.Contains(r.HGet(t.Context(), "gapless:state:cache", "state").Val(), `"layout"`)
	})
	s.another("--feed", changesFeed, shortLease, r.sink(changesFeed, ""))
	r.awaitRows(s, `SELECT 'tags:' || id::text, to_jsonb(t)::text FROM tags t`)
}

func TestRedisThatBeginsToEvictIsLoadedAgain(t *testing.T) {
	t.Parallel()
	s, r := mirroredShop(t, shortLease)
	r.do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1gb")
	r.do("DEL", "users:1") // as an eviction would
	if s.awaitProblem("cache", "maxmemory-policy"); r.fresh() {
		t.Error("Redis is fresh although it evicts")
	}
	r.do("CONFIG", "SET", "maxmemory-policy", "noeviction")
	r.awaitRows(s, shopInRedis)
}

func TestRedisFailsOverAndFencesTheOldHolder(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	link, linked := r.behindLink()
	first := newTrackedSite(t, shopSchema, "tenants users", shortLease, linked.sink(changesFeed, ""))
	r.awaitRows(first, shopInRedis)
	second := first.another("--feed", changesFeed, shortLease, r.sink(changesFeed, ""))
	before := second.awaitCaughtUp("cache")

	// The first one's write of "old" is on its way for longer than it holds the sink.
	first.awaitWaitable("cache")
	link.StallAt(`"old"`)
	first.write(`UPDATE users SET name = 'old'`)
	rig.Eventually(t, "the write is held up", link.Stalled)
	if first.call("POST", changesPath+"/wait", `{"for": ["cache"], "timeout": "200ms"}`).status == 200 {
		t.Fatal("a wait ended although the write is held up")
	}
	first.Signal(syscall.SIGSTOP)
	second.awaitConsumer("cache", "has another holder", func(c api.ConsumerStatus) bool { return c.Epoch > before.Epoch && c.Holder != before.Holder })
	first.write(`UPDATE users SET name = 'new'`)
	r.awaitRows(first, shopInRedis)
	scripts := func() string { return r.InfoMap(t.Context(), "commandstats").Val()["Commandstats"]["cmdstat_del"] }
	second.Signal(syscall.SIGSTOP)
	quiet := scripts()
	link.Heal()
	rig.Eventually(t, "the old write has run", func() bool { return scripts() != quiet })
	if row := r.Get(t.Context(), "users:1").Val(); !strings.Contains(row, "new") {
		t.Fatalf("a deposed holder wrote %s", row)
	}
	second.Signal(syscall.SIGCONT)
	first.Signal(syscall.SIGCONT)
	first.awaitLog("no longer holding the sink")
	r.awaitRows(first, shopInRedis)
}

func TestRedisIsNotFreshPastTheLease(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	link, linked := r.behindLink()
	s := newTrackedSite(t, shopSchema, "tenants users", shortLease, "--wait-timeout=1m", linked.sink(changesFeed, ""))
	r.awaitRows(s, shopInRedis)
	s.awaitWaitable("cache")

	// A renewal is held up until a commit has passed the sink by.
	link.StallAt("evalsha")
	rig.Eventually(t, "the renewal is held up", link.Stalled)
	rig.Eventually(t, "Redis is no longer fresh", func() bool { return !r.fresh() })
	conn := s.waiting("all")
	pgtest.Exec(t, conn.Conn, `UPDATE users SET name = 'new'`)
	if warning := conn.warned(); warning != "" {
		t.Fatal(warning)
	}
	s.Signal(syscall.SIGSTOP)
	stamp := func() string { return r.HGet(t.Context(), "gapless:state:cache", "stamp").Val() }
	before := stamp()
	link.Heal()
	rig.Eventually(t, "the renewal has run", func() bool { return stamp() != before })
	if r.fresh() {
		t.Fatal("a late renewal made Redis fresh, although it lacks a commit that waited")
	}
	s.Signal(syscall.SIGCONT)
	r.awaitRows(s, shopInRedis)
}

func TestSinkMovesToASidecarThatReachesItsDestination(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	link, linked := r.behindLink()
	link.Cut()
	first := newTrackedSite(t, shopSchema, "tenants users", shortLease, linked.sink(changesFeed, ""))
	first.awaitProblem("cache", "cannot use Redis")
	first.another("--feed", changesFeed, shortLease, r.sink(changesFeed, ""))
	r.awaitRows(first, shopInRedis)
}

func TestRedisRefusesALargeRowUntilItIsSkipped(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t, "--proto-max-bulk-len", "1mb")
	s := newTrackedSite(t, shopSchema, "tenants users", shortLease, r.sink(changesFeed, ""))
	r.awaitRows(s, shopInRedis)
	s.write(`BEGIN`, `UPDATE users SET name = 'first' WHERE id = 1`, `UPDATE users SET name = repeat('x', 2000000) WHERE id = 2`, `UPDATE users SET name = 'last' WHERE id = 3`, `COMMIT`)
	stuck := s.awaitProblem("cache", "event 2 is refused")
	if r.fresh() {
		t.Error("Redis is fresh with a part of a transaction")
	}
	s.obey(stuck.Problem)
	r.awaitRows(s, `SELECT * FROM (`+shopInRedis+`) rows (key) WHERE key <> 'users:2'`)
	s.manage("consumers reset cache", 0)
	s.awaitProblem("cache", "a row of users cannot be loaded")
}

func TestRedisOutOfMemoryLosesNothing(t *testing.T) {
	t.Parallel()
	s, r := mirroredShop(t, shortLease)
	r.do("CONFIG", "SET", "maxmemory", "1")
	s.write(`INSERT INTO users VALUES (4, 1, 'di')`)
	s.awaitProblem("cache", "OOM")
	r.do("CONFIG", "SET", "maxmemory", "0")
	r.awaitRows(s, shopInRedis)
	s.awaitCaughtUp("cache")
}

func TestFillCannotLoseTheRace(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	r.do("MSET", "stock:tea", "from before the sink", "price:tea", "3")
	s := newSite(t, eventsTable).setup().serve(shortLease, r.sink("events", "mode: invalidate, key: 'stock:{item}'"))
	r.awaitFresh()
	s.awaitWaitable("cache")
	conn, cache := s.waiting("cache"), redisfill.Cache{Redis: r.Client, Sink: "cache", TTL: time.Hour}
	const item = "tea: 100%"
	change := func() {
		if pgtest.Exec(t, conn.Conn, `INSERT INTO events (item) VALUES ($1)`, item); conn.warned() != "" {
			t.Fatal("the commit did not wait")
		}
	}
	get := func(want string, load func() string) {
		t.Helper()
		got, err := cache.Get(t.Context(), redisfill.Key("stock", item), func(context.Context) ([]byte, error) { return []byte(load()), nil })
		if err != nil || string(got) != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	if r.has("stock:tea") || !r.has("price:tea") {
		t.Fatal("the first run must delete the template's keys, and only those")
	}
	get("1", func() string { return "1" })
	get("1", func() string { return "not loaded" })
	change()
	get("2", func() string { change(); return "2" }) // a slow reader
	get("3", func() string { return "3" })
	get("3", func() string { return "not loaded" })

	// A reset stands for any loss of events: a fill that is under way must not outlast the sweep.
	change()
	get("4", func() string {
		s.manage("consumers reset cache", 0)
		rig.Eventually(t, "the sweep is over", func() bool { return s.sinkMetric("loads_total", "cache") == 2 && r.fresh() })
		return "4"
	})
	get("5", func() string { return "5" })

	s.Kill()
	rig.Eventually(t, "the lease is out", func() bool { return !r.fresh() })
	get("6", func() string { return "6" })
	r.Kill()
	get("7", func() string { return "7" })
}

func TestInvalidateFindsTheKeyThatARowHadBefore(t *testing.T) {
	t.Parallel()
	r := newTestRedis(t)
	s := newTrackedSite(t, shopSchema, "users", r.sink(changesFeed, "mode: invalidate, key: 'user:{name}'"))
	r.awaitFresh()
	r.do("MSET", "user:ann", "1", "user:anna", "0", "user:bob", "2", "user:cy", "3")
	s.write(`UPDATE users SET name = 'anna' WHERE id = 1`, `DELETE FROM users WHERE id = 2`)
	r.awaitRows(s, `VALUES ('user:cy', '3')`)
}

func TestRedisWithTLSAndALogin(t *testing.T) {
	t.Parallel()
	cert := pgtest.NewCertificate(t)
	server := rig.NewRedis(t, "--tls-port", "--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile, "--tls-ca-cert-file", cert.CAFile,
		"--user", "default", "off", "--user", "sink", "on", ">hunter2", "~users:*", "~gapless:*", "+@read", "+@write", "+@scripting", "+info", "+time")
	sink := func(password string) string {
		return fmt.Sprintf("--sinks={name: cache, feed: %s, redis: {url: 'rediss://sink@%s', password_file: %s, ca_file: %s, cert_file: %s, key_file: %s}}",
			changesFeed, server.Addr, saveAs(t, "password", password+"\r\n"), cert.CAFile, cert.CertFile, cert.KeyFile)
	}
	s := newTrackedSite(t, shopSchema, "users", sink("hunter2"))
	s.write(`DELETE FROM users WHERE id = 1`)
	s.awaitCaughtUp("cache")
	administer(t, s.db.DSN(), []string{"check", "--feed", changesFeed, sink("hunter2")}, 0, "sink cache: ok")
	wrong := administer(t, s.db.DSN(), []string{"check", "--feed", changesFeed, sink("hunter3")}, 1, "sink cache: refused: the login to Redis failed")
	if strings.Contains(s.Log()+wrong.Stdout+wrong.Stderr, "hunter") {
		t.Error("a password was shown")
	}
}

func TestUnfitRedisIsRefusedByName(t *testing.T) {
	t.Parallel()
	s := newSite(t, shopSchema)
	s.track("users")
	for phrase, args := range map[string]string{
		"Redis Cluster":    "--cluster-enabled yes --cluster-port " + fmt.Sprint(freePort(t)),
		"maxmemory-policy": "--maxmemory 1gb --maxmemory-policy allkeys-lru",
		"is a replica":     "--replicaof 127.0.0.1 " + fmt.Sprint(freePort(t)),
	} {
		r := newTestRedis(t, strings.Fields(args)...)
		administer(t, s.db.DSN(), []string{"check", "--feed", changesFeed, r.sink(changesFeed, "")}, 1, "sink cache: refused", phrase)
	}
}

func freePort(t *testing.T) int {
	t.Helper()
	port, err := pgtest.FreePort()
	pgtest.Must(t, err)
	return port
}
