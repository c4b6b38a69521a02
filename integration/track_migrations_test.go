package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// writeItems makes each kind of change, on a connection that has written before.
func (s *trackedSite) writeItems(table, key string) {
	s.t.Helper()
	s.write(strings.Split(strings.NewReplacer("TABLE", table, "KEY", key).Replace(`INSERT INTO TABLE (KEY) SELECT max(KEY) + 1 FROM TABLE;
		INSERT INTO TABLE (KEY) SELECT max(KEY) + generate_series(1, 2) FROM TABLE; UPDATE TABLE SET KEY = KEY + 100;
		DELETE FROM TABLE WHERE KEY = (SELECT max(KEY) FROM TABLE)`), ";")...)
}

func TestTrackThroughMigrations(t *testing.T) {
	bothKinds(t, func(t *testing.T, partition func(table, key string) string) {
		s := newTrackedSite(t, `CREATE TYPE size AS ENUM ('s', 'm'); CREATE TYPE pack AS (sizes size[]);
			CREATE TABLE items (id int PRIMARY KEY, tenant text DEFAULT 'a', n int DEFAULT 2, pack pack DEFAULT '({m})')`+partition("items", "id")+`
			INSERT INTO items VALUES (1)`, "items --scope tenant")
		all, ofA := s.copyOf(""), s.copyOf("scope=a")
		table, key := "items", "id"
		migrate := func(migration string, expect func(*tableCopy)) {
			t.Helper()
			t.Log(migration)
			s.writeItems(table, key)
			s.write(migration)
			for _, c := range []*tableCopy{all, ofA} {
				expect(c)
			}
		}
		agree := func() {
			t.Helper()
			s.writeItems(table, key)
			for _, c := range []*tableCopy{all, ofA} {
				c.follows()
				c.equals("items", "TABLE "+table)
			}
		}
		follows := func(c *tableCopy) { t.Helper(); c.follows() }
		for _, harmless := range []string{
			`CREATE INDEX ON items (n)`, `GRANT SELECT ON items TO PUBLIC`, `ANALYZE items`, `ALTER TABLE items ADD CHECK (id > 0)`, `REINDEX TABLE items`,
		} {
			migrate(harmless, follows)
			agree()
		}
		for _, migration := range []string{
			`ALTER TABLE items ADD seen timestamptz DEFAULT now()`,
			`ALTER TABLE items ALTER n TYPE int USING n * 2`,
			`ALTER TABLE items ALTER n TYPE text`,
			`ALTER TABLE items DROP n`,
			`ALTER TYPE size RENAME VALUE 'm' TO 'l'`,
			`ALTER TABLE items ALTER tenant TYPE varchar(9)`,
			`ALTER TABLE items RENAME tenant TO shop`,
			`ALTER TABLE items ADD tenant text DEFAULT 'b'`,
			`ALTER TABLE items DISABLE TRIGGER USER; UPDATE items SET seen = NULL; ALTER TABLE items ENABLE TRIGGER USER`,
		} {
			migrate(migration, (*tableCopy).reloads)
			agree()
		}
		s.checkTracked(0, "scope shop")
		migrate(`ALTER TABLE items RENAME id TO number`, (*tableCopy).reloads)
		key = "number"
		agree()
		migrate(`CREATE SCHEMA attic; ALTER TABLE items RENAME TO things; ALTER TABLE things SET SCHEMA attic`, follows)
		table = "attic.things"
		agree()
		s.checkTracked(0, "gapless track attic.things")

		// With no sidecar to see it, and undone.
		s.Kill()
		s.write(`ALTER TABLE attic.things RENAME seen TO met`, `UPDATE attic.things SET met = now()`, `ALTER TABLE attic.things RENAME met TO seen`)
		s.restart()
		all.reloads()
	})
}

func TestTrackAWriterWhoseSnapshotIsOlderThanTheMigration(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema, "tenants")
	for _, migrate := range []func(){
		func() { s.track("users --exclude users.secret") },
		func() { s.exec(`ALTER TABLE users ADD age int DEFAULT 3`) },
		func() { s.exec(`ALTER TABLE users RENAME secret TO hidden`) },
	} {
		s.write(`BEGIN ISOLATION LEVEL REPEATABLE READ`, `SELECT 1`)
		migrate()
		c := s.copyOf("")
		s.write(`UPDATE users SET name = name || '!' WHERE id = 1`, `COMMIT`, `UPDATE users SET name = name || '!' WHERE id = 2`)
		c.gets("update users [1]", "update users [2]")
		if loaded := s.copyOf(""); loaded.rows["users"]["[1]"] != c.rows["users"]["[1]"] || loaded.rows["users"]["[2]"] != c.rows["users"]["[2]"] {
			t.Errorf("a snapshot has %v, and the events gave %v", loaded.rows, c.rows)
		}
	}
}

// While changes could be missed the feed is refused, and afterwards everyone reloads.
func TestTrackRefusesAFeedThatCouldMissChanges(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, itemColumns+`; INSERT INTO items VALUES (1, 'a')`, "items --scope tenant")
	c := s.copyOf("")
	for _, fault := range []struct{ migration, problem, mend string }{
		{`ALTER TABLE items DISABLE TRIGGER gapless_1_update`, "gapless_1_update on items is missing or disabled", `ALTER TABLE items ENABLE TRIGGER gapless_1_update`},
		{`DROP TRIGGER gapless_1_truncate ON items`, "gapless_1_truncate on items is missing or disabled", ""},
		{`ALTER TABLE items DROP CONSTRAINT items_pkey`, "has no primary key", `ALTER TABLE items ADD PRIMARY KEY (n, id)`},
		{`ALTER TABLE items SET UNLOGGED`, "is unlogged", `ALTER TABLE items SET LOGGED`},
		{`CREATE TABLE child () INHERITS (items)`, "inheritance", `DROP TABLE child`},
		{`ALTER TABLE items DROP tenant`, "has lost its scope column tenant", `ALTER TABLE items ADD tenant text`},
		{`ALTER TABLE items RENAME TO old_items; CREATE TABLE items (LIKE old_items INCLUDING ALL); INSERT INTO items TABLE old_items`, "is now another table", ""},
		{`ALTER TABLE gapless.changes DISABLE TRIGGER gapless_deleted`, "record what is deleted", ""},
	} {
		s.write(fault.migration)
		s.writeItems("items", "id")
		if refusal := s.refusal(s.get(changesPath+"/events?cursor="+c.cursor), api.CodeUnavailable); !strings.Contains(refusal.Message, fault.problem) {
			t.Fatalf("after %s: %s", fault.migration, refusal.Message)
		}
		s.checkTracked(1, fault.problem)
		if fault.mend == "" {
			s.track("items", "scope tenant")
		} else {
			s.write(fault.mend)
		}
		c.reloads()
		s.writeItems("items", "id")
		c.follows()
		c.equals("items")
	}
	wantAnswer(t, s.db, `SELECT count(*) FROM pg_trigger WHERE tgrelid = 'old_items'::regclass`, "0")

	s.write(`DROP TABLE items`)
	c.reloads()
	s.checkTracked(0, "items has been dropped; run gapless track items --remove")
	s.track("old_items")
	s.write(`DROP TABLE gapless.changes`)
	s.writeItems("old_items", "id")
}

func TestTrackPartitions(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, itemColumns+` PARTITION BY RANGE (id); CREATE TABLE first PARTITION OF items FOR VALUES FROM (0) TO (10);
		INSERT INTO items VALUES (1, 'a')`, "items")
	c := s.copyOf("")
	for _, step := range []struct {
		statement string
		reload    bool
	}{
		{statement: `INSERT INTO first VALUES (2)`},
		{statement: `CREATE TABLE later PARTITION OF items FOR VALUES FROM (10) TO (20)`},
		{statement: `INSERT INTO later VALUES (11), (12)`},
		{statement: `UPDATE items SET id = 13 WHERE id = 1`},
		{statement: `CREATE TABLE deep PARTITION OF items FOR VALUES FROM (20) TO (30) PARTITION BY HASH (id);
			CREATE TABLE deeper PARTITION OF deep FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO deep VALUES (21)`},
		{statement: `SET session_replication_role = replica; UPDATE deeper SET n = 1; RESET session_replication_role`},
		{`TRUNCATE later`, true},
		{statement: `INSERT INTO later VALUES (14)`},
		{`ALTER TABLE items DETACH PARTITION later`, true},
		{`UPDATE later SET n = 3; ALTER TABLE items ATTACH PARTITION later FOR VALUES FROM (10) TO (20)`, true},
		{`CREATE TABLE turned (n int NOT NULL, tenant text, id int PRIMARY KEY); INSERT INTO turned VALUES (5, 'b', 31);
			ALTER TABLE items ATTACH PARTITION turned FOR VALUES FROM (30) TO (40)`, true},
		{`TRUNCATE turned`, true},
		{statement: `INSERT INTO items VALUES (32), (33); UPDATE items SET n = n + 1`},
		{`DROP TABLE first`, true},
		{`CREATE TABLE brief PARTITION OF items FOR VALUES FROM (40) TO (50); INSERT INTO brief VALUES (41); DROP TABLE brief`, true},
		{`CREATE TABLE emptied PARTITION OF items FOR VALUES FROM (40) TO (50); INSERT INTO emptied VALUES (41); TRUNCATE emptied`, true},
		{`CREATE TABLE quiet PARTITION OF items FOR VALUES FROM (50) TO (60); ALTER TABLE quiet DISABLE TRIGGER USER;
			INSERT INTO quiet VALUES (51); ALTER TABLE quiet ENABLE ALWAYS TRIGGER gapless_1_row`, true},
		{`ALTER TABLE items DETACH PARTITION deep CONCURRENTLY`, true},
	} {
		s.write(step.statement)
		if _, reloaded := c.catchUp(); reloaded != step.reload {
			t.Fatalf("after %s, reloaded is %t", step.statement, reloaded)
		}
		c.equals("items")
	}
	s.write(`ALTER TABLE later DISABLE TRIGGER USER`)
	s.checkTracked(1, "gapless_1_row on later is missing or disabled")
	s.track("items")
	s.checkTracked(0)
}

// A glance answers waits for the feeds that are idle, so it must notice DDL too.
func TestTrackAWaitAfterAMigrationDoesNotPassOnOldRows(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema+eventsTable, "users", "--feed", "events", "--poll", "1h", "--lease", "1h")
	c := s.copyOf("table=users")
	c.filter.Set("subscriber", "cache")
	c.gets()
	wait := func() reply {
		return s.call(http.MethodPost, changesPath+"/wait", `{"for": ["cache"], "timeout": "300ms"}`)
	}
	decodeReply[api.WaitResponse](t, wait(), http.StatusOK)
	pgtest.Exec(t, s.conn, `ALTER TABLE users ADD age int DEFAULT 3`)
	if answer := wait(); answer.status == http.StatusOK {
		t.Fatalf("the wait passed: %s", answer.body)
	}
}
