package memcache

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gapless-feed/gapless/client"
)

type tagged struct {
	key  int32
	rank int8
	tags [2]string
}

func TestTableAndIndexesAgreeWithAMap(t *testing.T) {
	byRank := NewIndex(func(r tagged) int8 { return r.rank })
	byTag := NewMultiIndex(func(r tagged) []string { return strings.Fields(r.tags[0] + " " + r.tags[1]) })
	schema, err := newSchema(func(r tagged) int32 { return r.key }, []Indexer[tagged]{byRank, byTag})
	if err != nil {
		t.Fatal(err)
	}
	keys, ranks, tags := rapid.Int32Range(-4, 4), rapid.Int8Range(-2, 2), rapid.SampledFrom([]string{"", "a", "ab", "b"})

	rapid.Check(t, func(t *rapid.T) {
		table, model := schema.emptyTable(), map[int32]tagged{}
		for range 20 {
			next, outcome := maps.Clone(model), rapid.SampledFrom([]error{nil, errors.ErrUnsupported}).Draw(t, "outcome")
			table, _ = table.with(func(tx *Tx[int32, tagged]) error {
				for range 3 {
					row := tagged{keys.Draw(t, "key"), ranks.Draw(t, "rank"), [2]string{tags.Draw(t, "tag"), tags.Draw(t, "tag")}}
					tx.Put(row)
					next[row.key] = row
				}
				gone := keys.Draw(t, "gone")
				tx.Delete(gone)
				delete(next, gone)
				return outcome
			})
			if outcome == nil {
				model = next
			}

			all := slices.SortedFunc(maps.Values(model), func(a, b tagged) int { return cmp.Compare(a.key, b.key) })
			from := ranks.Draw(t, "from")
			withA := slices.DeleteFunc(slices.Clone(all), func(r tagged) bool { return !slices.Contains(r.tags[:], "a") })
			ranked := slices.DeleteFunc(slices.Clone(all), func(r tagged) bool { return r.rank < from })
			slices.SortStableFunc(ranked, func(a, b tagged) int { return cmp.Compare(a.rank, b.rank) })
			view := table.view()
			if view.Len() != len(all) || !slices.Equal(slices.Collect(view.All()), all) ||
				!slices.Equal(slices.Collect(Find(view, byTag, "a")), withA) || !slices.Equal(slices.Collect(Ascend(view, byRank, from)), ranked) {
				t.Fatalf("the table has %v, want %v", slices.Collect(view.All()), all)
			}
		}
	})
}

func TestAKeyThatCannotBeComparedByValueIsRefused(t *testing.T) {
	_, keyErr := newSchema(func(r *int) *int { return r }, nil)
	_, indexErr := newSchema(func(r int) int { return r }, []Indexer[int]{NewIndex(func(int) time.Time { return time.Time{} })})
	for _, err := range []error{keyErr, indexErr} {
		if err == nil || !strings.Contains(err.Error(), "use strings, numbers") {
			t.Errorf("got %v", err)
		}
	}
}

func TestColumnNeverGuessesNorQuotesTheRow(t *testing.T) {
	for row, want := range map[string]string{`{"other": 1}`: "no column", `{"k": null}`: "is null", `{"k": 31337.5}`: "does not fit"} {
		_, err := Column[int64]("k")(client.Event{Row: []byte(row)})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "31337") {
			t.Errorf("%s: got %v, want %q", row, err, want)
		}
	}
	if key, err := Column[int64]("k")(client.Event{Row: []byte(`{"k": 9007199254740993}`)}); key != 9007199254740993 || err != nil {
		t.Errorf("got %d, %v", key, err)
	}
}
