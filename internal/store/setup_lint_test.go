//go:build integration

package store_test

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// plpgsql_check needs the functions installed, so the linter runs as a test.
func TestSetupPassesItsLinter(t *testing.T) {
	in := install(t, plainEvents+`CREATE TABLE users (id int PRIMARY KEY, tenant int, secret text);
		CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id)`)
	script, err := store.Tracking{Tables: []string{"users", "parts"}, Into: store.DefaultChangeTable, Scope: "tenant", Exclude: []string{"users.secret"}}.
		Script(t.Context(), in.conn)
	pgtest.Must(t, err)
	pgtest.Must(t, script.Run(t.Context(), in.conn))
	if !pgtest.Value[bool](t, in.conn, `SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'plpgsql_check')`) {
		rig.Missing(t, "the extension plpgsql_check")
	}
	in.exec(`CREATE EXTENSION plpgsql_check`)
	for _, finding := range pgtest.Column[string](t, in.conn, `
		SELECT format('%s, line %s: %s', p.oid::regproc, lineno, message)
		FROM pg_proc p, LATERAL (SELECT max(tgrelid), max(tgoldtable::text), max(tgnewtable::text) FROM pg_trigger WHERE tgfoid = p.oid) t (rel, old, new),
		     plpgsql_check_function_tb(p.oid, coalesce(rel, 0), oldtable => t.old::name, newtable => t.new::name, fatal_errors => false)
		WHERE pronamespace = 'gapless'::regnamespace AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')`) {
		t.Error(finding)
	}
}
