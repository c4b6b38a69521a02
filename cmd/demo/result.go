package main

import (
	"fmt"
	"io"
)

type result struct {
	committed                int
	rolledBack               int64
	poller, gapless, guarded tally
}

// tally is what one reader got, counted against the table.
type tally struct {
	delivered int
	lost      []int64
	// extra counts deliveries that were repeats, or of no committed row.
	extra int
}

func count(received, committed []int64) tally {
	seen := make(map[int64]bool, len(received))
	for _, id := range received {
		seen[id] = true
	}
	var t tally
	for _, id := range committed {
		if seen[id] {
			t.delivered++
		} else {
			t.lost = append(t.lost, id)
		}
	}
	t.extra = len(received) - t.delivered
	return t
}

func (t tally) faulty() bool { return len(t.lost) > 0 || t.extra > 0 }

func (r result) print(out io.Writer) {
	fmt.Fprintf(out, "%-16s %16s %10s %16s\n", "", "WHERE id > last", "Gapless", "guarded poller")
	row := func(name string, figure func(tally) int) {
		fmt.Fprintf(out, "%-16s %16d %10d %16d\n", name, figure(r.poller), figure(r.gapless), figure(r.guarded))
	}
	row("in the table", func(tally) int { return r.committed })
	row("delivered", func(t tally) int { return t.delivered })
	row("lost", func(t tally) int { return len(t.lost) })
	row("delivered twice", func(t tally) int { return t.extra })

	if lost := r.poller.lost; len(lost) > 0 {
		fmt.Fprintf(out, "\nThe poller never saw id %d: a higher id committed first, and it moved on.\n", lost[0])
		fmt.Fprintf(out, "It cannot tell such a gap from the %d that rollbacks left. Gapless keeps each\n", r.rolledBack)
		fmt.Fprintln(out, "gap open until its row commits or is proven never to. The guarded poller is the")
		fmt.Fprintln(out, "same code, with gapless.guard=on in its connection string.")
	}
}
