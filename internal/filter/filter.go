// Package filter says which events of a feed a subscriber gets: those of some tables, or
// of some scopes. It also finds, from a map, the events of a filter and the filters of an event.
package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Limits on one filter. It travels in every cursor that is made under it.
const (
	MaxNames = 1_000
	MaxBytes = 64 << 10
)

// Filter chooses events. It never changes. A nil Filter passes everything.
type Filter struct {
	// Each list is sorted, and nil if it passes everything.
	tables, scopes []string
}

// New returns the filter for some tables and scopes. An empty list passes everything.
func New(tables, scopes []string) (*Filter, error) {
	if len(tables)+len(scopes) == 0 {
		return nil, nil
	}
	f, bytes := &Filter{tables: distinct(tables), scopes: distinct(scopes)}, 0
	for _, name := range slices.Concat(f.tables, f.scopes) {
		if bytes += len(name); !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
			return nil, errors.New("a table or a scope is not text; write it in UTF-8, with no zero byte")
		}
	}
	if len(f.tables) > MaxNames || len(f.scopes) > MaxNames || bytes > MaxBytes {
		return nil, fmt.Errorf("a filter has at most %d tables and as many scopes, in %d KiB; divide them among subscribers", MaxNames, MaxBytes>>10)
	}
	return f, nil
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// Tables returns the tables that pass, sorted; nil if all do. The caller must not change them.
func (f *Filter) Tables() []string {
	if f == nil {
		return nil
	}
	return f.tables
}

// Scopes is as Tables.
func (f *Filter) Scopes() []string {
	if f == nil {
		return nil
	}
	return f.scopes
}

func passes(names []string, name string) bool {
	_, found := slices.BinarySearch(names, name)
	return found || names == nil
}

// PassesTable reports whether any event of a table can pass.
func (f *Filter) PassesTable(table string) bool { return passes(f.Tables(), table) }

// Passes reports whether the subscriber gets an event.
func (f *Filter) Passes(s Stamp) bool {
	if f == nil || s == Unreadable {
		return true
	}
	if s == (Stamp{}) {
		return false
	}
	v := s.handle.Value()
	return passes(f.tables, v.table) && (f.scopes == nil || v.reach == everyScope || v.reach == oneScope && passes(f.scopes, v.scope))
}

// Within reports whether other passes everything that f does.
func (f *Filter) Within(other *Filter) bool {
	within := func(names, others []string) bool {
		return others == nil || names != nil && !slices.ContainsFunc(names, func(name string) bool { return !passes(others, name) })
	}
	return within(f.Tables(), other.Tables()) && within(f.Scopes(), other.Scopes())
}
