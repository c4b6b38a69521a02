package store_test

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
