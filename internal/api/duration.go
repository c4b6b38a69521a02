package api

import (
	"fmt"
	"time"
)

// Duration is a time.Duration that travels as text with a unit, such as "5s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%.40q is not a duration; write a number with a unit, such as 5s or 250ms", text)
	}
	*d = Duration(parsed)
	return nil
}
