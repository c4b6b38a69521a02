package store

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// binaryType is a type whose JSON the sidecar can write itself.
type binaryType struct {
	oid   uint32
	write valueWriter
}

// binaryTypes go by the names that format_type gives. All are built in, so no cast can change their JSON.
var binaryTypes = map[string]binaryType{
	"boolean":                     {pgtype.BoolOID, writeBool},
	"smallint":                    {pgtype.Int2OID, writeInteger},
	"integer":                     {pgtype.Int4OID, writeInteger},
	"bigint":                      {pgtype.Int8OID, writeInteger},
	"numeric":                     {pgtype.NumericOID, writeNumeric},
	"text":                        {pgtype.TextOID, writeString},
	"character varying":           {pgtype.VarcharOID, writeString},
	"character":                   {pgtype.BPCharOID, writeString},
	"uuid":                        {pgtype.UUIDOID, writeUUID},
	"jsonb":                       {pgtype.JSONBOID, writeJSONB},
	"date":                        {pgtype.DateOID, writeDate},
	"timestamp without time zone": {pgtype.TimestampOID, timestampWriter("")},
	"timestamp with time zone":    {pgtype.TimestamptzOID, timestampWriter("+00:00")},
}

var typeModifier = regexp.MustCompile(`\(.*\)`)

// rowLayout turns a row in binary into the very bytes of its JSON, for which PostgreSQL takes three times as long.
type rowLayout struct {
	// record is an expression for the row t in binary.
	record string
	// members and key are in the order in which they are written.
	members, key []member
	// types are in the table's order.
	types []uint32
	// signature is an expression for the columns' names, in the table's order.
	signature string
}

type member struct {
	name string
	// opening is what stands before the value.
	opening []byte
	column  int
	write   valueWriter
}

// newLayout has its members in the table's order, with no openings yet. A value of any other type than
// the binaryTypes goes through the function named convert, and comes as other.
func (c columns) newLayout(convert string, other binaryType) *rowLayout {
	members, types := make([]member, len(c.all)), make([]uint32, len(c.all))
	names, values := make([]string, len(c.all)), make([]string, len(c.all))
	for i, col := range c.all {
		names[i], values[i] = quoteLiteral(col.Name), "t."+col.Quoted
		known, ok := binaryTypes[typeModifier.ReplaceAllString(col.Type, "")]
		if !ok {
			known, values[i] = other, "pg_catalog."+convert+"("+values[i]+")"
		}
		members[i], types[i] = member{name: col.Name, column: i, write: known.write}, known.oid
	}
	return &rowLayout{
		record:  "pg_catalog.record_send(ROW(" + strings.Join(values, ", ") + "))",
		members: members, types: types, signature: "ARRAY[" + strings.Join(names, ", ") + "]",
	}
}

func (l *rowLayout) punctuate(comma, colon string) {
	separator := "{"
	for i := range l.members {
		l.members[i].opening, separator = append(writeString([]byte(separator), []byte(l.members[i].name)), colon...), comma
	}
}

// layout gives the bytes of rowAsJSONB, which has shorter names first.
func (c columns) layout() *rowLayout {
	l := c.newLayout("to_jsonb", binaryTypes["jsonb"])
	slices.SortFunc(l.members, func(a, b member) int { return cmp.Or(len(a.name)-len(b.name), strings.Compare(a.name, b.name)) })
	l.punctuate(", ", ": ")
	return l
}

// keyedLayout gives the bytes of rowAsJSON, and of the json of the key's columns, which are quoted. It is nil if one of those is missing.
func (c columns) keyedLayout(key []string) *rowLayout {
	l := c.newLayout("to_json", binaryType{pgtype.JSONOID, func(to, value []byte) []byte { return append(to, value...) }})
	l.punctuate(",", ":")
	separator := "["
	for _, quoted := range key {
		i := slices.IndexFunc(c.all, func(col column) bool { return col.Quoted == quoted })
		if i < 0 {
			return nil
		}
		l.key, separator = append(l.key, member{opening: []byte(separator), column: i, write: l.members[i].write}), ", "
	}
	return l
}

// holdsFor is a condition that the table still has these columns; each row tells their types.
// In another encoding, jsonb's order of names could differ.
func (l *rowLayout) holdsFor(t *Table) string {
	return fmt.Sprintf(`(SELECT current_setting('server_encoding') = 'UTF8' AND %s = ARRAY(
		SELECT attname::text FROM pg_attribute WHERE attrelid = %d::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))`,
		l.signature, t.OID)
}

// rowWriter writes one row after another, each in the memory of the one before.
type rowWriter struct {
	layout *rowLayout
	// values has nil for NULL.
	values        [][]byte
	text, keyText []byte
}

// json returns nil for a row that it leaves to PostgreSQL. A record is the number of its
// columns, and then each one's type, length and value.
func (w *rowWriter) json(record []byte) []byte {
	w.values = w.values[:0]
	if int(binary.BigEndian.Uint32(record)) != len(w.layout.types) {
		return nil
	}
	rest := record[4:]
	for _, oid := range w.layout.types {
		if binary.BigEndian.Uint32(rest) != oid {
			return nil
		}
		var value []byte
		length := int32(binary.BigEndian.Uint32(rest[4:]))
		if rest = rest[8:]; length >= 0 {
			value, rest = rest[:length], rest[length:]
		}
		w.values = append(w.values, value)
	}
	return w.write(&w.text, w.layout.members, '}')
}

// key is of the row that json has just written.
func (w *rowWriter) key() []byte { return w.write(&w.keyText, w.layout.key, ']') }

func (w *rowWriter) write(into *[]byte, members []member, closing byte) []byte {
	text := (*into)[:0]
	for i := range members {
		m := &members[i]
		text = append(text, m.opening...)
		if value := w.values[m.column]; value == nil {
			text = append(text, "null"...)
		} else if text = m.write(text, value); text == nil {
			return nil
		}
	}
	text = append(text, closing)
	*into = text
	return text
}
