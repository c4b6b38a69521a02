package subscribe

import (
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

// pack leaves one event for each key: the one with the highest id.
func pack(batch *feed.Batch) Batch {
	type group struct {
		ids  idset.Builder
		last int64
	}
	groups := make(map[string]*group)
	for _, e := range batch.Events {
		g := groups[string(e.Key)]
		if g == nil {
			g = &group{}
			groups[string(e.Key)] = g
		}
		g.ids.Add(e.ID)
		g.last = e.ID
	}
	packed := Batch{Batch: new(*batch)}
	packed.Events = make([]feed.Event, 0, len(groups))
	for _, e := range batch.Events {
		if g := groups[string(e.Key)]; g.last == e.ID {
			packed.Events, packed.Packed = append(packed.Events, e), append(packed.Packed, g.ids.Set())
		}
	}
	return packed
}
