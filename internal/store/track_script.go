package store

import (
	_ "embed" // for the scripts
	"encoding/json"
	"fmt"
)

var (
	//go:embed tracksql/tables.sql
	trackTablesSQL string
	//go:embed tracksql/layout.sql
	layoutSQL string
	//go:embed tracksql/queries.sql
	queriesSQL string
	//go:embed tracksql/fallback.sql
	fallbackSQL string
	//go:embed tracksql/logger.sql
	loggerSQL string
	//go:embed tracksql/triggers.sql
	triggersSQL string
	//go:embed tracksql/grants.sql
	trackGrantsSQL string
	//go:embed tracksql/install.sql
	installSQL string
	//go:embed tracksql/mend.sql
	mendSQL string
	//go:embed tracksql/remove.sql
	untrackSQL string
)

// installation takes the scope as it is stored, and the reader quoted.
func (t Tracking) installation(wishes []*wish, scope, reader string) Script {
	// In PL/pgSQL its plan is kept, which takes ten times as long to make as to run.
	layoutOf := `CREATE OR REPLACE FUNCTION gapless.layout_of(target regclass, chosen jsonb) RETURNS gapless.layout
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    result gapless.layout;
BEGIN
` + layoutSQL + `INTO result;
RETURN result;
END
$$;
`
	patience, list := lockTimeoutLiteral(t.LockTimeout), jsonLiteral(wishes)
	calls := fmt.Sprintf("CALL gapless.track(%s, %s, nullif(%s, ''), %s);\nCALL gapless.grant_to_owners();\n",
		quoteLiteral(t.changeTableName()), list, quoteLiteral(scope), patience)
	if reader != "" {
		calls += fmt.Sprintf("CALL gapless.grant_to_reader(%s, %s);\n", quoteLiteral(t.ChangeTable()), quoteLiteral(reader))
	}
	return transactionScript(tablesSQL, recordSQL, attachSQL, grantsSQL, revision(t.LockTimeout),
		trackTablesSQL, layoutOf, queriesSQL, fallbackSQL, loggerSQL, triggersSQL, trackGrantsSQL, installSQL, mendSQL, calls)
}

// removal takes the full names of those of the tables that exist.
func (t Tracking) removal(tables []string) Script {
	type request struct {
		Feed   string   `json:"feed"`
		Labels []string `json:"labels"`
		Tables []string `json:"tables"`
	}
	// A name inside the DO block could end its dollar quotes.
	settings := fmt.Sprintf("SET LOCAL gapless.untracking = %s;\n", jsonLiteral(request{t.changeTableName(), t.Tables, tables}))
	return transactionScript(removalSettings(t.LockTimeout), settings, untrackSQL, removeSQL)
}

func jsonLiteral[T any](value T) string {
	text, _ := json.Marshal(value) //nolint:errchkjson // strings always encode
	return quoteLiteral(string(text))
}
