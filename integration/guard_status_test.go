package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const secretJoin = "SELECT e.id FROM events e JOIN events f USING (id) WHERE e.id > 4 AND e.item <> 'secret' ORDER BY 1"

// holdBack leaves a poller waiting at 4, which the application "slow" holds, and one statement unguarded.
func (g guarded) holdBack() (pid uint32, release func()) {
	g.insert(3)
	slow := pgtest.Connect(g.t, g.db.DSN()+"&application_name=slow")
	g.hold(slow)
	g.insert(2)
	w := g.poller()
	rig.Eventually(g.t, "the holder is named", func() bool {
		w.want(heldAt3, query(pollAll))
		held := g.guardStatus().Pollers[0].HeldBack
		return held != nil && len(held.By) > 0 && held.ForMS > 0
	})
	w.want("WARNING R 5 6 [SELECT 2] I P WARNING B 5 6 [SELECT 2] I", query(secretJoin), run(strings.Replace(secretJoin, "'secret'", "$1", 1), "secret"), syncs)
	w.said("its FROM has more than the table")
	return slow.PgConn().PID(), func() {
		pgtest.Exec(g.t, slow, "COMMIT")
		w.await("R 6 [SELECT 1] I", query("SELECT max(id) FROM events"))
	}
}

func TestGuardShowsWhoHoldsPollersBack(t *testing.T) {
	onEachRoute(t, eventsTable, func(t *testing.T, g guarded) {
		pid, release := g.holdBack()
		status := g.guardStatus()
		poller, held, unguarded := status.Pollers[0], status.Pollers[0].HeldBack, status.Unguarded[0]
		if poller.Feed != "events" || poller.Application != "poller" || poller.Withheld != 2 ||
			held.At != 4 || held.IDs != 3 || len(held.By) != 1 || held.By[0] != (api.Blocker{PID: pid, Application: "slow"}) {
			t.Errorf("%+v is held back %+v", poller, held)
		}
		const shown = "SELECT e.id FROM events e JOIN events f USING (id) WHERE e.id > ? AND e.item <> ? ORDER BY ?"
		if len(status.Unguarded) != 1 || unguarded.Statement != shown || unguarded.Reason != "join" || unguarded.Count != 2 {
			t.Errorf("unguarded: %+v", status.Unguarded)
		}
		for series, want := range map[string]float64{
			`gapless_guard_held_back_ids{feed="events"}`: 3, `gapless_guard_held_back_by{application="slow",feed="events"}`: 1,
			`gapless_guard_unguarded_total{feed="events",reason="join"}`: 2, `gapless_guard_polls_total{feed="events"}`: float64(poller.Polls),
			`gapless_guard_withheld_rows_total{feed="events"}`: float64(2 * poller.Polls),
		} {
			if got := g.front.metric(series); got != want {
				t.Errorf("%s is %v, want %v", series, got, want)
			}
		}
		text := rig.Run(t, "status", "--url", g.front.URL()).Stdout
		if !strings.Contains(text, "3 ids from id 4") || !strings.Contains(text, fmt.Sprintf("by slow (pid %d)", pid)) || !strings.Contains(text, shown) {
			t.Errorf("gapless status:\n%s", text)
		}
		if log := g.front.Log(); strings.Count(log, "cannot be guarded") != 1 || strings.Contains(log+text, "secret") {
			t.Errorf("the log:\n%s", log)
		}
		release()
		if held := g.guardStatus().Pollers[0].HeldBack; held != nil || g.front.metric(`gapless_guard_held_back_seconds{feed="events"}`) != 0 {
			t.Errorf("still held back: %+v", held)
		}
	})
}

func TestCheckSaysWhetherAQueryIsGuarded(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	for sql, want := range map[string]string{
		"SELECT * FROM events WHERE id > $1 ORDER BY id LIMIT 100;":          "guarded: ",
		"SELECT * FROM public.events WHERE id>?::bigint ORDER BY id LIMIT ?": "guarded: ",
		"SELECT * FROM events WHERE id > %(last)s AND item = :item":          "guarded: ",
		"SELECT * FROM events ORDER BY id DESC LIMIT %s":                     "guarded if its limit is 1",
		"SELECT * FROM events WHERE id > 5 LIMIT 100":                        "not guarded: it has LIMIT",
		"SELECT * FROM events WHERE id = 5":                                  "not a poll: it reads the table of feed events",
		"SELECT * FROM other.events WHERE id > 5":                            "not a poll: it reads no feed's table",
		"DELETE FROM events WHERE id > 5":                                    "not a poll: it is not a plain SELECT",
		"SELECT * FROM missing WHERE id > 5":                                 "not guarded: feed missing cannot be served",
	} {
		result := rig.Run(t, "check", "--upstream", s.db.DSN(), "--feed", "missing", "--feed", "events", "--query", sql)
		if !strings.HasPrefix(result.Stdout, want) || (result.Status == 0) != strings.HasPrefix(want, "guarded") {
			t.Errorf("%s: exit %d: %s%s", sql, result.Status, result.Stdout, result.Stderr)
		}
	}
}
