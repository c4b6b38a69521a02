//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// Where Debian's package puts it.
const jdbcJar = "/usr/share/java/postgresql.jar"

func TestOtherDrivers(t *testing.T) {
	t.Parallel()
	testDrivers(t, []scenarioDriver{
		{"psql", revealedOnRequest, startPsql},
		{"psycopg2", revealedOnRequest, startPython("with_psycopg2.py", "psycopg2")},
		{"psycopg3", revealedOnRequest, startPython("with_psycopg3.py", "psycopg")},
		{"asyncpg", revealedOnRequest, startPython("with_asyncpg.py", "asyncpg")},
		{"Django", revealedByORM, startPython("with_django.py", "django, psycopg2")},
		{"SQLAlchemy", revealedByORM, startPython("with_sqlalchemy.py", "sqlalchemy, psycopg2")},
		{"JDBC", revealedOnRequest, startJDBC},
		{"ruby-pg", revealedOnRequest, startRuby},
	})
}

func scenarioFile(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", "drivers", name))
	pgtest.Must(t, err)
	return path
}

// requireLibrary skips the test unless the interpreter can run the import.
func requireLibrary(t *testing.T, interpreter, flag, statement string) {
	if rig.RunCommand(t, rig.Command{Binary: rig.Require(t, interpreter), Args: []string{flag, statement}}).Status != 0 {
		rig.Missing(t, interpreter+": "+statement)
	}
}

func startPython(script, modules string) func(*testing.T, *pgtest.DB, string) func() error {
	return func(t *testing.T, db *pgtest.DB, proxyAddr string) func() error {
		requireLibrary(t, rig.SystemPython, "-c", "import "+modules)
		return startProgram(t, rig.SystemPython, "-B", scenarioFile(t, script), db.DSNAt(proxyAddr))
	}
}

func startRuby(t *testing.T, db *pgtest.DB, proxyAddr string) func() error {
	requireLibrary(t, "ruby", "-e", "require 'pg'")
	return startProgram(t, "ruby", scenarioFile(t, "with_pg.rb"), db.DSNAt(proxyAddr))
}

func startJDBC(t *testing.T, db *pgtest.DB, proxyAddr string) func() error {
	if _, err := os.Stat(jdbcJar); err != nil {
		rig.Missing(t, jdbcJar)
	}
	url := fmt.Sprintf("jdbc:postgresql://%s/%s?user=%s", proxyAddr, db.Name, pgtest.Superuser)
	return startProgram(t, "java", "-XX:TieredStopAtLevel=1", "-cp", jdbcJar, scenarioFile(t, "WithJdbc.java"), url)
}

func startPsql(t *testing.T, db *pgtest.DB, proxyAddr string) func() error {
	psql := rig.Spawn(t, rig.Command{
		Binary: rig.Require(t, db.Server.Program("psql")),
		Args:   []string{"-X", "-v", "ON_ERROR_STOP=1", "-f", scenarioFile(t, "scenario.psql"), db.DSNAt(proxyAddr)},
		Env:    []string{"LC_ALL=C"},
	})
	go func() {
		if awaitNap(t.Context(), db.DSN()) == nil {
			psql.Signal(syscall.SIGINT)
		}
	}()
	return func() error {
		psql.Status()
		if said := psql.Stderr(); !strings.Contains(said, "canceling statement due to user request") || strings.Contains(said, "INFO") {
			return fmt.Errorf("psql said:\n%s", said)
		}
		return nil
	}
}
