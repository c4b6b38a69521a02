package reader

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gapless-feed/gapless/internal/config"
)

// MaxFeeds is the most feeds that one reader serves.
const MaxFeeds = 5_000

// feedList is which feeds are to be served. Anyone may change it; the driver catches up in adopt.
type feedList struct {
	// mu is held while the list changes.
	mu sync.Mutex
	// configured has patterns among its feeds. It is replaced, never changed.
	configured atomic.Pointer[[]config.Feed]
	matched    matches
	// overLimit is how many feeds were left out.
	overLimit int
	// current is never nil, and its slice never changes.
	current atomic.Pointer[[]*Feed]
}

// Feeds returns the feeds in the order that they were configured. The slice is the
// same until they change, and must not be written to.
func (r *Reader) Feeds() []*Feed { return *r.list.current.Load() }

// Set serves just these feeds and patterns. A feed that is read as before is not interrupted.
func (r *Reader) Set(configured []config.Feed) {
	r.list.mu.Lock()
	defer r.list.mu.Unlock()
	r.list.configured.Store(&configured)
	r.rebuild()
	r.discoveries.request()
	r.notify()
}

// rebuild needs the list's lock.
func (r *Reader) rebuild() {
	wanted, old := r.list.matched.expand(*r.list.configured.Load()), map[string]*Feed{}
	over := max(len(wanted)-MaxFeeds, 0)
	if over > r.list.overLimit {
		r.opts.Logger.Error("there are too many feeds, and the last are not served; divide them among sidecars with narrower patterns",
			"limit", MaxFeeds, "first_left_out", wanted[MaxFeeds].Name, "left_out", over)
	}
	r.list.overLimit, wanted = over, wanted[:len(wanted)-over]
	for _, f := range r.Feeds() {
		old[f.Name()] = f
	}
	next := make([]*Feed, len(wanted))
	for i, cfg := range wanted {
		if f := old[cfg.Name]; f != nil && f.reconfigure(cfg) {
			next[i] = f
			delete(old, cfg.Name)
		}
	}
	for _, f := range old { // first, since a new feed may take over its name
		f.metrics.remove()
	}
	for i, cfg := range wanted {
		if next[i] == nil {
			next[i] = newFeed(r, cfg)
		}
	}
	if !slices.Equal(next, r.Feeds()) {
		r.list.current.Store(&next)
		r.opts.Listed(next)
	}
}

// adopt makes the driver's feeds those of the list, and returns the new ones.
func (r *Reader) adopt() (added []*Feed) {
	if configured := r.list.configured.Load(); configured != r.adoptedSettings { // a new pattern may bring no feed yet
		r.adoptedSettings, r.targetsChanged = configured, true
	}
	current := r.list.current.Load()
	if current == r.adopted {
		return nil
	}
	gone := make(map[*Feed]bool, len(r.driven))
	for _, f := range r.driven {
		gone[f] = true
	}
	for _, f := range *current {
		if !gone[f] {
			added = append(added, f)
		}
		delete(gone, f)
	}
	for f := range gone {
		f.retired = true
		f.disconnect(stopped)
	}
	r.adopted, r.driven, r.targetsChanged = current, *current, true
	return added
}
