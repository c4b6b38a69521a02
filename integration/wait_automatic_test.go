package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const indirectWrites = `
CREATE TABLE orders (value bigint);
CREATE FUNCTION set_register(v bigint) RETURNS void LANGUAGE sql AS 'INSERT INTO events (value) VALUES (v)';
CREATE FUNCTION on_order() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM set_register(NEW.value); RETURN NULL; END';
CREATE TRIGGER on_order AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION on_order();
CREATE PROCEDURE set_and_commit(v bigint) LANGUAGE plpgsql AS 'BEGIN PERFORM set_register(v); COMMIT; END'`

func TestAutomaticWaitCoversEveryWayToCommit(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	db.Exec(t, indirectWrites)
	here, there := serveWaits(t, db, "--wait", "all"), serveWaits(t, db)
	cache := there.cache("slow")
	cache.pause.Store(int64(20 * time.Millisecond))

	const insert = "INSERT INTO events (value) VALUES (#)"
	ways := map[string][]string{
		"autocommit":         {insert},
		"returning":          {insert + " RETURNING id"},
		"commit":             {"BEGIN", insert, "COMMIT"},
		"end":                {"START TRANSACTION", insert, "/* done */ END"},
		"chain":              {"BEGIN", insert, "COMMIT AND CHAIN"},
		"savepoint":          {"BEGIN", insert, "SAVEPOINT s", "SELECT 1", "ROLLBACK TO s", "COMMIT"},
		"prepared":           {"BEGIN", insert, "PREPARE TRANSACTION '" + db.Name + "#'", "COMMIT PREPARED '" + db.Name + "#'"},
		"trigger":            {"INSERT INTO orders VALUES (#)"},
		"function":           {"SELECT set_register(#)"},
		"function in a tx":   {"BEGIN", "SELECT set_register(#)", "COMMIT"},
		"procedure":          {"CALL set_and_commit(#)"},
		"do":                 {"DO 'BEGIN PERFORM set_register(#); END'"},
		"with":               {"WITH w AS (" + insert + " RETURNING id) SELECT * FROM w"},
		"execute":            {"PREPARE p# AS " + insert, "EXECUTE p#"},
		"explain analyze":    {"EXPLAIN ANALYZE " + insert},
		"commit, then begin": {"BEGIN", insert, "COMMIT; BEGIN"},
		"one query":          {"BEGIN; " + insert + "; COMMIT"},
	}
	var value int64
	check := func(name string, write func(t *testing.T, c *warnedConn)) {
		t.Run(name, func(t *testing.T) {
			value++
			c := here.connect(t, "")
			write(t, c)
			cache.mustHold(t, value)
			if text := c.warned(); text != "" {
				t.Errorf("warned: %s", text)
			}
		})
	}
	for name, statements := range ways {
		for protocol, send := range waitProtocols {
			if protocol != "simple" && strings.Contains(statements[len(statements)-1], "; ") && name != "do" {
				continue
			}
			check(name+"/"+protocol, func(t *testing.T, c *warnedConn) {
				script := strings.ReplaceAll(strings.Join(statements, "\n"), "#", fmt.Sprint(value))
				send(t, c, strings.Split(script, "\n"))
			})
		}
	}
	check("copy", func(t *testing.T, c *warnedConn) {
		_, err := c.CopyFrom(t.Context(), pgx.Identifier{"events"}, []string{"value"}, pgx.CopyFromRows([][]any{{value}}))
		pgtest.Must(t, err)
	})
	check("commit, then an error", func(t *testing.T, c *warnedConn) {
		if _, err := c.Exec(t.Context(), fmt.Sprintf("BEGIN; SELECT set_register(%d); COMMIT; SELECT 1/0", value)); err == nil {
			t.Fatal("no error")
		}
	})
}

// waitProtocols send statements, and return when the last has been answered.
var waitProtocols = map[string]func(*testing.T, *warnedConn, []string){
	"simple": func(t *testing.T, c *warnedConn, statements []string) {
		for _, sql := range statements {
			pgtest.Exec(t, c.Conn, sql)
		}
	},
	"extended": func(t *testing.T, c *warnedConn, statements []string) {
		for _, sql := range statements {
			pgtest.Must(t, c.PgConn().ExecParams(t.Context(), sql, nil, nil, nil, nil).Read().Err)
		}
	},
	"pipeline": func(t *testing.T, c *warnedConn, statements []string) {
		pipeline := c.PgConn().StartPipeline(t.Context())
		for _, sql := range statements {
			pipeline.SendQueryParams(sql, nil, nil, nil, nil)
			pipeline.SendPipelineSync()
		}
		pgtest.Must(t, pipeline.Flush())
		pgtest.Must(t, pipeline.Close())
	},
}

// With a subscriber that never confirms, a write has waited if it is warned.
func TestWaitSettingFollowsPostgreSQLsRules(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	off, on := serveWaits(t, db, "--wait-timeout", "40ms"), serveWaits(t, db, "--wait-timeout", "40ms", "--wait", "all")
	off.join("laggard", "")
	db.Exec(t, setRegisterZero, 0)

	const write, all = "INSERT INTO events (value) VALUES (1)", "SET gapless.wait = 'all'"
	const local = "SET LOCAL gapless.wait = 'all'"
	for _, c := range []struct {
		name       string
		at         *waitSidecar
		options    string
		statements []string
		waits      bool
	}{
		{"off by default", off, "", []string{write}, false},
		{"flag", on, "", []string{write}, true},
		{"connection string", off, waitAllOption, []string{write}, true},
		{"start-up parameter", off, "&gapless.wait=laggard", []string{write}, true},
		{"connection string beats flag", on, "&options=-c%20gapless.wait%3Doff", []string{write}, false},
		{"set", off, "", []string{all, write}, true},
		{"set to names", off, "", []string{"SET SESSION gapless.wait TO 'laggard'", write}, true},
		{"set off", on, "", []string{"SET gapless.wait = off", write}, false},
		{"set, committed", off, "", []string{"BEGIN", all, "COMMIT", write}, true},
		{"set, rolled back", off, "", []string{"BEGIN", all, "ROLLBACK", write}, false},
		{"set, savepoint rolled back", off, "", []string{"BEGIN", "SAVEPOINT s", all, "ROLLBACK TO s", write, "COMMIT"}, false},
		{"set local", off, "", []string{"BEGIN", local, write, "COMMIT"}, true},
		{"set local ends", off, "", []string{"BEGIN", local, "COMMIT", write}, false},
		{"set local off", on, "", []string{"BEGIN", "SET LOCAL gapless.wait = 'off'", write, "COMMIT"}, false},
		{"set local outside a transaction", off, "", []string{local, write}, false},
		{"reset", off, "", []string{all, "RESET gapless.wait", write}, false},
		{"reset all", off, "", []string{all, "RESET ALL", write}, false},
		{"discard all", off, "", []string{all, "DISCARD ALL", write}, false},
		{"reset to the flag", on, "", []string{"SET gapless.wait = 'off'", "RESET gapless.wait", write}, true},
		{"default to the connection string", off, waitAllOption, []string{"SET gapless.wait = 'off'", "SET gapless.wait TO DEFAULT", write}, true},
		{"rollback", on, "", []string{"BEGIN", write, "ROLLBACK"}, false},
		{"read only", on, "", []string{"BEGIN READ ONLY", "SELECT count(*) FROM events", "COMMIT"}, false},
	} {
		for _, protocol := range []string{"simple", "extended"} {
			t.Run(c.name+"/"+protocol, func(t *testing.T) {
				conn, last := c.at.connect(t, c.options), len(c.statements)-1
				waitProtocols[protocol](t, conn, c.statements[:last])
				conn.warned()
				waitProtocols[protocol](t, conn, c.statements[last:])
				if text := conn.warned(); (text != "") != c.waits || c.waits && !strings.Contains(text, "laggard") {
					t.Errorf("warned %q; want a wait: %v", text, c.waits)
				}
			})
		}
	}
}

func TestAutomaticWaitEndsInSuccessAndAWarning(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	s, direct := serveWaits(t, db, "--wait-timeout", "1h"), db.Connect(t)
	s.join("laggard", "")

	t.Run("cancel", func(t *testing.T) {
		c, done := s.connect(t, waitAllOption), make(chan error, 1)
		go func() {
			_, err := c.Exec(t.Context(), "BEGIN; INSERT INTO events (value) VALUES (1); COMMIT")
			done <- err
		}()
		rig.Eventually(t, "the commit", func() bool { return pgtest.Value[int](t, direct, "SELECT count(*) FROM events") == 1 })
		rig.Eventually(t, "a cancel ends the wait", func() bool {
			pgtest.Must(t, c.PgConn().CancelRequest(t.Context()))
			return len(done) > 0
		})
		if err, text := <-done, c.warned(); err != nil || !strings.Contains(text, "laggard") {
			t.Fatalf("error %v, warning %q", err, text)
		}
	})
	t.Run("unknown name", func(t *testing.T) {
		c := s.connect(t, "&gapless.wait=laggard,nobody")
		pgtest.Exec(t, c.Conn, setRegisterZero, 2)
		if text := c.warned(); !strings.Contains(text, "nobody") {
			t.Fatalf("warning %q", text)
		}
	})
}

func TestAutomaticWaitLetsAMigrationThroughAndCoversEveryFeed(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	writers := &waitSidecar{siteOn(t, db, "").launch("--feed", "other", "--wait", "all", "--wait-timeout", "1m")}
	c := writers.connect(t, "")
	pgtest.Exec(t, c.Conn, registerSchema)
	c.set(t, 1)

	cache := serveWaits(t, db).cache("elsewhere")
	cache.pause.Store(int64(20 * time.Millisecond))
	c.set(t, 2)
	cache.mustHold(t, 2)
}

func TestAWaitOnAnotherDatabaseWarnsUnlessItIsTheDefault(t *testing.T) {
	t.Parallel()
	served, other := registerDatabase(t), registerDatabase(t)
	s := serveWaits(t, served, "--wait", "stuck")
	s.join("stuck", "")
	s.db = other
	s.connect(t, "").set(t, 1)

	c := s.connect(t, waitAllOption)
	pgtest.Exec(t, c.Conn, setRegisterZero, 2)
	if text := c.warned(); !strings.Contains(text, "did not wait") || !strings.Contains(text, other.Name) {
		t.Fatalf("warning %q", text)
	}
}
