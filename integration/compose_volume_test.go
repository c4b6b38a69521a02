//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const releasedComposeFile = "integration/testdata/released/docker-compose.yml"

func TestComposeKeepsItsData(t *testing.T) {
	t.Parallel()
	images := containerImages(t)
	for name, c := range map[string]struct{ image, writtenUnder string }{
		"on PostgreSQL 18":        {images.postgres18, composeFile},
		"from the release's file": {images.postgres, releasedComposeFile},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newComposeStack(t, c.image, images.golang)
			s.startDatabase(t, c.writtenUnder)
			pgtest.Exec(t, s.connect(t), "CREATE TABLE kept AS SELECT 'tea' AS item")
			s.compose(t, "down")

			s.startDatabase(t, composeFile)
			if got := pgtest.Value[string](t, s.connect(t), "SELECT item FROM kept"); got != "tea" {
				t.Errorf("the table holds %q", got)
			}
		})
	}
}

// This holds the stand-in to the public image's rule, without which the test above
// would pass with any compose file.
func TestComposeOfTheReleaseFailsOnPostgreSQL18(t *testing.T) {
	t.Parallel()
	images := containerImages(t)
	s := newComposeStack(t, images.postgres18, images.golang)
	s.file = releasedComposeFile
	s.compose(t, "up", "--detach", "postgres")
	rig.Eventually(t, "the image to refuse the volume", func() bool {
		log := s.compose(t, "logs", "--no-color", "postgres")
		return strings.Contains(log, "/var/lib/postgresql/data") && strings.Contains(log, "unused")
	})
}

func (s *composeStack) startDatabase(t *testing.T, file string) {
	t.Helper()
	s.file = file
	s.compose(t, "up", "--detach", "postgres")
	s.awaitHealthy(t, "postgres")
}
