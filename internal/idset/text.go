package idset

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// Parse reads a list such as "10-11,13".
func Parse(text string) (Set, error) {
	var b Builder
	for part := range strings.SplitSeq(text, ",") {
		r, ok := parseRange(strings.TrimSpace(part))
		if !ok {
			return Set{}, fmt.Errorf("%.40q is neither an id nor an ascending range; write a list such as 10-11,13", part)
		}
		b.AddRange(r)
	}
	return b.Set(), nil
}

func parseRange(text string) (Range, bool) {
	if text == "" {
		return Range{}, false
	}
	loText, hiText := text, text
	// The first character may be a minus sign.
	if dash := strings.IndexByte(text[1:], '-') + 1; dash > 0 {
		loText, hiText = text[:dash], text[dash+1:]
	}
	lo, loErr := strconv.ParseInt(loText, 10, 64)
	hi, hiErr := strconv.ParseInt(hiText, 10, 64)
	return Range{lo, hi}, loErr == nil && hiErr == nil && lo <= hi
}

// String writes the set as Parse reads it.
func (s Set) String() string {
	var text []byte
	for i, r := range s.ranges {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, r.Lo, 10)
		if r.Hi != r.Lo {
			text = strconv.AppendInt(append(text, '-'), r.Hi, 10)
		}
	}
	return string(text)
}

// AppendJSON appends the set as a list of pairs: [[10,11],[13,13]].
func (s Set) AppendJSON(out []byte) []byte {
	out = append(out, '[')
	for i, r := range s.ranges {
		if i > 0 {
			out = append(out, ',')
		}
		out = strconv.AppendInt(append(out, '['), r.Lo, 10)
		out = strconv.AppendInt(append(out, ','), r.Hi, 10)
		out = append(out, ']')
	}
	return append(out, ']')
}

// MarshalJSON implements json.Marshaler.
func (s Set) MarshalJSON() ([]byte, error) { return s.AppendJSON(nil), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Set) UnmarshalJSON(data []byte) error {
	var pairs [][2]int64
	if err := json.Unmarshal(data, &pairs); err != nil {
		return fmt.Errorf("id ranges: %w", err)
	}
	var b Builder
	for _, pair := range pairs {
		b.AddRange(Range{pair[0], pair[1]})
	}
	*s = b.Set()
	return nil
}
