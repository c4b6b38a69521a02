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

func parseFeed(table string) (Feed, error) {
	feed := Feed{Table: table}
	err := feed.complete()
	return feed, err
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

// splitList splits text at the commas that are outside SQL's double quotes.
func splitList(text string) []string {
	var items []string
	quoted, start := false, 0
	for i, r := range text + "," {
		if r == '"' {
			quoted = !quoted
		}
		if r == ',' && (!quoted || i == len(text)) {
			if item := strings.TrimSpace(text[start:i]); item != "" {
				items = append(items, item)
			}
			start = i + 1
		}
	}
	return items
}

// decodeFeeds reads a list whose items are tables, or mappings that say more.
func decodeFeeds(node *yaml.Node) ([]Feed, error) {
	if node.Kind == yaml.ScalarNode {
		return decodeFeeds(&yaml.Node{Kind: yaml.SequenceNode, Content: splitScalar(node)})
	}
	if node.Kind != yaml.SequenceNode {
		return nil, faultAt(node, errors.New(`feeds is a list; start each feed with a dash, as in "- table: events"`))
	}
	feeds := make([]Feed, len(node.Content))
	for i, item := range node.Content {
		if err := feeds[i].decode(resolve(item)); err != nil {
			return nil, err
		}
		if err := feeds[i].complete(); err != nil {
			return nil, faultAt(item, fmt.Errorf("feeds: %w", err))
		}
	}
	return feeds, nil
}

func (f *Feed) decode(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		f.Table = text(node)
		return nil
	}
	single := map[key]*string{"table": &f.Table, "name": &f.Name, "id": &f.ID, "sequence": &f.Sequence, "key": &f.Key, "time": &f.Time}
	many := map[key]*[]string{"fingerprint": &f.Fingerprint, "snapshot": &f.Snapshot}
	entries, err := decodeMapping(node, slices.Concat(slices.Sorted(maps.Keys(single)), slices.Sorted(maps.Keys(many))))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if target, ok := single[entry.key]; ok {
			*target, err = entry.text()
		} else {
			*many[entry.key], err = entry.texts()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
