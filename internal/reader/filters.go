package reader

import (
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/filter"
)

// check refuses a filter that the view's feed cannot apply.
func (v *view) check(wanted *filter.Filter) error {
	if err := v.target.Table.CheckFilter(wanted); err != nil {
		return api.Errorf(api.CodeBadRequest, "%v", err)
	}
	return nil
}

// Sleep is an Answer's Changed for a filtered cursor that is up to date: the rows that the
// filter leaves out do not end it. Pass what woken yields to Skip. The caller must call cancel.
func (f *Feed) Sleep(answer *Answer) (woken <-chan *feed.Tail, cancel func()) {
	woken, cancel = f.sleepers.Sleep(answer.Cursor.Filter)
	select {
	case <-answer.Changed: // the sleepers may have been woken without this one
		missed := make(chan *feed.Tail, 1)
		missed <- nil
		return missed, cancel
	default:
		return woken, cancel
	}
}

// Skip moves a request past the rows that it slept through, which later tails may have forgotten.
func Skip(req *feed.Request, slept *feed.Tail) {
	if slept == nil {
		return
	}
	if batch, ok := slept.FromMemory(req); ok && len(batch.Events) == 0 {
		req.Cursor = batch.Cursor
	}
}

// wakeSleepers comes after old's changed is closed.
func (f *Feed) wakeSleepers(latest, old *feed.View) {
	if f.sleepers.Empty() {
		return
	}
	stamps, onlyRows := latest.News(old)
	if !onlyRows {
		f.sleepers.Wake(filter.Unreadable, old.Tail)
		return
	}
	for stamp := range stamps {
		f.sleepers.Wake(stamp, nil)
	}
}
