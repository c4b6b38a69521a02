package store

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"time"
)

// valueWriter adds what to_jsonb makes of a value that came in PostgreSQL's binary format.
// It returns nil for a value that it leaves to PostgreSQL.
type valueWriter func(to, value []byte) []byte

func writeBool(to, value []byte) []byte { return strconv.AppendBool(to, value[0] != 0) }

func writeInteger(to, value []byte) []byte {
	n := int64(int8(value[0]))
	for _, b := range value[1:] {
		n = n<<8 | int64(b)
	}
	return strconv.AppendInt(to, n, 10)
}

// writeString escapes just what PostgreSQL does, which is less than encoding/json.
func writeString(to, value []byte) []byte {
	to = append(to, '"')
	plain := 0
	for i, c := range value {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		to, plain = append(to, value[plain:i]...), i+1
		if short := shortEscapes[c]; short != 0 {
			to = append(to, '\\', short)
		} else {
			to = hex.AppendEncode(append(to, `\u00`...), value[i:i+1])
		}
	}
	return append(append(to, value[plain:]...), '"')
}

var shortEscapes = [...]byte{'\b': 'b', '\t': 't', '\n': 'n', '\f': 'f', '\r': 'r', '"': '"', '\\': '\\'}

// writeJSONB gets a version number, and then the text that PostgreSQL would also put in the row.
func writeJSONB(to, value []byte) []byte {
	if value[0] != 1 {
		return nil
	}
	return append(to, value[1:]...)
}

func writeUUID(to, value []byte) []byte {
	to = hex.AppendEncode(append(to, '"'), value[:4])
	for _, group := range [...][]byte{value[4:6], value[6:8], value[8:10], value[10:]} {
		to = hex.AppendEncode(append(to, '-'), group)
	}
	return append(to, '"')
}

// writeNumeric gets four numbers, and then the digits in groups of four. weight is the
// place of the first group, where 0 is just before the point, and scale counts the decimals.
func writeNumeric(to, value []byte) []byte {
	const positive, negative = 0, 0x4000
	word := func(n int) uint16 { return binary.BigEndian.Uint16(value[2*n:]) }
	groups, weight, sign, scale := int(word(0)), int(int16(word(1))), word(2), int(word(3))
	group := func(place int) int {
		if n := weight - place; n >= 0 && n < groups {
			return int(word(4 + n))
		}
		return 0
	}
	if sign == negative {
		to = append(to, '-')
	} else if sign != positive { // NaN and the infinities
		return nil
	}
	highest := max(weight, 0)
	to = strconv.AppendInt(to, int64(group(highest)), 10)
	for place := highest - 1; place >= 0; place-- {
		to = appendDigits(to, group(place), 4)
	}
	if scale == 0 {
		return to
	}
	to = append(to, '.')
	end := len(to) + scale
	for place := -1; len(to) < end; place-- {
		to = appendDigits(to, group(place), 4)
	}
	return to[:end]
}

// appendDigits pads n with zeros to so many digits, at most 6.
func appendDigits(to []byte, n, digits int) []byte {
	to = append(to, "000000"[:digits]...)
	for i := len(to) - 1; n > 0; i, n = i-1, n/10 {
		to[i] += byte(n % 10)
	}
	return to
}

// epochSeconds is the Unix time of 2000-01-01, from which PostgreSQL counts.
const epochSeconds = 946_684_800

func writeDate(to, value []byte) []byte {
	const daySeconds = 24 * 60 * 60
	days := int32(binary.BigEndian.Uint32(value))
	if days == math.MaxInt32 || days == math.MinInt32 {
		return appendInfinity(to, days < 0)
	}
	if to = openDate(to, time.Unix(epochSeconds+int64(days)*daySeconds, 0).UTC()); to == nil {
		return nil
	}
	return append(to, '"')
}

// timestampWriter ends each time with zone. A reader's session is always in UTC.
func timestampWriter(zone string) valueWriter {
	return func(to, value []byte) []byte {
		micros := int64(binary.BigEndian.Uint64(value))
		if micros == math.MaxInt64 || micros == math.MinInt64 {
			return appendInfinity(to, micros < 0)
		}
		at := time.Unix(epochSeconds+micros/1e6, micros%1e6*1e3).UTC()
		if to = openDate(to, at); to == nil {
			return nil
		}
		hour, minute, second := at.Clock()
		to = appendDigits(append(to, 'T'), hour, 2)
		to = appendDigits(append(to, ':'), minute, 2)
		to = appendDigits(append(to, ':'), second, 2)
		if fraction := at.Nanosecond() / 1e3; fraction > 0 {
			for to = appendDigits(append(to, '.'), fraction, 6); to[len(to)-1] == '0'; {
				to = to[:len(to)-1]
			}
		}
		return append(append(to, zone...), '"')
	}
}

// openDate begins a string with the date. It leaves years BC, and those of five digits, to PostgreSQL.
func openDate(to []byte, at time.Time) []byte {
	year, month, day := at.Date()
	if year < 1 || year > 9999 {
		return nil
	}
	to = appendDigits(append(to, '"'), year, 4)
	to = appendDigits(append(to, '-'), int(month), 2)
	return appendDigits(append(to, '-'), day, 2)
}

func appendInfinity(to []byte, negative bool) []byte {
	if negative {
		return append(to, `"-infinity"`...)
	}
	return append(to, `"infinity"`...)
}
