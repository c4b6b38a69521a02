package naming

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gapless-feed/gapless/internal/rawjson"
)

// A value's % is always escaped, and neither of these goes on with two hex digits.
const (
	nullText  = "%null"
	emptyText = "%empty"
)

// A key that would start as the sink's own do has its first letter escaped.
const (
	reservedPrefix = "gapless:"
	escapedPrefix  = "%67apless:"
)

// ErrOtherSchema means that a row is not of the schema that the names were bound to.
var ErrOtherSchema = errors.New("the feed's tables or columns have changed")

// Op is what happened to a row.
type Op string

// The operations. Every event of a plain feed is an Insert.
const (
	Insert   Op = "insert"
	Delete   Op = "delete"
	Truncate Op = "truncate"
)

// Change is an event's row in parts, which share its memory. Each of Key, Scope and Data is JSON, or empty.
type Change struct {
	Table, Op        []byte
	Key, Scope, Data []byte
}

// Is reports what happened to the row.
func (c *Change) Is(op Op) bool { return string(c.Op) == string(op) }

// Read cuts up an event's row. Of one that is null, nothing is known.
func (n *Names) Read(row []byte) (c Change) {
	if !n.schema.Tracked {
		return Change{Op: insertText, Data: row}
	}
	for name, value := range rawjson.Members(row) {
		switch string(name) {
		case "table":
			c.Table, _ = rawjson.Text(value)
		case "op":
			c.Op, _ = rawjson.Text(value)
		case "key":
			c.Key = value
		case "scope":
			c.Scope = value
		case "data":
			c.Data = value
		}
	}
	return c
}

var insertText = []byte(Insert)

// Append adds the change's name to out. A value that the event lacks counts as null.
func (n *Names) Append(out []byte, c *Change) ([]byte, error) {
	parts, known := n.byTable[string(c.Table)]
	switch {
	case known:
	case !n.schema.Tracked:
		parts = n.byTable[n.schema.Tables[0].Name]
	case c.Table == nil:
		parts = n.unreadable
	default:
		return out, ErrOtherSchema
	}
	start := len(out)
	for i := range parts {
		switch p := &parts[i]; p.source {
		case fromNowhere:
			out = append(out, p.before...)
		case fromOp:
			out = append(append(out, p.before...), c.Op...)
		default:
			value, found := p.find(c)
			if !found {
				return out, ErrOtherSchema
			}
			out = n.appendValue(append(out, p.before...), value, p)
		}
	}
	if n.style == RedisKey && bytes.HasPrefix(out[start:], []byte(reservedPrefix)) {
		out = append(out[:start], escapedPrefix+string(out[start+len(reservedPrefix):])...)
	}
	return out, nil
}

func isNull(value []byte) bool { return len(value) == 0 || value[0] == 'n' }

func (p *part) find(c *Change) (value []byte, found bool) {
	switch {
	case p.source == fromKey && !isNull(c.Key):
		i := 0
		for value := range rawjson.Elements(c.Key) {
			if i++; i > p.index {
				return value, true
			}
		}
	case p.source == fromScope && isNull(c.Data):
		return c.Scope, true
	case isNull(c.Data):
		return nil, true
	default:
		for name, value := range rawjson.Members(c.Data) {
			if string(name) == p.column.Name {
				return value, true
			}
		}
	}
	return nil, false
}

func (n *Names) appendValue(out, value []byte, p *part) []byte {
	if isNull(value) {
		return append(out, nullText...)
	}
	if text, isString := rawjson.Text(value); isString && p.column.Kind != JSON {
		return n.appendText(out, text, p.escaped)
	}
	return n.appendText(out, canonical(value), p.escaped)
}

func (n *Names) appendText(out, text []byte, escaped *byteSet) []byte {
	if len(text) == 0 && n.style == NATSSubject {
		return append(out, emptyText...)
	}
	for _, b := range text {
		if escaped[b] {
			out = fmt.Appendf(out, "%%%02X", b)
		} else {
			out = append(out, b)
		}
	}
	return out
}

type byteSet [256]bool

// escapedBytes is what a value may not hold. next is the text between it and another value.
// Under {table}_{key}, row 5 of order_items is order%5Fitems_5. Under the subject
// events.{table}, the table app.users is events.app%2Eusers.
func escapedBytes(style Style, next string) *byteSet {
	set := byteSet{'%': true, ':': true}
	if style == NATSSubject {
		set['.'], set['*'], set['>'], set[0x7f] = true, true, true, true
		for b := range ' ' + 1 {
			set[b] = true
		}
	} else if next != "" {
		set[next[0]] = true
	}
	return &set
}

// Pattern is a regular expression for every Redis key that these tables' rows can have; all tables' if none is given.
func (n *Names) Pattern(tables ...string) string {
	if len(tables) == 0 {
		for _, table := range n.schema.Tables {
			tables = append(tables, table.Name)
		}
	}
	patterns := make([]string, len(tables))
	for i, table := range tables {
		for _, p := range n.byTable[table] {
			patterns[i] += regexp.QuoteMeta(p.before)
			if p.source != fromNowhere {
				patterns[i] += p.pattern()
			}
		}
	}
	return strings.Join(patterns, "|")
}

func (p *part) pattern() string {
	if p.column.Kind == Integer {
		return `(?:(?:-|%2D)?[0-9]+|` + nullText + `)`
	}
	var banned strings.Builder
	for b, escaped := range p.escaped {
		if escaped && b != '%' {
			fmt.Fprintf(&banned, `\x%02X`, b)
		}
	}
	return "[^" + banned.String() + "]*"
}

// Matcher compiles what Pattern has returned. It never matches one of the sinks' own keys.
func Matcher(pattern string) (func(key string) bool, error) {
	compiled, err := regexp.Compile(`^(?:` + pattern + `)$`)
	return func(key string) bool {
		if rest, escaped := strings.CutPrefix(key, escapedPrefix); escaped {
			return compiled.MatchString(reservedPrefix + rest)
		}
		return !strings.HasPrefix(key, reservedPrefix) && compiled.MatchString(key)
	}, err
}
