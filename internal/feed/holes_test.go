package feed

import (
	"fmt"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// holeyTable has rows at the odd ids through old, and at every id from there through
// top. Transaction 100 idles, and may hold any of the even ones.
type holeyTable struct {
	old, top int64
	// probed is the most ranges that one read of the tail has looked into.
	probed int
}

func (h *holeyTable) present(ids idset.Set, limit int64) idset.Set {
	var rows idset.Builder
	for _, r := range ids.Intersect(idset.Between(1, h.top)).Ranges() {
		for id := r.Lo; id <= r.Hi && limit > 0; id++ {
			if id%2 == 1 || id > h.old {
				rows.Add(id)
				limit--
			}
		}
	}
	return rows.Set()
}

// read has the machine read the table to its end.
func (h *holeyTable) read(m *Machine, now time.Time) *Tail {
	state := State{Issued: new(h.top), Snapshot: cursor.Snapshot(fmt.Sprintf("100:%d:100", 100+h.top))}
	for ticket := m.opts.Inbox.RequestRead(); m.View().Ticket < ticket || !m.View().Tail.Complete; {
		next, due := m.Next(now)
		switch step := next.(type) {
		case nil:
			now = due
		case *Inspect:
			step.Done(Table{Sequence: Sequence{Min: 1}}, now)
		case *ReadTop:
			step.Done(Top{State: state, Row: cursor.Mark{ID: h.top, Hash: 1}}, now)
		case *ListLocks:
			step.Done([]tracker.Holder{{Name: "3/7", PID: 11, XID: 100, Activity: tracker.Idle}}, nil, now)
		case *Scan:
			step.Done(h.present(step.IDs, step.Limit))
		case *Recheck:
			step.Done(idset.Set{}, nil)
		case *ReadTail:
			h.probed = max(h.probed, len(step.Query.IDs.Ranges()))
			result := TailResult{State: state, Lowest: new(int64(1)), TopPresent: true}
			for _, r := range h.present(step.Query.IDs, 1).Ranges() {
				result.Events = append(result.Events, Event{Mark: cursor.Mark{ID: r.Lo, Hash: 1}})
			}
			step.Done(result, now)
		}
	}
	return m.View().Tail
}

func startOnHoles(holes int64) (*holeyTable, *Machine) {
	s := &modelSidecar{w: newWorld(0, map[string]int{})}
	s.restart()
	s.machine.Connected(func(*tracker.Session) bool { return false })
	table := &holeyTable{old: 2*holes + 1, top: 2*holes + 1}
	table.read(s.machine, s.w.clock)
	return table, s.machine
}

func TestOldHolesAreProbedInPagesAndThenPassedOver(t *testing.T) {
	t.Parallel()
	const holes = 120_000
	table, m := startOnHoles(holes)
	if table.probed > usualLimits.probed+1 {
		t.Errorf("one read probed %d ranges", table.probed)
	}
	table.top, table.probed = table.top+1, 0
	tail := table.read(m, m.View().Tail.ReadAt)
	if table.probed != 1 || tail.High != table.top || len(tail.Open.Ranges()) != holes || tail.OpenRanges() != 0 {
		t.Errorf("a read probed %d ranges and came to %d, with %d ranges open, of which %d count", table.probed, tail.High, len(tail.Open.Ranges()), tail.OpenRanges())
	}
}

func BenchmarkReadBesideOldHoles(b *testing.B) {
	for _, holes := range []int64{0, 25_000, 500_000} {
		b.Run(fmt.Sprint(holes), func(b *testing.B) {
			table, m := startOnHoles(holes)
			b.ReportAllocs()
			for b.Loop() {
				table.top++
				table.read(m, m.View().Tail.ReadAt)
			}
		})
	}
}
