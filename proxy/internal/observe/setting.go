package observe

import (
	"fmt"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// maxSavepoints bounds the open savepoints that gapless.wait is followed through.
const maxSavepoints = 65_536

// audience is a value of gapless.wait. It never changes.
type audience struct {
	api.Audience
	// problem, if set, is why commits do not wait. Each of them says so.
	problem string
}

var (
	unreadable = &audience{problem: "commits do not wait: the proxy cannot read the new value of gapless.wait; " +
		"set it with a plain literal, as in SET gapless.wait = 'all'"}
	untracked = &audience{problem: "commits do not wait: gapless.wait changed amid more requests or savepoints " +
		"than the proxy follows; set it again"}
)

func parseAudience(text string) *audience {
	parsed, err := api.ParseAudience(text)
	if err != nil {
		return &audience{problem: fmt.Sprintf("commits do not wait: invalid value for gapless.wait: %v", err)}
	}
	return &audience{Audience: parsed}
}

// waitSetting follows gapless.wait by PostgreSQL's rules for settings.
type waitSetting struct {
	initial *audience // what RESET gives
	outside *audience // what a rollback gives
	scope
	savepoints []savepoint
	// inFlight counts the assignments sent since the pipeline was last empty.
	inFlight int
}

// scope is the setting at one point of a transaction.
type scope struct {
	current *audience
	kept    *audience // what a commit gives: current, but for SET LOCAL
}

type savepoint struct {
	name sqlscan.Name
	scope
}

func newWaitSetting(fallback api.Audience, startup pgwire.Startup) waitSetting {
	initial := &audience{Audience: fallback}
	if text, ok := startup.Setting(sqlscan.WaitSetting); ok {
		initial = parseAudience(text)
	}
	return waitSetting{initial: initial, outside: initial, scope: scope{initial, initial}}
}

// assign applies what a statement that succeeded did to the setting.
func (o *Observer) assign(statement *sqlscan.Statement) verdict {
	switch {
	case statement.ResetsAll:
		o.wait.assign(&sqlscan.Assignment{Default: true})
	case statement.Wait != nil:
		o.wait.assign(statement.Wait)
		return warn(o.wait.current.problem)
	}
	return verdict{}
}

func (w *waitSetting) assign(change *sqlscan.Assignment) {
	switch {
	case change.Default:
		w.current = w.initial
	case change.Unreadable:
		w.current = unreadable
	default:
		w.current = parseAudience(change.Value)
	}
	if !change.Local {
		w.kept = w.current
	}
}

func (w *waitSetting) commit() {
	w.outside = w.kept
	w.rollback()
}

func (w *waitSetting) rollback() {
	w.scope = scope{w.outside, w.outside}
	if w.savepoints = w.savepoints[:0]; cap(w.savepoints) > 16 {
		w.savepoints = nil
	}
}

func (w *waitSetting) loseTrack() {
	w.outside = untracked
	w.rollback()
}

// savepoint reports whether there was room.
func (w *waitSetting) savepoint(name sqlscan.Name) bool {
	if len(w.savepoints) == maxSavepoints {
		return false
	}
	w.savepoints = append(w.savepoints, savepoint{name, w.scope})
	return true
}

// find returns the place of the latest savepoint of that name, or -1.
func (w *waitSetting) find(name sqlscan.Name) int {
	i := len(w.savepoints) - 1
	for i >= 0 && w.savepoints[i].name != name {
		i--
	}
	return i
}

func (w *waitSetting) release(name sqlscan.Name) {
	if i := w.find(name); i >= 0 {
		w.savepoints = w.savepoints[:i]
	}
}

func (w *waitSetting) rollbackTo(name sqlscan.Name) {
	if i := w.find(name); i >= 0 {
		w.scope, w.savepoints = w.savepoints[i].scope, w.savepoints[:i+1]
	} else if w.scope != (scope{w.outside, w.outside}) {
		w.scope = scope{untracked, untracked}
	}
}
