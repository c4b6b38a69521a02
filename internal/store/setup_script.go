package store

import (
	"cmp"
	_ "embed" // for the scripts
	"fmt"
	"strings"
	"time"
)

// DefaultLockTimeout is how long setup may hold up a table's writers while it
// waits for a lock. It is below PostgreSQL's default deadlock_timeout, so in a
// deadlock setup gives way before the application is made to.
const DefaultLockTimeout = 500 * time.Millisecond

var (
	//go:embed setupsql/begin.sql
	beginSQL string
	//go:embed setupsql/tables.sql
	tablesSQL string
	//go:embed setupsql/record.sql
	recordSQL string
	//go:embed setupsql/attach.sql
	attachSQL string
	//go:embed setupsql/grants.sql
	grantsSQL string
	//go:embed setupsql/revise.sql
	reviseSQL string
	//go:embed setupsql/consumers.sql
	consumersSQL string
	//go:embed setupsql/remove.sql
	removeSQL string
	//go:embed setupsql/end.sql
	endSQL string
)

// Script is one transaction of SQL that psql can run too.
type Script string

// SetupTarget is a table to set up.
type SetupTarget struct {
	// Table is written as in SQL, with its schema.
	Table string
	// ID is the id column, written as in SQL.
	ID string
	// Grants come last; see Table.GrantsTo.
	Grants string
}

// SetupScript installs the gapless schema and the targets' triggers. A
// lockTimeout of zero means DefaultLockTimeout.
func SetupScript(lockTimeout time.Duration, targets ...SetupTarget) Script {
	var calls, grants strings.Builder
	for _, target := range targets {
		fmt.Fprintf(&calls, "CALL gapless.attach(%s, (parse_ident(%s))[1], %s);\n",
			quoteLiteral(target.Table), quoteLiteral(target.ID), lockTimeoutLiteral(lockTimeout))
		grants.WriteString(target.Grants)
	}
	// These come last, since writers wait from then until the commit.
	return transactionScript(tablesSQL, recordSQL, attachSQL, grantsSQL, calls.String(), revision(lockTimeout), grants.String())
}

func revision(lockTimeout time.Duration) string {
	return fmt.Sprintf("SET LOCAL lock_timeout = %s;\n%s\n%s", lockTimeoutLiteral(lockTimeout), reviseSQL, consumersSQL)
}

// RemoveScript undoes the setup of the tables, which are written as in SQL with
// their schemas, and of any that was dropped. The schema goes with the last feed.
func RemoveScript(lockTimeout time.Duration, tables ...string) Script {
	return transactionScript(removalSettings(lockTimeout, tables...), removeSQL)
}

func removalSettings(lockTimeout time.Duration, tables ...string) string {
	literals := make([]string, len(tables))
	for i, table := range tables {
		literals[i] = quoteLiteral(table)
	}
	// A name inside the DO block could end its dollar quotes.
	return fmt.Sprintf("SET LOCAL lock_timeout = %s;\nSELECT set_config('gapless.removing', ARRAY[%s]::text[]::text, true) AS removing;\n",
		lockTimeoutLiteral(lockTimeout), strings.Join(literals, ", "))
}

func transactionScript(parts ...string) Script {
	return Script(beginSQL + "\n" + strings.Join(parts, "\n") + "\n" + endSQL)
}

func lockTimeoutLiteral(timeout time.Duration) string {
	// PostgreSQL reads 0ms as no limit.
	return fmt.Sprintf("'%dms'", max(1, cmp.Or(timeout, DefaultLockTimeout).Milliseconds()))
}
