package filter

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gapless-feed/gapless/internal/idset"
)

func TestWhatPasses(t *testing.T) {
	stamps := []Stamp{Scoped("users", "1"), Scoped("users", ""), Unscoped("users"), Shared("plans"), Unreadable, {}}
	for _, c := range []struct {
		tables, scopes []string
		want           string
	}{
		{nil, nil, "yyyyyy"},
		{[]string{"users"}, nil, "yyy-y-"},
		{nil, []string{"1"}, "y--yy-"},
		{nil, []string{""}, "-y-yy-"},
		{[]string{"users"}, []string{"2"}, "----y-"},
	} {
		f, _ := New(c.tables, c.scopes)
		for i, stamp := range stamps {
			if f.Passes(stamp) != (c.want[i] == 'y') {
				t.Errorf("%q and %q are wrong about stamp %d", c.tables, c.scopes, i)
			}
		}
	}
}

// The index, the sleepers and Within must all agree with Passes.
func TestMapsAgreeWithPasses(t *testing.T) {
	name := rapid.SampledFrom([]string{"", "a", "b"})
	stamp := rapid.Custom(func(t *rapid.T) Stamp {
		table, scope := name.Draw(t, "table"), name.Draw(t, "scope")
		return rapid.SampledFrom([]Stamp{Scoped(table, scope), Scoped(table, scope), Shared(table), Unscoped(table), Unreadable}).Draw(t, "stamp")
	})
	filter := rapid.Custom(func(t *rapid.T) *Filter {
		f, _ := New(rapid.SliceOfN(name, 0, 2).Draw(t, "tables"), rapid.SliceOfN(name, 0, 2).Draw(t, "scopes"))
		return f
	})
	ids := rapid.SliceOfNDistinct(rapid.Int64Range(1, 12), 0, 12, rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		f, other := filter.Filter(func(f *Filter) bool { return f != nil }).Draw(t, "filter"), filter.Draw(t, "other")
		asked, kept := idset.Of(ids.Draw(t, "asked")...), idset.Of(ids.Draw(t, "kept")...)
		var index Index
		var sleepers Sleepers[int64]
		var passing []int64
		woken, cancel := sleepers.Sleep(f)
		for _, id := range ids.Draw(t, "events") {
			s := stamp.Draw(t, "event")
			index.Add(id, s)
			if sleepers.Wake(s, id); f.Passes(s) {
				passing = append(passing, id)
			}
			if f.Within(other) && f.Passes(s) && !other.Passes(s) {
				t.Fatalf("%+v is within %+v", f, other)
			}
		}
		if got, want := index.Only(kept).Passing(f, asked), idset.Of(slices.Clone(passing)...).Intersect(asked).Intersect(kept); !got.Equal(want) {
			t.Fatalf("the index found %s, want %s", got, want)
		}
		if len(woken) != min(1, len(passing)) || len(woken) > 0 && <-woken != passing[0] {
			t.Fatalf("the sleeper was not woken by the first of %v", passing)
		}
		if cancel(); !sleepers.Empty() {
			t.Fatal("a sleeper was left behind")
		}
	})
}
