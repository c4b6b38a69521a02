//go:build integration

package feed

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var lostEvent = regexp.MustCompile(`seed \d+: (subscriber \d (passed|lacks) id|sidecar \d will not read id).*`)

// Few seeds find these mistakes, so the search starts near one that did. If a change to the
// simulation deals the seeds anew, it only takes longer.
var searchFrom = map[string]string{
	"a keeper with no xid is not watched":     "1760",
	"a young row passes for one that all see": "9390",
	"an id with no row never had one":         "16060",
}

// Each case compiles the core without one guard, so the product needs no switch for it.
func TestSimulationCatchesAMissingGuard(t *testing.T) {
	for name, c := range map[string]struct{ file, guard, without string }{
		"a late row passes for an older one":       {"verdict.go", "!c.Behind || f.lowestHeld.Min() < t.earlyBelow(c, false)", "true"},
		"an id with no row never had one":          {"early.go", " && (whole || m.issued < c.LowestNeeded())", ""},
		"a prune may pass over the lowest row":     {"verdict.go", " && t.prunesShow(f)", ""},
		"a pruner ends with no sign":               {"pruners.go", "t.unchangedSince = t.ended", ""},
		"a pruner ends after the latest list":      {"pruners.go", " && !slices.ContainsFunc(t.pruners.awaited, mayHaveEnded)", " && mayHaveEnded != nil"},
		"a young row passes for one that all see":  {"pruners.go", " || xmax-row.Xmin <= oldest", " || xmax-row.Xmin <= oldest && false"},
		"a row that is found late counts as seen":  {"pruners.go", "if !found.Empty() {", "if false {"},
		"a sign of deletion raises no doubt":       {"deletions.go", "doubts = doubts.Union(unsupported)\n", "\n"},
		"a breach is forgotten":                    {"breach.go", "if !stored {", "if false {"},
		"a restarted sequence goes unseen":         {"verdict.go", "case !t.knowsSequence(c):", "case false:"},
		"a holder's new spell passes for its last": {"../../tracker/holder.go", " && holder.Spell == h.Spell", ""},
		"a working holder passes for an idle one":  {"../../tracker/holder.go", "holder.Activity == Idle && h.Activity == Idle && ", ""},
		"an idle holder is spared its own ids":     {"../../tracker/holder.go", "idset.Above(*h.position)", "idset.Above(h.above.last)"},
		"a keeper of old holes commits unseen":     {"holes.go", "case !h.stillRunning(result.Snapshot):", "case false:"},
		"a keeper with no xid is not watched":      {"holes.go", "return k.XID == 0", "return false"},
		"a cursor is moved past the horizon":       {"batch.go", "page.Scanned(t.horizon.within(c, due))", "page.Scanned(due)"},
		"a glance overlooks an open id":            {"glance.go", "t.Open().Empty() && t.Issued() <= max(t.Last(), t.Clear())", "t != nil"},
		"a glance overlooks a new id":              {"glance.go", "seen.Reach == issued ||", "seen.Reach >= issued ||"},
		"any read ahead passes for a later one":    {"ahead.go", " && idset.FromRanges(rows).Minus(v.Tail.found).Empty()", ""},
		"a read that was too early is the last":    {"ahead.go", "if !inTime {", "if false {"},
		"an older snapshot serves a wait":          {"../cursor/snapshot.go", " && i.Ended >= other.Ended", ""},
		"a read that was cut short serves a wait":  {"ahead.go", "v.Serving && t.Complete &&", "v.Serving &&"},
	} {
		t.Run(name, func(t *testing.T) {
			original, err := filepath.Abs(c.file)
			source, readErr := os.ReadFile(c.file)
			if err := errors.Join(err, readErr); err != nil || strings.Count(string(source), c.guard) != 1 {
				t.Fatalf("%s must have the guard %q once: %v", c.file, c.guard, err)
			}
			changed, overlay := filepath.Join(t.TempDir(), filepath.Base(c.file)), filepath.Join(t.TempDir(), "overlay.json")
			mapping, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
			if err := errors.Join(err,
				os.WriteFile(changed, []byte(strings.Replace(string(source), c.guard, c.without, 1)), 0o600),
				os.WriteFile(overlay, mapping, 0o600),
			); err != nil {
				t.Fatal(err)
			}
			out, _ := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-run", "^TestSimulation$",
				"-first-seed", cmp.Or(searchFrom[name], "1"), "-seeds", "20000").CombinedOutput()
			found := lostEvent.Find(out)
			if found == nil {
				t.Fatalf("no event was lost:\n%s", out[max(0, len(out)-2000):])
			}
			t.Logf("%s", found)
		})
	}
}
