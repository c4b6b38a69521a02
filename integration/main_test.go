// Package integration tests the gapless binary from outside, against a real
// PostgreSQL. Tests that need more than Go and PostgreSQL carry the build tag
// "integration". Those that merely take long run under that tag or under "slow".
package integration

import (
	"fmt"
	"os"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestMain(m *testing.M) {
	status := pgtest.Run(m)
	if err := rig.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}
