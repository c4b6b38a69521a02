//go:build (slow || integration) && linux

package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/sdks"
)

func smallLab(t *testing.T) *lab {
	t.Helper()
	rig.Require(t, "pgbouncer")
	l, err := openLab(t.Context(), options{rounds: 1, seconds: 1, size: 0.01, pgBouncer: "pgbouncer"})
	pgtest.Must(t, err)
	t.Cleanup(l.close)
	return l
}

// One test, since closing a lab removes the rig's binaries. The measures fail by
// themselves if an event is lost or a cipher differs; their speed is not judged.
func TestMeasuresRun(t *testing.T) {
	l := smallLab(t)
	wanted := regexp.MustCompile(`^(select-tls-both-1|far-.*|load-latency|mirrors-.*)$`)
	for _, m := range measures {
		if !wanted.MatchString(m.name) {
			continue
		}
		t.Run(m.name, func(t *testing.T) {
			l.measure = m.name
			rows := sdks.Require(t, func() ([]row, error) { return m.run(t.Context(), l) })
			if !slices.ContainsFunc(rows, func(r row) bool { return r.target.set }) {
				t.Error("no row has a target")
			}
			for _, r := range rows {
				if values := slices.Concat(r.subject.values, r.against.values); len(values) == 0 || slices.Min(values) <= 0 {
					t.Errorf("%q has the figures %v", r.title, values)
				}
			}
		})
	}

	t.Run("another cipher is refused", func(t *testing.T) {
		db, err := l.accounts(t.Context())
		pgtest.Must(t, err)
		via, err := gapless.start(t.Context(), db.over(tlsOnBoth))
		pgtest.Must(t, err)
		defer via.stop()
		l.clientEnv = nil
		if err := l.checkTLS(t.Context(), via.dsn, tlsOnBoth); err == nil || !strings.Contains(err.Error(), "client's leg") {
			t.Errorf("got %v", err)
		}
	})
}
