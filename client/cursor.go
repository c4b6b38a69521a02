package client

import (
	"strings"

	"github.com/gapless-feed/gapless/internal/cursor"
)

// Cursor is a position in a feed. It works on every sidecar of the database,
// and its text opens in every later release. The zero value is no position, and
// its text is empty.
type Cursor struct{ text string }

// ParseCursor reads what [Cursor.String] wrote, and refuses a damaged cursor.
func ParseCursor(text string) (Cursor, error) {
	if text = strings.TrimSpace(text); text == "" {
		return Cursor{}, nil
	}
	if _, err := cursor.Parse(text); err != nil {
		return Cursor{}, err
	}
	return Cursor{text}, nil
}

// IsZero reports whether c is no position.
func (c Cursor) IsZero() bool { return c.text == "" }

// String returns the cursor as text that is safe in a URL, a header or a cookie.
func (c Cursor) String() string { return c.text }

// MarshalText implements [encoding.TextMarshaler].
func (c Cursor) MarshalText() ([]byte, error) { return []byte(c.text), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (c *Cursor) UnmarshalText(text []byte) error {
	parsed, err := ParseCursor(string(text))
	if err == nil {
		*c = parsed
	}
	return err
}

// covers reports whether c is known to hold every event that other holds.
func (c Cursor) covers(other Cursor) bool {
	if other.IsZero() || c == other {
		return true
	}
	mine, myErr := cursor.Parse(c.text)
	theirs, theirErr := cursor.Parse(other.text)
	return myErr == nil && theirErr == nil && mine.Covers(theirs)
}
