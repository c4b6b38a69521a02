package feed

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"
)

var (
	seeds     = flag.Uint64("seeds", 1000, "how many seeds the simulation plays")
	firstSeed = flag.Uint64("first-seed", 1, "the simulation's first seed")
)

const simulatedActions = 600

// TestSimulation drives sidecars and subscribers against a model of PostgreSQL, and
// holds every answer to the promise. The sim_*_test.go files have the model.
func TestSimulation(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := newWorld(seed, seen)
		if w.play(simulatedActions); w.violation != "" {
			w = newWorld(seed, seen)
			w.tracing = true
			w.play(simulatedActions)
			t.Fatalf("%s\nseed %d: %s", strings.Join(w.trace, "\n"), seed, w.violation)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%12d %s", seen[what], what)
	}
	for _, what := range []string{
		"deliveries", "deaths by witness", "deaths by fence", "reloads", "breaches", "waits that passed", "requests that a glance answered",
		"deaths past an idle holder", "reads that passed over old holes", "reads that a keeper's end undid", "reads that waited for a list",
		"crowds that became old holes", "crowds that held cursors back", "reads of a feed that has been paused", "cursors that would be too large",
		"views that a filter slept through", "reads ahead that were in time", "reads ahead that were too early", "waits that needed no read",
	} {
		if seen[what] == 0 && *seeds >= 100 {
			t.Errorf("the simulation met no %s", what)
		}
	}
}

func TestSimulationCatchesLocksThatAreReadAfterTheRows(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20_000) {
		w := newWorld(seed, map[string]int{})
		w.locksAfterRows = true
		if w.play(simulatedActions); strings.Contains(w.violation, "passed id") {
			t.Logf("seed %d: %s", seed, w.violation)
			return
		}
	}
	t.Error("no event was lost")
}
