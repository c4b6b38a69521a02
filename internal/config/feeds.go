package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const maxFeedNameBytes = 255

// readFeed reads a table's name, or a mapping that says more.
func readFeed(item entry) (Feed, error) {
	f := Feed{Table: trimmed(item.node)}
	if item.node.Kind != yaml.ScalarNode {
		fields := map[key]field{
			"table":       scalar(&f.Table, asTyped),
			"name":        scalar(&f.Name, asTyped),
			"id":          scalar(&f.ID, asTyped),
			"sequence":    scalar(&f.Sequence, asTyped),
			"key":         scalar(&f.Key, asTyped),
			"time":        scalar(&f.Time, asTyped),
			"fingerprint": words(&f.Fingerprint, asTyped),
			"snapshot":    words(&f.Snapshot, asTyped),
		}
		entries, err := item.mapping(slices.Sorted(maps.Keys(fields)))
		for _, e := range entries {
			err = errors.Join(err, fields[e.key].set(e))
		}
		if err != nil {
			return f, err
		}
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
	f.Name = cmp.Or(f.Name, f.Table)
	if len(f.Name) > maxFeedNameBytes || f.Name == "." || f.Name == ".." ||
		!utf8.ValidString(f.Name) || strings.ContainsFunc(f.Name, unicode.IsControl) {
		return fmt.Errorf("%s cannot name a feed in a URL; give the feed a name of up to %d bytes of plain text", Quote(f.Name), maxFeedNameBytes)
	}
	return nil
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
