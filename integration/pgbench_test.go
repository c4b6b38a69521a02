package integration

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestPgbenchThroughTheProxyAndTail(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE events (id bigserial PRIMARY KEY, account int, delta int)`).serve()
	tail := rig.Spawn(t, rig.Command{Args: []string{"tail", "events", "--from", "oldest", "--url", s.URL()}})
	pgbench := func(args ...string) {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), s.db.Server.Program("pgbench"), append(args, s.db.DSNAt(s.ProxyAddr))...).CombinedOutput()
		if err != nil {
			t.Fatalf("pgbench %v: %v\n%s", args, err, out)
		}
	}
	pgbench("-i")
	s.exec(`CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO events (account, delta) VALUES (NEW.aid, NEW.delta); RETURN NULL; END $$;
		CREATE TRIGGER record AFTER INSERT ON pgbench_history FOR EACH ROW EXECUTE FUNCTION record()`)
	for _, mode := range []string{"simple", "extended", "prepared"} {
		// -N leaves out the one branch row, on which commits would queue in id order.
		pgbench("-n", "-N", "-M", mode, "-c", "4", "-t", "100")
	}

	want := pgtest.Column[string](t, s.db.Connect(t), `SELECT replace(to_jsonb(e)::text, ' ', '') FROM events e`)
	rig.Eventually(t, "tail has printed them all", func() bool { return strings.Count(tail.Stdout(), "\n") >= len(want) })
	pgtest.Must(t, tail.Stop())
	var got []string
	for line := range strings.Lines(tail.Stdout()) {
		var event api.Event
		pgtest.Must(t, json.Unmarshal([]byte(line), &event))
		got = append(got, strings.ReplaceAll(string(event.Row), " ", ""))
	}
	slices.Sort(got)
	slices.Sort(want)
	if len(want) != 1200 || !slices.Equal(got, want) {
		t.Errorf("tail printed %d events, which are not the table's %d", len(got), len(want))
	}
}
