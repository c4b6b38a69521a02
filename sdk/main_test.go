// Package sdk_test runs each package's own tests on its installed build, against a real sidecar.
// The scenarios that every client must pass are in the folder conformance.
package sdk_test

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
