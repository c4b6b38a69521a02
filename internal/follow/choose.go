package follow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/proxy"
)

// preference lists the states in which a source can be used, from the best. With the
// last two the follower is not ready, and uses the source for want of a better.
var preference = []api.SidecarState{api.SidecarReady, api.SidecarUnready, api.SidecarNoDatabase, api.SidecarMismatch}

// serves reports whether a source in this state can do a follower's work.
func serves(state api.SidecarState) bool {
	return state == api.SidecarReady || state == api.SidecarUnready
}

// choose uses the first of the sources that are in the best state. It needs f.mu.
func (f *Follower) choose() {
	for _, s := range f.sources {
		f.assess(s)
	}
	var best *source
	for _, state := range preference {
		if i := slices.IndexFunc(f.sources, func(s *source) bool { return s.state == state }); i >= 0 {
			best = f.sources[i]
			break
		}
	}
	if old := f.current; best != old && best != nil {
		f.opts.Logger.Info("following", "sidecar", best.url, "state", best.state)
		f.metrics.moves.Inc()
	}
	f.current = best
	f.metrics.setSources(f.sources)
	if best != nil {
		f.watchAs(best)
	}
	for _, s := range f.sources {
		if best != nil && serves(best.state) && !serves(s.state) {
			s.abandon()
		}
	}
	// An earlier source that is still untried would take over a moment later.
	if first := slices.IndexFunc(f.sources, func(s *source) bool { return s == best || errors.Is(s.failure, errUntried) }); first < 0 || f.sources[first] == best {
		f.settle()
	}
}

// assess sets a source's state, and logs a trouble when it begins.
func (f *Follower) assess(s *source) {
	was, wasTried, wasReason := s.state, s.reason != errUntried.Error(), s.reason
	s.state, s.reason = f.stateOf(s)
	isNews := s.state != was || !wasTried || s.state == api.SidecarRefused && s.reason != wasReason
	switch {
	case serves(s.state) && wasTried && !serves(was):
		f.opts.Logger.Info("a sidecar can be followed again", "sidecar", s.url)
	case !isNews || serves(s.state) || errors.Is(s.failure, errUntried):
	case s.state == api.SidecarRefused || s.state == api.SidecarMismatch:
		f.opts.Logger.Error("cannot follow a sidecar", "sidecar", s.url, "reason", s.reason)
	default:
		f.opts.Logger.Warn("cannot follow a sidecar for now", "sidecar", s.url, "reason", s.reason)
	}
}

func (f *Follower) stateOf(s *source) (api.SidecarState, string) {
	if _, refused := errors.AsType[refusedError](s.failure); refused {
		return api.SidecarRefused, s.failure.Error()
	}
	h := s.health
	switch mismatch := cmp.Or(f.settingsDiffer(h), f.logins.mismatch(h.Server)); {
	case s.failure != nil:
		return api.SidecarUnreachable, s.failure.Error()
	case mismatch != nil:
		return api.SidecarMismatch, mismatch.Error()
	case h.Lost != "" || h.Server == "":
		return api.SidecarNoDatabase, cmp.Or(h.Lost, "it has not reached its database yet")
	case h.Unready != "":
		return api.SidecarUnready, h.Unready
	case h.Held != "":
		return api.SidecarUnready, "commits that wait are held: " + h.Held
	}
	return api.SidecarReady, ""
}

// watchAs has the proxy look for the tables of a source. It needs f.mu.
func (f *Follower) watchAs(s *source) {
	h := s.health
	h.Lost, h.Unready, h.Held = "", "", ""
	tables := cmp.Or(s.tables, f.watched, new([]Table)) // a sidecar that is starting has yet to tell its own
	if h.Server == "" || tables == f.watched && h == *f.known.Load() {
		return
	}
	f.watched = tables
	f.known.Store(&h)
	watch := proxy.Watch{AskForNotices: h.Direct && !f.pooled(h)}
	for _, t := range *tables {
		table := proxy.Table{Sink: sink{&f.wakes, t.Feed}}
		if !f.pooled(h) {
			table.Database = h.Database
		}
		for _, r := range t.Relations {
			table.Relations = append(table.Relations, proxy.Relation(r))
		}
		watch.Tables = append(watch.Tables, table)
	}
	f.opts.Watch(watch)
	if f.opts.Guard != nil && s.tables != nil {
		f.opts.Guard(*s.tables, s.expected)
	}
}

// use returns the source in use. If there is none, the error is a refusedError unless
// one of them may yet answer.
func (f *Follower) use() (use, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current != nil {
		return f.current.inUse(), nil
	}
	problem := f.problem()
	if slices.ContainsFunc(f.sources, func(s *source) bool { return s.state != api.SidecarRefused }) {
		return use{}, errors.New(problem)
	}
	return use{}, refusedError(problem)
}

// problem says why the follower is not ready, or is "". It needs f.mu.
func (f *Follower) problem() string {
	switch s := f.current; {
	case s == nil:
	case s.state == api.SidecarReady,
		s.state == api.SidecarUnready && s.health.Unready == "" && f.opts.DefaultWait.Off(): // only waits are held
		return ""
	case s.state == api.SidecarUnready:
		return fmt.Sprintf("sidecar %s is not ready: %s", s.url, s.reason)
	}
	reasons := make([]string, len(f.sources))
	for i, s := range f.sources {
		reasons[i] = fmt.Sprintf("cannot follow %s: %s", s.url, s.reason)
	}
	return strings.Join(reasons, ". ")
}

// Status describes the follower and its sidecars.
func (f *Follower) Status() api.FollowerStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := api.FollowerStatus{Version: f.opts.Version, Problem: f.problem()}
	for _, s := range f.sources {
		status.Sidecars = append(status.Sidecars, api.FollowedStatus{URL: s.url, State: s.state, Reason: s.reason, InUse: s == f.current})
	}
	return status
}
