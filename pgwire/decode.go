package pgwire

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// Fields reads a message's body in place. Once a read has run past the end,
// every read returns zero and OK is false.
type Fields struct {
	rest  []byte
	short bool
}

// Read starts on a message's body.
func Read(body []byte) Fields { return Fields{rest: body} }

// OK reports whether every read so far was within the body.
func (f *Fields) OK() bool { return !f.short }

// Text reads a string that ends in a zero byte. If the end is missing, it
// returns what there is.
func (f *Fields) Text() []byte {
	text, rest, found := bytes.Cut(f.rest, []byte{0})
	f.rest, f.short = rest, f.short || !found
	return text
}

// Rest returns what has not been read.
func (f *Fields) Rest() []byte { return f.rest }

// Byte reads one byte.
func (f *Fields) Byte() byte {
	if b := f.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (f *Fields) take(n int) []byte {
	if n > len(f.rest) {
		f.rest, f.short = nil, true
		return nil
	}
	taken := f.rest[:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *Fields) uint16() uint16 {
	if b := f.take(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

// Uint32 reads a four-byte number.
func (f *Fields) Uint32() uint32 {
	if b := f.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

// value reads a parameter or a column; nil is NULL.
func (f *Fields) value() []byte {
	size := int32(f.Uint32())
	if size < 0 {
		return nil
	}
	return f.take(int(size))
}

// Formats says which of a result's columns are binary. The zero value knows of
// none.
type Formats struct {
	binary uint64 // a bit for each of the first 64 columns
	known  uint8  // how many of those bits hold, or everyColumn
}

const everyColumn = 255

// Binary reports whether a column is binary, if that is known.
func (f Formats) Binary(column int) (binary, known bool) {
	if f.known == everyColumn {
		return f.binary != 0, true
	}
	return f.binary>>column&1 != 0, column < int(f.known)
}

// ResultFormats reads what follows the two names in a Bind.
func (f *Fields) ResultFormats() Formats {
	f.take(2 * int(f.uint16()))
	for n := f.uint16(); n > 0 && f.OK(); n-- {
		f.value()
	}
	count := f.uint16()
	formats := Formats{known: uint8(min(count, 64))}
	for column := range formats.known {
		formats.binary |= uint64(f.uint16()&1) << column
	}
	if !f.OK() {
		return Formats{}
	}
	if count <= 1 {
		formats.known = everyColumn
	}
	return formats
}

// IntegerParameter reads one parameter, counted from 1, from what follows the two names in a Bind.
func (f *Fields) IntegerParameter(number int) (int64, bool) {
	formats := f.take(2 * int(f.uint16()))
	isBinary := len(formats) == 2 && formats[1] == 1 || len(formats) >= 2*number && formats[2*number-1] == 1
	return Integer(f.rest, number-1, isBinary)
}

// Values returns the columns in the body of a DataRow; nil is NULL.
func Values(body []byte) [][]byte {
	f := Read(body)
	values := make([][]byte, f.uint16())
	for i := range values {
		values[i] = f.value()
	}
	return values
}

// Column is one entry of a RowDescription.
type Column struct {
	// Table and Attribute are zero unless the column comes straight from a table.
	Table     uint32
	Attribute int16
	Type      uint32
	Binary    bool
}

// IsInteger reports whether the column is a bigint, a smallint or an integer.
func (c Column) IsInteger() bool { return c.Type == 20 || c.Type == 21 || c.Type == 23 }

// Columns yields the entries in the body of a RowDescription.
func Columns(body []byte) iter.Seq2[int, Column] {
	return func(yield func(int, Column) bool) {
		f := Read(body)
		for i := range int(f.uint16()) {
			f.Text()
			column := Column{Table: f.Uint32(), Attribute: int16(f.uint16()), Type: f.Uint32()}
			f.take(6)
			column.Binary = f.uint16() == 1
			if !f.OK() || !yield(i, column) {
				return
			}
		}
	}
}

// Integer reads one column from the body of a DataRow.
func Integer(body []byte, column int, isBinary bool) (int64, bool) {
	f := Read(body)
	if column >= int(f.uint16()) {
		return 0, false
	}
	for range column {
		f.value()
	}
	switch value := f.value(); {
	case !isBinary:
		return decimal(value)
	case len(value) == 2:
		return int64(int16(binary.BigEndian.Uint16(value))), true
	case len(value) == 4:
		return int64(int32(binary.BigEndian.Uint32(value))), true
	case len(value) == 8:
		return int64(binary.BigEndian.Uint64(value)), true
	}
	return 0, false
}

func decimal(text []byte) (int64, bool) {
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	if len(digits) == 0 || len(digits) > 19 {
		return 0, false
	}
	var n uint64
	for _, c := range digits {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= 1<<63
	}
	return int64(n), n < 1<<63
}

// Tag splits the body of a CommandComplete into the command, such as "INSERT"
// or "COMMIT PREPARED", and its number of rows.
func Tag(body []byte) (command []byte, rows int64) {
	command = bytes.TrimSuffix(body, []byte{0})
	last := len(command) - 1
	if last < 0 || command[last] > '9' {
		return command, 0
	}
	rows, _ = decimal(command[bytes.LastIndexByte(command, ' ')+1:])
	command, _, _ = bytes.Cut(command, []byte(" "))
	return command, rows
}

// Report reads the code and the message from the body of an error or a notice.
func Report(body []byte) (code, message []byte) {
	for f := Read(body); f.OK() && (code == nil || message == nil); {
		switch field, text := f.Byte(), f.Text(); field {
		case 'C':
			code = text
		case 'M':
			message = text
		}
	}
	return code, message
}
