//go:build integration

package integration

import (
	"fmt"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// The release pins no output setting, so the hashes in its cursors depend on them.
func TestCursorsStoredUnderAnotherZoneOpen(t *testing.T) {
	t.Parallel()
	released := rig.RequireReleased(t)
	for source := range otherOutputs {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			old := newSite(t, timedEvents).serveUnder(source, released)
			if row := old.follow(api.CursorOldest).deliveries()[0].row; row == fmt.Sprintf(timedRow, 1) {
				t.Fatalf("the settings did not reach the release, which gives %s", row)
			}
			behind, caughtUp := old.at(1), old.at(2)
			old.Kill()

			old.exec(`ALTER DATABASE ` + old.db.Name + ` RESET ALL; INSERT INTO events DEFAULT VALUES`)
			today := siteOn(t, old.db, "").serve()
			behind.copyOn(today).expect("2-3")
			caughtUp.copyOn(today).expect("3")

			// A row that did change is still told apart.
			today.exec(`UPDATE events SET ratio = 0.4 WHERE id = 2`)
			today.restart()
			caughtUp.copyOn(today).expectReload(api.ReasonGeneration)
		})
	}
}
