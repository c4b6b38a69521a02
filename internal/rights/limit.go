package rights

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/sqlname"
)

// MaxFeeds bounds the names and patterns of one token, which travel in a header.
const MaxFeeds = 5_000

// limit is what one token allows. It never changes.
type limit struct {
	Can []Right `json:"can"`
	// Feeds lists names and patterns; it is empty for all feeds.
	Feeds []string `json:"feeds,omitempty"`
	// Scopes is sorted; it is empty for all scopes.
	Scopes []string `json:"scopes,omitempty"`

	names    map[string]bool
	patterns []sqlname.Pattern
}

func newLimit(can []Right, feeds, scopes []string) limit {
	l := limit{Can: can, Feeds: feeds, Scopes: slices.Sorted(slices.Values(scopes)), names: make(map[string]bool, len(feeds))}
	for _, feed := range feeds {
		if !sqlname.IsPattern(feed) {
			l.names[feed] = true
		} else if pattern, err := sqlname.ParsePattern(feed); err == nil { // a malformed one matches nothing
			l.patterns = append(l.patterns, pattern)
		}
	}
	return l
}

func (l limit) allows(right Right) bool {
	return slices.Contains(l.Can, right) || slices.Contains(l.Can, Admin)
}

func (l limit) covers(feed string) bool {
	return len(l.Feeds) == 0 || l.names[feed] || slices.ContainsFunc(l.patterns, func(p sqlname.Pattern) bool { return p.Matches(feed) })
}

func (l limit) sees(scope string) bool {
	_, listed := slices.BinarySearch(l.Scopes, scope)
	return listed || len(l.Scopes) == 0
}

func (l limit) sameScopes(other limit) bool { return slices.Equal(l.Scopes, other.Scopes) }

func (l limit) equal(other limit) bool {
	return slices.Equal(l.Can, other.Can) && slices.Equal(l.Feeds, other.Feeds) && l.sameScopes(other)
}
