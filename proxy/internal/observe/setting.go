package observe

import (
	"fmt"
	"strings"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/sqlscan"
)

// maxSavepoints bounds the open savepoints that a setting is followed through.
const maxSavepoints = 65_536

// choice is a value of gapless.wait or of gapless.guard. It never changes.
type choice struct {
	api.Audience
	on bool
	// problem, if set, is why the value is not what the application asked for.
	problem string
}

// kind is what tells the two settings apart.
type kind struct {
	name                  string
	parse                 func(text string) *choice
	unreadable, untracked *choice
}

var waitKind = kind{
	name: sqlscan.WaitSetting,
	parse: func(text string) *choice {
		parsed, err := api.ParseAudience(text)
		if err != nil {
			return &choice{problem: fmt.Sprintf("commits do not wait: invalid value for gapless.wait: %v", err)}
		}
		return &choice{Audience: parsed}
	},
	unreadable: &choice{problem: "commits do not wait: the proxy cannot read the new value of gapless.wait; " +
		"set it with a plain literal, as in SET gapless.wait = 'all'"},
	untracked: &choice{problem: "commits do not wait: gapless.wait changed amid more requests or savepoints " +
		"than the proxy follows; set it again"},
}

// In doubt the guard is on: that may delay an event, but never loses one.
var guardKind = kind{
	name: sqlscan.GuardSetting,
	parse: func(text string) *choice {
		switch strings.ToLower(strings.TrimSpace(text)) {
		case "on", "true", "yes", "1":
			return &choice{on: true}
		case "off", "false", "no", "0":
			return &choice{}
		}
		return &choice{on: true, problem: fmt.Sprintf("polls are guarded, though %.40q is no value for gapless.guard; write on or off", text)}
	},
	unreadable: &choice{on: true, problem: "polls are guarded, since the proxy cannot read the new value of gapless.guard; " +
		"set it with a plain literal, as in SET gapless.guard = on"},
	untracked: &choice{on: true},
}

// settings are the two that the proxy follows.
type settings struct{ wait, guard setting }

func newSettings(config Config) settings {
	start := func(k *kind, initial *choice) setting {
		if text, ok := config.Startup.Setting(k.name); ok {
			initial = k.parse(text)
		}
		return setting{kind: k, initial: initial, outside: initial, scope: scope{initial, initial}}
	}
	return settings{start(&waitKind, &choice{Audience: config.Wait}), start(&guardKind, &choice{on: config.Guard})}
}

func (s *settings) each(do func(*setting)) {
	do(&s.wait)
	do(&s.guard)
}

func (s *settings) commit()   { s.wait.commit(); s.guard.commit() }
func (s *settings) rollback() { s.wait.rollback(); s.guard.rollback() }

// loseTrack gives up on each setting that a request in flight may change.
func (s *settings) loseTrack() {
	s.each(func(one *setting) {
		if one.inFlight > 0 {
			one.outside = one.untracked
			one.rollback()
		}
	})
}

// setting follows one by PostgreSQL's rules for settings.
type setting struct {
	*kind
	initial *choice // what RESET gives
	outside *choice // what a rollback gives
	scope
	savepoints []savepoint
	// assigned says that this transaction has changed it.
	assigned bool
	// inFlight counts the assignments sent since the pipeline was last empty.
	inFlight int
}

// scope is the setting at one point of a transaction.
type scope struct {
	current *choice
	kept    *choice // what a commit gives: current, but for SET LOCAL
}

type savepoint struct {
	name sqlscan.Name
	scope
}

var reset = &sqlscan.Assignment{Default: true}

// assign applies what a statement that succeeded did to the settings.
func (o *Observer) assign(statement *sqlscan.Statement) (v verdict) {
	s := &o.settings
	if statement.ResetsAll {
		s.wait.assign(reset)
		s.guard.assign(reset)
	}
	if statement.Wait != nil {
		s.wait.assign(statement.Wait)
		v = warn(s.wait.current.problem)
	}
	if statement.Guard != nil {
		s.guard.assign(statement.Guard)
		v.before = append(v.before, warn(s.guard.current.problem).before...)
	}
	return v
}

func (w *setting) chosenBy(change *sqlscan.Assignment) *choice {
	switch {
	case change.Default:
		return w.initial
	case change.Unreadable:
		return w.unreadable
	}
	return w.parse(change.Value)
}

func (w *setting) assign(change *sqlscan.Assignment) {
	if w.current, w.assigned = w.chosenBy(change), true; !change.Local {
		w.kept = w.current
	}
}

func (w *setting) commit() {
	w.outside = w.kept
	w.rollback()
}

func (w *setting) rollback() {
	w.scope, w.assigned = scope{w.outside, w.outside}, false
	if w.savepoints = w.savepoints[:0]; cap(w.savepoints) > 16 {
		w.savepoints = nil
	}
}

// savepoint reports whether there was room.
func (w *setting) savepoint(name sqlscan.Name) bool {
	if len(w.savepoints) == maxSavepoints {
		return false
	}
	w.savepoints = append(w.savepoints, savepoint{name, w.scope})
	return true
}

// find returns the place of the latest savepoint of that name, or -1.
func (w *setting) find(name sqlscan.Name) int {
	i := len(w.savepoints) - 1
	for i >= 0 && w.savepoints[i].name != name {
		i--
	}
	return i
}

func (w *setting) release(name sqlscan.Name) {
	if i := w.find(name); i >= 0 {
		w.savepoints = w.savepoints[:i]
	}
}

func (w *setting) rollbackTo(name sqlscan.Name) {
	if i := w.find(name); i >= 0 {
		w.scope, w.savepoints = w.savepoints[i].scope, w.savepoints[:i+1]
	} else if w.scope != (scope{w.outside, w.outside}) {
		w.scope = scope{w.untracked, w.untracked}
	}
}
