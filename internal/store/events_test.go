package store

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

func TestAPageIsTrustedOnlyIfNoPlanCouldHaveSkippedARow(t *testing.T) {
	asked := idset.Of(2, 3).Union(idset.Above(9))
	for _, c := range []struct {
		ids       []int64
		cut, want bool
	}{
		{[]int64{2, 12}, false, true},
		{[]int64{12, 15}, true, true},
		{[]int64{3, 10, 11}, true, true},
		{[]int64{3, 11}, true, false},
		{[]int64{3, 10, 12}, true, false},
	} {
		page := feed.Page{Cut: c.cut}
		for _, id := range c.ids {
			page.Events = append(page.Events, feed.Event{Mark: cursor.Mark{ID: id}})
		}
		if got := provablyLowest(page, asked); got != c.want {
			t.Errorf("%v, cut %t: got %t", c.ids, c.cut, got)
		}
	}
}

func TestIDsOutOfOrderAreAnError(t *testing.T) {
	for _, next := range []int64{-6, -5} {
		var order ascending
		if err := order.next(-5); err != nil {
			t.Fatal(err)
		}
		if order.next(next) == nil {
			t.Errorf("%d may follow -5", next)
		}
	}
}
