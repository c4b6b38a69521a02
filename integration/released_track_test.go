//go:build integration

package integration

import (
	"net/http"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// During an upgrade, a released sidecar has the same schema and may be given the same feeds.
func TestTrackBesideAReleasedSidecar(t *testing.T) {
	t.Parallel()
	released := rig.RequireReleased(t)
	s := newSite(t, shopSchema+eventsTable)
	s.runWith(released, "setup", "--feed", "events")
	s.Sidecar = rig.ServeCommand(t, rig.Command{Binary: released, Args: []string{"--upstream", s.db.DSN(), "--feed", "events", "--feed", changesFeed}})
	s.awaitState(api.StateLive)
	old := s.follow(api.CursorNow)
	s.track("users")
	s.awaitReadiness(http.StatusOK)
	pgtest.Exec(t, s.proxied("app"), `INSERT INTO events DEFAULT VALUES; DELETE FROM users`)
	old.expect("1")
	if batch := decodeReply[api.Batch](t, s.get(changesPath+"/events?cursor=oldest"), http.StatusOK); len(batch.Events) != 3 {
		t.Errorf("it serves %+v", batch)
	}
}
