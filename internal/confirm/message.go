package confirm

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
)

// A payload is ASCII, so that it passes through any database encoding. Its first
// line is "gapless VERSION SENDER SERIAL HORIZON_MS" in every version, so that a
// sidecar notices one that it cannot understand. Each further line is a record:
// its kind, then key=value pairs escaped as in a URL.
const (
	protocolVersion = 1
	maxPayloadBytes = 7_999 // PostgreSQL's limit
	maxRecordBytes  = maxPayloadBytes - 100
	maxSpan         = 365 * 24 * time.Hour
	instantFormat   = "%d.%d.%d"
)

// sidecarID names one connection of one sidecar. It is never used again.
type sidecarID string

// message is one NOTIFY.
type message struct {
	version int
	from    sidecarID
	// serial counts the sender's messages, from 1.
	serial uint64
	// horizon is how long after sending this the sender's leases may run.
	horizon time.Duration
	records []record
}

type kind string

const (
	kindHello         kind = "hello"  // I am new; tell me the roster
	kindBye           kind = "bye"    // my last lease ends in span
	kindWake          kind = "wake"   // read the tail
	kindJoin          kind = "join"   // I answer for this subscriber, of the table oid, from now on
	kindDrop          kind = "drop"   // the lease that I gave this subscriber has ended
	kindLeave         kind = "leave"  // this subscriber, which owner answers for, has stopped serving
	kindReload        kind = "reload" // this subscriber was told to reload
	kindAsk           kind = "ask"    // who of yours, in this table and of these names, lacks what has committed?
	kindAnswer        kind = "answer" // to that round of asking: only these subscribers
	kindClaim         kind = "claim"  // to a hello: owner answers for this subscriber; others' leases end in span
	kindPeer          kind = "peer"   // to a hello: owner's leases end in span; flag if all are listed
	kindUnknownLeases kind = "blind"  // to a hello, last: leases that I do not know of end in span
	kindBreach        kind = "breach" // the feed with this generation is at least in this epoch
	kindRename        kind = "rename" // a feed's key changed; leases under the old one end in span
)

// record is one entry of the log. Its kind says which fields count.
type record struct {
	kind kind
	// to is the only sidecar that it is for; "" for all.
	to    sidecarID
	owner sidecarID
	// round pairs an answer with its question.
	round uint64
	// span counts from when the record is heard, since clocks need not agree.
	span  time.Duration
	flag  bool
	scope scope
	// subscribers go by the key "seat" on the wire.
	subscribers []subscriberID

	// Released sidecars skip the fields below, and the scope's after.
	oid        uint32
	rename     rename
	generation uint64
	epoch      uint32
}

func (r record) String() string {
	var line strings.Builder
	line.WriteString(string(r.kind))
	put := func(key, value string) {
		if value != "" {
			line.WriteString(" " + key + "=" + value)
		}
	}
	put("to", url.QueryEscape(string(r.to)))
	put("owner", url.QueryEscape(string(r.owner)))
	if r.round > 0 {
		put("round", strconv.FormatUint(r.round, 10))
	}
	if r.span > 0 {
		put("ms", formatSpan(r.span))
	}
	if r.flag {
		put("flag", "1")
	}
	if r.epoch > 0 {
		put("generation", strconv.FormatUint(r.generation, 16))
		put("epoch", strconv.FormatUint(uint64(r.epoch), 10))
	}
	if r.oid > 0 {
		put("oid", strconv.FormatUint(uint64(r.oid), 10))
	}
	if after := r.scope.after; after != (cursor.Instant{}) {
		put("after", fmt.Sprintf(instantFormat, after.Started, after.Life, after.Ended))
	}
	put("was", url.QueryEscape(r.rename.from))
	put("now", url.QueryEscape(r.rename.to))
	put("table", url.QueryEscape(r.scope.table))
	for _, name := range r.scope.names {
		put("name", url.QueryEscape(name))
	}
	for _, who := range r.subscribers {
		put("seat", url.QueryEscape(who.table)+"/"+url.QueryEscape(who.Name)+"/"+url.QueryEscape(who.Instance))
	}
	return line.String()
}

func (r record) fits() bool { return len(r.String()) <= maxRecordBytes }

// formatSpan rounds up: a listener may overrate a lease, never underrate it.
func formatSpan(d time.Duration) string {
	return strconv.FormatInt((d + time.Millisecond - 1).Milliseconds(), 10)
}

// encode returns m as one payload or more, numbered from m.serial.
func (m message) encode() []string {
	var payloads []string
	var payload strings.Builder
	begin := func() {
		payload.Reset()
		fmt.Fprintf(&payload, "gapless %d %s %d %s", m.version, m.from, m.serial+uint64(len(payloads)), formatSpan(m.horizon))
	}
	begin()
	for _, r := range m.records {
		line := r.String()
		if payload.Len()+1+len(line) > maxPayloadBytes {
			payloads = append(payloads, payload.String())
			begin()
		}
		payload.WriteString("\n" + line)
	}
	return append(payloads, payload.String())
}

var errNotOurs = errors.New("not a message of a sidecar")

// decode reads a payload; of another version's, only the first line. Kinds and
// keys that it does not know are left for later releases to use.
func decode(payload string) (message, error) {
	head, body, _ := strings.Cut(payload, "\n")
	words := strings.Split(head, " ")
	if len(words) != 5 || words[0] != "gapless" || words[2] == "" {
		return message{}, errNotOurs
	}
	version, errVersion := strconv.Atoi(words[1])
	serial, errSerial := strconv.ParseUint(words[3], 10, 64)
	horizon, errHorizon := parseSpan(words[4])
	if errors.Join(errVersion, errSerial, errHorizon) != nil {
		return message{}, errNotOurs
	}
	m := message{version: version, from: sidecarID(words[2]), serial: serial, horizon: horizon}
	if version != protocolVersion || body == "" {
		return m, nil
	}
	for line := range strings.SplitSeq(body, "\n") {
		name, pairs, _ := strings.Cut(line, " ")
		r := record{kind: kind(name)}
		for pair := range strings.FieldsSeq(pairs) {
			if key, value, _ := strings.Cut(pair, "="); r.set(key, value) != nil {
				return message{}, errNotOurs
			}
		}
		m.records = append(m.records, r)
	}
	return m, nil
}

func (r *record) set(key, escaped string) error {
	value, err := url.QueryUnescape(escaped)
	if err != nil {
		return err
	}
	switch key {
	case "to":
		r.to = sidecarID(value)
	case "owner":
		r.owner = sidecarID(value)
	case "round":
		r.round, err = strconv.ParseUint(value, 10, 64)
	case "ms":
		r.span, err = parseSpan(value)
	case "flag":
		r.flag = true
	case "generation":
		r.generation, err = strconv.ParseUint(value, 16, 64)
	case "epoch":
		r.epoch, err = parseUint32(value)
	case "oid":
		r.oid, err = parseUint32(value)
	case "after":
		after := &r.scope.after
		_, err = fmt.Sscanf(value, instantFormat, &after.Started, &after.Life, &after.Ended)
	case "was":
		r.rename.from = value
	case "now":
		r.rename.to = value
	case "table":
		r.scope.table = value
	case "name":
		r.scope.names = append(r.scope.names, value)
	case "seat":
		var who subscriberID
		who, err = parseSubscriberID(escaped)
		r.subscribers = append(r.subscribers, who)
	}
	return err
}

func parseUint32(text string) (uint32, error) {
	number, err := strconv.ParseUint(text, 10, 32)
	return uint32(number), err
}

func parseSpan(text string) (time.Duration, error) {
	ms, err := strconv.ParseInt(text, 10, 64)
	if err != nil || ms < 0 || ms > maxSpan.Milliseconds() {
		return 0, errNotOurs
	}
	return time.Duration(ms) * time.Millisecond, nil
}

func parseSubscriberID(escaped string) (subscriberID, error) {
	parts := strings.Split(escaped, "/")
	if len(parts) != 3 {
		return subscriberID{}, errNotOurs
	}
	table, errTable := url.QueryUnescape(parts[0])
	name, errName := url.QueryUnescape(parts[1])
	instance, errInstance := url.QueryUnescape(parts[2])
	return subscriberID{table, Member{name, instance}}, errors.Join(errTable, errName, errInstance)
}
