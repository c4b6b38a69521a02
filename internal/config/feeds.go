package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/gapless-feed/gapless/internal/sqlname"
	"github.com/gapless-feed/gapless/internal/store"
)

const maxFeedNameBytes = 255

// TrackedRetain is the retention of a change table for which none is set.
const TrackedRetain = 24 * time.Hour

// feedDefaults are the settings that every feed starts from.
type feedDefaults struct {
	*Config
	// retainGiven tells a Retain of off from none.
	retainGiven bool
}

func (c *feedDefaults) retention() field {
	plain := retention(&c.Retain)
	return field{plain.define, func(e entry) error {
		c.retainGiven = true
		return plain.set(e)
	}}
}

func (f *Feed) members() []member {
	return []member{
		{"table", required, "The table, or a pattern. A missing table is waited for.", scalar(&f.Table, asTyped)},
		{"name", "the table", "The name in URLs, of up to 255 bytes.", scalar(&f.Name, asTyped)},
		{"id", "detected", "The id column.", scalar(&f.ID, asTyped)},
		{"sequence", "detected", "The ids' sequence, for an application that calls `nextval` itself.", scalar(&f.Sequence, asTyped)},
		{"key", none, "The column that `pack=true` groups events by.", scalar(&f.Key, asTyped)},
		{"scope", none, "The column that `scope=` filters by. A snapshot table without it goes to everyone.", scalar(&f.Scope, asTyped)},
		{"time", "`created_at` or a similar column", "The column that gives an event's age, for pruning.", scalar(&f.Time, asTyped)},
		{"fingerprint", "all", "The columns that are never updated.", words(&f.Fingerprint, asTyped)},
		{"snapshot", "the table", "The tables that `/snapshot` streams.", words(&f.Snapshot, asTyped)},
		{"retain", "as above", "This feed's own, which beats even the flag.", retention(&f.Retain)},
		{keyTimeZone, "as above", "This feed's own.", scalar(&f.TimeZone, asTyped)},
	}
}

// readFeed reads a table's name, or a mapping that says more.
func (c *feedDefaults) readFeed(item entry) (Feed, error) {
	f := Feed{Table: trimmed(item.node), Retain: c.Retain, TimeZone: c.TimeZone}
	if item.node.Kind != yaml.ScalarNode {
		if err := item.setMembers(f.members()); err != nil {
			return f, err
		}
	}
	if store.IsChangeTable(f.Table) && !c.retainGiven && !item.mentions("retain") {
		f.Retain = TrackedRetain
	}
	err := f.complete()
	return f, item.blame(err)
}

// complete gives the feed its default name and checks it.
func (f *Feed) complete() error {
	if f.Table == "" {
		return errors.New("the feed has no table; name one, such as events")
	}
	if strings.Count(f.Table, `"`)%2 != 0 {
		return fmt.Errorf(`%s has an unclosed quote; write a table as SQL would, such as app."Events"`, Quote(f.Table))
	}
	if len(splitList(f.Table)) > 1 {
		return fmt.Errorf("%s names several tables; repeat --feed, or list each feed on a line of its own", Quote(f.Table))
	}
	if f.IsPattern() {
		if f.Name != "" {
			return fmt.Errorf("%s is a pattern, whose feeds are each named schema.table; remove name", Quote(f.Table))
		}
		if err := checkPattern(f.Table); err != nil {
			return err
		}
	}
	if store.IsChangeTable(f.Table) && (f.Scope != "" || f.Key != "" || len(f.Snapshot) > 0) {
		return fmt.Errorf("%s takes its scope, key and snapshot from gapless track; remove them from the feed", Quote(f.Table))
	}
	f.Name = cmp.Or(f.Name, f.Table)
	if len(f.Name) > maxFeedNameBytes || f.Name == "." || f.Name == ".." ||
		!utf8.ValidString(f.Name) || strings.ContainsFunc(f.Name, unicode.IsControl) {
		return fmt.Errorf("%s cannot name a feed in a URL; give the feed a name of up to %d bytes of plain text", Quote(f.Name), maxFeedNameBytes)
	}
	return nil
}

func checkPattern(text string) error {
	if _, err := sqlname.ParsePattern(text); err != nil {
		return fmt.Errorf("%s is not a pattern; %w", Quote(text), err)
	}
	return nil
}

// IsPattern reports whether f stands for every table that matches its Table.
func (f Feed) IsPattern() bool { return sqlname.IsPattern(f.Table) }

// For returns the feed of one table that matches f's pattern. Both names are as
// quote_ident writes them. A snapshot table or a sequence with no schema is in this one.
func (f Feed) For(schema, table string) Feed {
	inSchema := func(name string) string {
		if name == "" || sqlname.IsQualified(name) {
			return name
		}
		return schema + "." + name
	}
	f.Table = schema + "." + table
	f.Name, f.Sequence, f.Snapshot = f.Table, inSchema(f.Sequence), slices.Clone(f.Snapshot)
	for i, name := range f.Snapshot {
		f.Snapshot[i] = inSchema(name)
	}
	return f
}

func checkFeedNames(feeds []Feed) error {
	seen := make(map[string]bool, len(feeds))
	for _, feed := range feeds {
		if seen[feed.Name] {
			return fmt.Errorf("feeds: two are named %s; remove one, or give it another name in the config file", Quote(feed.Name))
		}
		seen[feed.Name] = true
	}
	return nil
}
