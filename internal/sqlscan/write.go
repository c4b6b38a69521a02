package sqlscan

// insert reads an INSERT from its table on.
func (s *Scanner) insert() Statement {
	statement := Statement{Kind: Insert, Effect: Writes, Table: s.table()}
	for s.token.kind != end {
		// DO is a reserved word, and ON CONFLICT is the only clause that has it.
		isAction := s.token.is("do")
		if s.read(); isAction && !s.token.is("nothing") {
			statement.Upserts = true
		}
	}
	return statement
}

// target reads a table that ONLY may precede, with or without parentheses.
func (s *Scanner) target() Table {
	if s.accept("only") {
		s.acceptSymbol('(')
	}
	return s.table()
}

func (s *Scanner) merge() Statement {
	s.accept("into")
	statement, table := Statement{Kind: Other, Effect: Writes}, s.target()
	for s.token.kind != end {
		if s.advance().is("then") && s.token.is("delete") {
			statement.Deletes.First = table
		}
	}
	return statement
}

func (s *Scanner) truncate() Statement {
	s.accept("table")
	statement := Statement{Kind: Other, Effect: Writes, Deletes: Deletes{First: s.target()}}
	for s.token.kind != end {
		if s.advance().isSymbol(',') {
			statement.Deletes.add(s.target())
		}
	}
	return statement
}
