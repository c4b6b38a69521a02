package integration

import (
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const asReplica = `SET session_replication_role = replica; UPDATE items SET n = n + 1; RESET session_replication_role`

// ENABLE TRIGGER leaves a trigger on for ordinary sessions only.
func TestTrackLogsReplicatedWritesAfterTriggersWereOffAndOn(t *testing.T) {
	bothKinds(t, func(t *testing.T, partition func(table, key string) string) {
		s := newTrackedSite(t, itemColumns+partition("items", "id")+`INSERT INTO items VALUES (1, 'a')`, "items")
		c := s.copyOf("")
		const offAndOn = `ALTER TABLE items DISABLE TRIGGER USER; ALTER TABLE items ENABLE TRIGGER USER`
		s.write(offAndOn)
		c.reloads()
		s.write(asReplica)
		c.gets("update items [1]")

		// A writer is in the way, so the feed goes on as it is, and reloads once it can be mended.
		s.Kill()
		s.write(offAndOn, `BEGIN`, `UPDATE items SET n = 7`)
		s.restart()
		c.reloads()
		s.checkTracked(0, "session_replication_role")
		s.write(`SET LOCAL session_replication_role = replica`, `UPDATE items SET n = 8`, `COMMIT`)
		rig.Eventually(t, "the copy is told to reload", func() bool {
			_, reloaded := c.catchUp()
			return reloaded
		})
		c.equals("items")
		s.write(asReplica)
		c.gets("update items [1]")
	})
}

func TestTrackKeepsHidingWhatItHasHiddenByName(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema, "tenants users --scope tenant_id --exclude users.secret")
	c := s.copyOf("scope=1")
	for _, migration := range []string{
		`ALTER TABLE tenants ADD tenant_id int; UPDATE tenants SET tenant_id = id`,
		`ALTER TABLE tenants RENAME tenant_id TO shop`,
		`ALTER TABLE users DROP secret; ALTER TABLE users ADD secret text DEFAULT 'hush'`,
		`ALTER TABLE users RENAME secret TO digest`,
		`ALTER TABLE users ADD secret text DEFAULT 'hush'`,
		`ALTER TABLE users RENAME secret TO token`,
	} {
		s.write(migration)
		c.reloads()
		s.write(`UPDATE tenants SET name = name || '!'`, `UPDATE users SET name = name || '!'`)
		c.gets("update tenants [1]@1", "update users [1]@1")
		c.equals("tenants", `SELECT * FROM tenants WHERE id = 1`)
		c.equals("users", `SELECT id, tenant_id, name FROM users WHERE id = 1`)
	}

	s.write(`DROP TABLE gapless.changes`)
	s.track("public.users tenants", "\nusers: tracked, by key id; scope tenant_id; without digest, token", "scope shop")
	c.load()
	s.write(`UPDATE users SET name = 'al'`)
	c.gets("update users [1]@1")
}

// A superuser has tracked the tables of another role, which so depends on grants.
func TestTrackWhenTheOwnerLosesItsGrants(t *testing.T) {
	t.Parallel()
	s := &trackedSite{site: newSite(t, shopSchema)}
	named := strings.NewReplacer("OWNER_ROLE", s.db.Name+"_owner", "READER", s.db.Name+"_reader").Replace
	s.exec(named(`CREATE ROLE OWNER_ROLE LOGIN; CREATE ROLE READER LOGIN; ALTER TABLE users OWNER TO OWNER_ROLE; ALTER TABLE tenants OWNER TO OWNER_ROLE`))
	s.conn, s.judge = pgtest.Connect(t, s.db.DSN()+named("&user=OWNER_ROLE")), s.db.Connect(t)
	s.track(named("users --reader READER"))
	s.track("tenants")
	wantAnswer(t, s.db, named(`has_table_privilege('READER', 'tenants', 'SELECT')`), "true")
	s.serve("--feed", changesFeed)
	c := s.copyOf("")
	const rename = `UPDATE users SET name = name || '!' WHERE id = 1`

	s.track("users tenants")
	s.write(rename)
	c.gets("update users [1]")
	s.exec(`REVOKE ALL ON SCHEMA gapless FROM PUBLIC; REVOKE ALL ON ALL TABLES IN SCHEMA gapless FROM PUBLIC; REVOKE ALL ON ALL FUNCTIONS IN SCHEMA gapless FROM PUBLIC`)
	c.catchUp()
	s.write(rename)
	c.gets("update users [1]")

	for _, right := range []string{"USAGE ON SCHEMA gapless", "INSERT ON gapless.changes"} {
		s.exec(named(`REVOKE ` + right + ` FROM OWNER_ROLE`))
		s.write(rename)
		pgtest.Exec(t, s.db.Connect(t), rename) // a new connection compiles the trigger
		if refusal := s.refusal(s.get(changesPath+"/events?cursor="+c.cursor), api.CodeUnavailable); !strings.Contains(refusal.Message, "has lost its rights") {
			t.Fatalf("without %s: %s", right, refusal.Message)
		}
		s.track("users")
		c.reloads()

		// With no sidecar to see it.
		s.Kill()
		s.exec(named(`REVOKE ` + right + ` FROM OWNER_ROLE`))
		s.write(rename)
		s.exec(named(`GRANT ` + right + ` TO OWNER_ROLE`))
		s.restart()
		c.reloads()
		s.write(rename)
		c.gets("update users [1]")
		c.equals("users")
	}
}

func TestTrackAfterACopyOfTheSchemaAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, shopSchema)
	s.track("users")
	fresh := newSite(t, "")
	dump := saveAs(t, "structure.sql", runPostgresTool(t, s.db, "pg_dump", "--schema-only", "--no-acl", "--no-owner", s.db.DSN()))
	runPostgresTool(t, s.db, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", dump, fresh.db.DSN())
	fresh.exec(`INSERT INTO users VALUES (1)`)
	const fix = "DROP SCHEMA gapless CASCADE"
	for _, command := range []string{"track users", "track users --remove", "check --feed " + changesFeed} {
		administer(t, fresh.db.DSN(), strings.Fields(command), 1, fix)
	}
	fresh.exec(fix)
	fresh.track("users")
	fresh.checkTracked(0, "users: tracked")
}

// A writer holds one table while track waits, and then asks for the other.
func TestTrackNeverMakesAWriterFailInADeadlock(t *testing.T) {
	t.Parallel()
	s := newSite(t, shopSchema+`CREATE TABLE notes (id int PRIMARY KEY)`)
	for _, order := range [][2]string{{"notes", "tenants"}, {"tenants", "notes"}} {
		writer, watcher := s.db.Connect(t), s.db.Connect(t)
		pgtest.Exec(t, writer, `BEGIN; DELETE FROM `+order[0]+` WHERE false`)
		tracked := make(chan rig.Result)
		go func() {
			tracked <- rig.Run(t, "track", "tenants", "notes", "--lock-timeout", "1m", "--upstream", s.db.DSN())
		}()
		rig.Eventually(t, "track has waited for longer than deadlock_timeout", func() bool {
			return pgtest.Value[bool](t, watcher, `SELECT EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
				WHERE datname = current_database() AND clock_timestamp() - waitstart > 1.2 * current_setting('deadlock_timeout')::interval)`)
		})
		pgtest.Exec(t, writer, `DELETE FROM `+order[1]+` WHERE false; COMMIT`)
		if result := <-tracked; result.Status != 0 {
			t.Fatal(result.Stderr)
		}
		s.track("tenants notes --remove")
	}
}

// A migration tool wraps the script, less its first and last line, in a transaction of its own.
func TestTrackInsideAMigration(t *testing.T) {
	t.Parallel()
	s := newSite(t, shopSchema)
	lines := strings.Split(strings.TrimSpace(administer(t, s.db.DSN(), strings.Fields("track users --print"), 0).Stdout), "\n")
	conn := s.db.Connect(t)
	pgtest.Exec(t, conn, `BEGIN; SET LOCAL lock_timeout = '7s';`+strings.Join(lines[1:len(lines)-1], "\n")+`; DELETE FROM users`)
	if got := pgtest.Value[string](t, conn, `SELECT count(*) || ' ' || current_setting('lock_timeout') FROM gapless.changes`); got != "3 7s" {
		t.Errorf("the events and the lock timeout are %s", got)
	}
	pgtest.Exec(t, conn, `ROLLBACK`)
	wantAnswer(t, s.db, `to_regnamespace('gapless')`, "NULL")
}
