package sqlscan

import "strings"

// query reads the rest of a statement that may only read, looking for writes
// and calls.
func (s *Scanner) query() Statement {
	statement := Statement{Kind: Other}
	s.outline.Query = true
	// The three tokens before the current one, latest first.
	last, dot, schema := token{kind: symbol, text: parenthesis}, token{}, token{}
	for s.token.kind != end {
		switch current := s.token; {
		case current.isSymbol('(') && last.isIdentifier():
			if dot.isSymbol('.') && !schema.is("pg_catalog") {
				statement.mayWrite()
			} else {
				s.call(last, &statement)
			}
		case current.kind != word:
		case current.is("into") && last.is("insert") && s.depth == 0:
			s.advance()
			s.outline.Query = false
			insert := s.insert()
			insert.Deletes = statement.Deletes
			return insert
		case current.is("from") && last.is("delete"):
			ahead := *s // a copy, so that the loop still sees every token
			ahead.advance()
			statement.Effect = Writes
			statement.Deletes.add(ahead.target())
		case current.is("into"), current.is("update") && (last.isSymbol('(') || last.isSymbol(')')):
			statement.Effect = Writes
			// SELECT INTO makes a table, which may shadow another.
			statement.Shifts = statement.Shifts || current.is("into") && !last.is("insert") && !last.is("merge")
		}
		last, dot, schema = s.advance(), last, dot
	}
	return statement
}

var parenthesis = []byte("(")

// call looks at a name that the current token, a parenthesis, follows.
func (s *Scanner) call(function token, statement *Statement) {
	var room spelling
	switch name := function.appendTo(room[:0]); {
	case string(name) == "set_config":
		// The copy reads ahead, so that calls among the arguments are still seen.
		arguments := *s
		arguments.setConfig(statement)
	case !harmless[string(name)]:
		statement.mayWrite()
	}
}

func (st *Statement) mayWrite() {
	st.Effect = max(st.Effect, MayWrite)
	st.Shifts = true
}

// harmless has the keywords and types that a parenthesis may follow, and common
// built-in functions that write to no table.
var harmless = func() map[string]bool {
	names := make(map[string]bool)
	for name := range strings.FieldsSeq(`
		all and any array as between by case cube distinct else except exists filter for from group grouping
		having ilike in intersect join lateral like limit materialized not offset on or over rollup row select
		sets some then union using values when where

		bit char character decimal float interval numeric time timestamp timestamptz varchar varying

		abs age array_agg array_length array_position array_to_json array_to_string avg bool_and bool_or btrim
		cardinality cast ceil char_length clock_timestamp coalesce concat concat_ws count current_database
		current_schema current_schemas current_setting currval date date_part date_trunc decode dense_rank encode
		extract first_value floor format format_type gen_random_uuid generate_series greatest json_agg
		json_build_array json_build_object json_object_agg jsonb_agg jsonb_array_elements jsonb_array_length
		jsonb_build_array jsonb_build_object jsonb_each jsonb_extract_path jsonb_extract_path_text jsonb_object_agg
		lag last_value lastval lead least left length lower lpad ltrim max md5 min nextval now nullif octet_length
		pg_advisory_lock pg_advisory_unlock pg_advisory_unlock_all pg_advisory_xact_lock pg_backend_pid
		pg_is_in_recovery pg_sleep pg_try_advisory_lock pg_try_advisory_xact_lock pg_typeof position power random
		rank regexp_replace repeat replace right round row_number row_to_json rtrim split_part sqrt string_agg
		string_to_array strpos substr substring sum to_char to_date to_json to_jsonb to_regclass to_timestamp
		to_tsquery to_tsvector trim trunc unnest upper version`) {
		names[name] = true
	}
	return names
}()
