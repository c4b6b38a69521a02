//go:build slow || integration

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestGuardedRowsOfAnySize(t *testing.T) {
	onEachRoute(t, eventsTable, func(t *testing.T, g guarded) {
		g.gapAt4()
		w := g.poller()
		x := strings.Repeat("x", 20)
		w.want(fmt.Sprintf("R %s %[1]s %[1]s [SELECT 3] I", x), query("SELECT repeat('x', 3000000), id, repeat('y', 2000000) FROM events WHERE id > 0"))
		w.want("P B 1 2 3 [SELECT 3] I", run("SELECT id FROM events WHERE id > 0 AND item <> $1", strings.Repeat("x", 3<<20)), syncs)
		w.want("P B 3 [SELECT 1] I", run("SELECT max(id), length($1) FROM events", strings.Repeat("x", 3<<20)), syncs)
		w.want(heldAt3, query("SELECT id FROM events WHERE id > 0 AND item <> '"+strings.Repeat("x", 900_000)+"'"))
		w.want("WARNING "+allBut4, query("SELECT id FROM events WHERE id > 0 AND item <> '"+strings.Repeat("x", 2<<20)+"'"))
		w.said("1 MiB")

		var all []byte
		for _, m := range slices.Concat(run(pollAfter, "1"), syncs, query("SELECT max(id) FROM events")) {
			all, _ = m.Encode(all)
		}
		for i := range all {
			w.Conn.Write(all[i : i+1])
		}
		if got := transcript(w.receive(2)); got != "P B 2 3 [SELECT 2] I R 3 [SELECT 1] I" {
			t.Errorf("a byte at a time: %s", got)
		}
		w.want("R FATAL:54000", query("SELECT repeat('x', 70000000), id FROM events WHERE id > 2"))
	})
}
