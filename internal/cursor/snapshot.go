package cursor

import (
	"fmt"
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

// Through returns the part of s that sees no transaction after a row's xmin.
func (s Snapshot) Through(xmin uint32) Snapshot {
	const firstNormalXID = 3 // a lower one marks a frozen row
	var xids []int64
	for field := range strings.FieldsFuncSeq(string(s), func(r rune) bool { return r == ':' || r == ',' }) {
		xid, _ := strconv.ParseInt(field, 10, 64)
		xids = append(xids, xid)
	}
	if len(xids) < 2 || xmin < firstNormalXID {
		return ""
	}
	// An xmin has only the low 32 bits, so it is taken to be the nearest such id.
	next := min(xids[1], xids[1]+int64(int32(xmin-uint32(xids[1])))+1)
	if next < 1 {
		return ""
	}
	var running []string
	for _, xid := range xids[2:] {
		if xid < next {
			running = append(running, strconv.FormatInt(xid, 10))
		}
	}
	return Snapshot(fmt.Sprintf("%d:%d:%s", min(xids[0], next), next, strings.Join(running, ",")))
}

// Short returns a snapshot with the same count that lists no running transaction.
// Like s, it sees none that began after s was taken.
func (s Snapshot) Short() Snapshot {
	count := strconv.FormatUint(uint64(s.Ended()), 10)
	return Snapshot(count + ":" + count + ":")
}
