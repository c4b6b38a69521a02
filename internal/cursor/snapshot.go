package cursor

import (
	"fmt"
	"slices"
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

// Instant places a snapshot among those of any sidecar. The zero value is unknown.
type Instant struct {
	// Started is when the server did, in microseconds. A copy of a stopped server has the same Life.
	Started int64
	Life    ServerLife
	Ended   Ended
}

// Sees reports whether a snapshot at i is known to see every commit that one at other does.
func (i Instant) Sees(other Instant) bool {
	return other != Instant{} && i.Started == other.Started && i.Life == other.Life && i.Ended >= other.Ended
}

// XID is a transaction id with its epoch.
type XID int64

// FirstXID is the lowest id of a real transaction. A lower xmin marks a frozen row.
const FirstXID XID = 3

// Nearest returns the transaction that a row's xmin stands for, or 0 if there is none.
// An xmin has only the low 32 bits, so it is taken to be the nearest such id to x.
func (x XID) Nearest(xmin uint32) XID {
	if full := x + XID(int32(xmin-uint32(x))); min(full, XID(xmin)) >= FirstXID {
		return full
	}
	return 0
}

// xids returns the snapshot's xmin, its xmax, and then the transactions that it lists as running.
func (s Snapshot) xids() (xids []XID) {
	for field := range strings.FieldsFuncSeq(string(s), func(r rune) bool { return r == ':' || r == ',' }) {
		xid, _ := strconv.ParseInt(field, 10, 64)
		xids = append(xids, XID(xid))
	}
	return xids
}

// Xmax returns the low 32 bits of the first transaction id from which s sees none; 0 for the empty one.
func (s Snapshot) Xmax() uint32 {
	if xids := s.xids(); len(xids) > 1 {
		return uint32(xids[1])
	}
	return 0
}

// Running reports whether a transaction is known not to have ended when s was taken.
func (s Snapshot) Running(xid uint32) bool {
	xids := s.xids()
	if len(xids) < 2 {
		return false
	}
	full := xids[1].Nearest(xid)
	return full >= xids[1] || slices.Contains(xids[2:], full)
}

// Through returns the part of s that sees no transaction after a row's xmin.
func (s Snapshot) Through(xmin uint32) Snapshot {
	xids := s.xids()
	if len(xids) < 2 || xids[1].Nearest(xmin) == 0 {
		return ""
	}
	next := min(xids[1], xids[1].Nearest(xmin)+1)
	var running []string
	for _, xid := range xids[2:] {
		if xid < next {
			running = append(running, fmt.Sprint(xid))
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
