package reader

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlname"
	"github.com/gapless-feed/gapless/internal/store"
)

// maxBlockers is how many of those who may hold the lowest open id are named.
const maxBlockers = 20

// frontiers is those of one run, in one generation.
type frontiers struct {
	run     uint64
	history frontier.History
	// of is the tail that they were last read from. It outlasts a view that is not serving.
	of *feed.Tail
}

func (v *view) frontiersAfter(next *feed.View) frontiers {
	kept, t := v.frontiers, next.Tail
	if !next.Serving {
		return kept
	}
	if kept.of == nil || !t.Continues(kept.of) {
		kept = frontiers{run: rand.Uint64()}
	}
	kept.of, kept.history = t, kept.history.With(frontier.Point{Through: t.LowestNeeded() - 1, At: frontier.Now()})
	return kept
}

// blockers is who may hold an id.
type blockers struct {
	id  int64
	who []api.Blocker
}

func (f *Feed) noteBlockers() {
	id, holders := f.machine.Blockers()
	if len(holders) == 0 {
		f.blockers.Store(nil)
		return
	}
	found := &blockers{id: id}
	for _, h := range holders[:min(len(holders), maxBlockers)] {
		found.who = append(found.who, api.Blocker{PID: h.PID, Application: h.Application})
	}
	f.blockers.Store(found)
}

// Reading returns what is known of the frontier now, unless the feed is not being served.
func (f *Feed) Reading() (frontier.Reading, bool) {
	if v := f.view.Load(); v.Serving {
		return f.readingOf(v), true
	}
	return frontier.Reading{}, false
}

func (f *Feed) readingOf(v *view) frontier.Reading {
	backend, t := v.target.Backend, v.Tail
	r := frontier.Reading{
		Server: frontier.Server{Database: backend.Database, Started: backend.ServerStarted.UnixMicro()},
		Root:   v.target.Table.OID, Run: v.frontiers.run, History: v.frontiers.history, ReadAt: frontier.MomentOf(t.ReadAt), Last: t.High,
	}
	if !t.Open.Empty() {
		r.OpenSince = frontier.MomentOf(t.OpenSince)
		if b := f.blockers.Load(); b != nil && b.id == t.Open.Min() {
			r.By = b.who
		}
	}
	return r
}

// uninspected reports whether the feed's table may exist, with partitions whose names are not known.
func (f *Feed) uninspected() bool {
	return f.Target().Table == nil && !f.view.Load().lacksTable()
}

func (v *view) lacksTable() bool { return v.State == api.StateWaiting && v.Condition != feed.Starting }

// Expected returns the patterns, and the names of the tables that have not been found yet.
// While a feed may have unknown partitions, that is any name.
func (r *Reader) Expected() (names []string) {
	if r.unlisted() != "" || slices.ContainsFunc(r.Feeds(), (*Feed).uninspected) {
		return []string{"*"}
	}
	for _, cfg := range *r.list.configured.Load() {
		if cfg.IsPattern() {
			names = append(names, cfg.Table)
		}
	}
	for _, f := range r.Feeds() {
		if f.Target().Table == nil && !slices.ContainsFunc(names, func(pattern string) bool { return covers(pattern, f.config.Table) }) {
			names = append(names, f.config.Table)
		}
	}
	return names
}

func covers(name, table string) bool {
	pattern, err := sqlname.ParsePattern(name)
	return err == nil && pattern.Matches(table)
}

// Ask reads the frontier of the feed that has a table. It first looks for a table that may
// have been made or replaced just now.
func (r *Reader) Ask(ctx context.Context, q frontier.Question) (frontier.Answer, error) {
	if own := r.connection.Load().backend.Database; own != "" && q.Database != "" && own != q.Database {
		return frontier.Answer{}, nil
	}
	feeds, err := r.mayHave(ctx, q)
	if err != nil {
		return frontier.Answer{}, err
	}
	var none frontier.Answer
	for _, f := range feeds {
		ticket := f.inbox.RequestRead()
		v, failure := f.await(ctx, ticket, anyRead)
		if failure != nil {
			// One that looked just now and found no table does not have this one.
			if v = f.view.Load(); v.Ticket < ticket || !v.lacksTable() {
				err = f.withoutAdvice(failure)
			}
			continue
		}
		table := v.target.Table
		if i := indexOf(table, q.OID); i >= 0 {
			found := frontier.Table{Feed: f.Name(), OID: q.OID, Root: table.OID, ID: sqlname.Unquote(table.ID), IDColumn: table.Relations[i].IDColumn}
			return frontier.Answer{Table: found, Reading: f.readingOf(v)}, nil
		}
		none.Replaced = none.Replaced || table.Name == q.Table
	}
	return none, err
}

// withoutAdvice leaves out what only a subscriber can do.
func (f *Feed) withoutAdvice(failure error) error {
	if c := f.condition(); c != feed.Live {
		return fmt.Errorf("feed %s is %s: %s", f.Name(), c.State, c.Reason)
	}
	return failure
}

func indexOf(table *store.Table, oid uint32) int {
	if table == nil {
		return -1
	}
	return slices.IndexFunc(table.Relations, func(r store.Relation) bool { return r.OID == oid })
}

// mayHave returns the feed that is known to have the table, or else those with its name or with unknown partitions.
func (r *Reader) mayHave(ctx context.Context, q frontier.Question) (feeds []*Feed, err error) {
	all := r.Feeds()
	if i := slices.IndexFunc(all, func(f *Feed) bool { return indexOf(f.Target().Table, q.OID) >= 0 }); i >= 0 {
		return all[i : i+1], nil
	}
	if q.Child && r.unlisted() != "" ||
		slices.ContainsFunc(*r.list.configured.Load(), func(cfg config.Feed) bool { return cfg.IsPattern() && covers(cfg.Table, q.Table) }) {
		if err := r.relist(ctx); err != nil {
			return nil, err
		}
	}
	_, name, _ := sqlname.CutLast(q.Table)
	name = sqlname.Unquote(name)
	for _, f := range r.Feeds() {
		table := f.Target().Table
		if table == nil && (q.Child || covers(f.config.Table, q.Table)) || table != nil && (table.Name == q.Table ||
			slices.ContainsFunc(table.Relations[1:], func(r store.Relation) bool { return r.Name == name }) ||
			!sqlname.IsQualified(f.config.Table) && covers(f.config.Table, q.Table)) {
			feeds = append(feeds, f)
		}
	}
	return feeds, nil
}
