//go:build integration

package integration

import (
	"os/exec"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	promtool := rig.Require(t, "promtool")
	for _, args := range [][]string{
		{"check", "rules", "--lint-fatal", "../deploy/alerts.yml"},
		{"test", "rules", "testdata/alerts_test.yml"},
	} {
		if out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, out)
		}
	}
}
