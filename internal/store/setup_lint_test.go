//go:build integration

package store_test

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// plpgsql_check needs the functions installed, so the linter runs as a test.
func TestSetupPassesItsLinter(t *testing.T) {
	in := install(t, plainEvents)
	if !pgtest.Value[bool](t, in.conn, `SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'plpgsql_check')`) {
		rig.Missing(t, "the extension plpgsql_check")
	}
	in.exec(`CREATE EXTENSION plpgsql_check`)
	for _, finding := range pgtest.Column[string](t, in.conn, `
		SELECT format('%s, line %s: %s', p.oid::regproc, lineno, message)
		FROM pg_proc p LEFT JOIN pg_trigger ON tgfoid = p.oid,
		     plpgsql_check_function_tb(p.oid, coalesce(tgrelid, 0), oldtable => tgoldtable, newtable => tgnewtable, fatal_errors => false)
		WHERE pronamespace = 'gapless'::regnamespace`) {
		t.Error(finding)
	}
}
