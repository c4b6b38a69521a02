package cursor

import (
	"strconv"
	"strings"
)

// Snapshot is a pg_snapshot as text. The empty one sees nothing.
type Snapshot string

// Ended counts the transactions that had ended when a snapshot was taken. Every
// commit raises it, so within one ServerLife a snapshot sees all the commits that
// one with a lower or equal count sees.
type Ended uint64

// Ended returns the snapshot's count; 0 for the empty one.
func (s Snapshot) Ended() Ended {
	_, rest, _ := strings.Cut(string(s), ":")
	next, running, _ := strings.Cut(rest, ":")
	count, _ := strconv.ParseUint(next, 10, 64)
	if running != "" {
		count -= min(count, uint64(strings.Count(running, ",")+1))
	}
	return Ended(count)
}

// Short returns a snapshot with the same count that lists no running transaction.
// Like s, it sees none that began after s was taken.
func (s Snapshot) Short() Snapshot {
	count := strconv.FormatUint(uint64(s.Ended()), 10)
	return Snapshot(count + ":" + count + ":")
}
