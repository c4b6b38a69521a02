package filter

import "unique"

// Stamp is what filters know of an event. It takes one word, since every event has one.
// The zero value is for the events of a feed that cannot be filtered.
type Stamp struct{ handle unique.Handle[stamp] }

type stamp struct {
	table, scope string
	reach        reach
}

// reach says which subscribers get an event, of those that name scopes.
type reach uint8

const (
	noScope reach = iota
	oneScope
	everyScope
	everyone
)

// Unreadable is for an event whose table or scope cannot be read. Everyone gets it, so it must have no row.
var Unreadable = Stamp{unique.Make(stamp{reach: everyone})}

// Scoped stamps an event of one scope.
func Scoped(table, scope string) Stamp { return Stamp{unique.Make(stamp{table, scope, oneScope})} }

// Shared stamps an event that every scope gets.
func Shared(table string) Stamp { return Stamp{unique.Make(stamp{table: table, reach: everyScope})} }

// Unscoped stamps an event that only subscribers who name no scope get.
func Unscoped(table string) Stamp { return Stamp{unique.Make(stamp{table: table, reach: noScope})} }

// topic is what events and filters are listed under. An event that passes a filter
// shares exactly one topic with it. Its reach is noScope for a table's topic.
type topic struct {
	reach reach
	name  string
}

func (s Stamp) topics(yield func(topic) bool) {
	switch v := s.handle.Value(); {
	case v.reach == everyone:
		yield(topic{reach: everyone})
	case yield(topic{name: v.table}) && v.reach != noScope:
		yield(topic{v.reach, v.scope})
	}
}

func (f *Filter) topics() []topic {
	topics := []topic{{reach: everyone}}
	if f.scopes == nil {
		for _, table := range f.tables {
			topics = append(topics, topic{name: table})
		}
		return topics
	}
	for _, scope := range f.scopes {
		topics = append(topics, topic{oneScope, scope})
	}
	return append(topics, topic{reach: everyScope})
}
