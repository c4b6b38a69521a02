package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on subscribers' names.
const (
	MaxNameBytes     = 255
	MaxAudienceNames = 1_000
)

// Audience is whom a wait is for. The zero value is nobody: the wait is off.
type Audience struct {
	All   bool
	Names []string // sorted and distinct; empty when All is set
}

// Off reports whether the audience is nobody.
func (a Audience) Off() bool { return !a.All && len(a.Names) == 0 }

// Equal reports whether both are for the same subscribers.
func (a Audience) Equal(b Audience) bool { return a.All == b.All && slices.Equal(a.Names, b.Names) }

// ParseAudience reads "off", "all" or names separated by commas. Empty text,
// which is what PostgreSQL shows for a setting that was reset, is "off".
func ParseAudience(text string) (Audience, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "", "off":
		return Audience{}, nil
	case "all":
		return Audience{All: true}, nil
	}
	names := strings.Split(text, ",")
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	return Named(names...)
}

// Named returns the audience of just these subscribers.
func Named(names ...string) (Audience, error) {
	if len(names) == 0 || len(names) > MaxAudienceNames {
		return Audience{}, fmt.Errorf(`a wait names from 1 to %d subscribers, not %d; use "all" for everyone`, MaxAudienceNames, len(names))
	}
	for _, name := range names {
		if err := CheckName(name); err != nil {
			return Audience{}, err
		}
	}
	return Audience{Names: slices.Compact(slices.Sorted(slices.Values(names)))}, nil
}

// CheckName reports whether a subscriber can have this name: it must survive
// being listed in gapless.wait.
func CheckName(name string) error {
	switch {
	case name == "" || len(name) > MaxNameBytes:
		return fmt.Errorf("a subscriber's name has from 1 to %d bytes, not %d", MaxNameBytes, len(name))
	case strings.EqualFold(name, "all") || strings.EqualFold(name, "off"):
		return fmt.Errorf("%q is a value of gapless.wait and cannot name a subscriber; choose another name", name)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) ||
		strings.Contains(name, ",") || strings.TrimSpace(name) != name:
		return fmt.Errorf("%q cannot name a subscriber; leave out commas, control characters and outer spaces", name)
	}
	return nil
}

// String writes the audience as ParseAudience reads it.
func (a Audience) String() string {
	switch {
	case a.All:
		return "all"
	case a.Off():
		return "off"
	}
	return strings.Join(a.Names, ",")
}

// MarshalJSON writes "all" or a list of names.
func (a Audience) MarshalJSON() ([]byte, error) {
	if a.All {
		return []byte(`"all"`), nil
	}
	return json.Marshal(a.Names)
}

// UnmarshalJSON reads "all" or a list of names.
func (a *Audience) UnmarshalJSON(data []byte) (err error) {
	if string(data) == `"all"` {
		*a = Audience{All: true}
		return nil
	}
	var names []string
	if json.Unmarshal(data, &names) != nil {
		return errors.New(`"for" is "all" or a list of names, such as ["a", "b"]`)
	}
	*a, err = Named(names...)
	return err
}
