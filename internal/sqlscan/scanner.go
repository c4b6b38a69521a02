package sqlscan

// Options are what the text alone does not tell.
type Options struct {
	// Backslashes says that standard_conforming_strings is off.
	Backslashes bool
	Encoding    Encoding
	// Cut says that the text is only the start of what was sent.
	Cut bool
}

// Scanner reads the statements of one text in turn.
type Scanner struct {
	lexer lexer
	cut   bool
	token token
	// depth counts the open parentheses, and blocks the open BEGIN ATOMIC and CASE.
	// A semicolon inside either ends nothing.
	depth, blocks int
	// closed says that the statement ended in a semicolon.
	closed bool
	// size is the whole text's.
	size    int
	outline Outline
}

// Scan starts on text, which must not change while the Scanner is in use.
func Scan(text []byte, options Options) Scanner {
	return Scanner{lexer: options.lexer(text), cut: options.Cut, size: len(text)}
}

// Next returns the next statement that is not empty, if there is one.
func (s *Scanner) Next() (Statement, bool) {
	s.outline = Outline{Start: s.offset()}
	for s.read(); s.token.kind == end; s.read() {
		if !s.closed {
			return Statement{}, false
		}
		s.outline.Start = s.offset()
	}
	statement := s.statement()
	for s.token.kind != end {
		s.read()
	}
	if s.outline.End = s.offset(); s.closed {
		s.outline.End--
	}
	if s.cut && !s.closed {
		if statement.Kind != Insert {
			return Statement{Effect: statement.Effect, Deletes: statement.Deletes}, true
		}
		statement.Upserts = true
	}
	return statement, true
}

// Outline describes the statement that Next last returned.
func (s *Scanner) Outline() Outline { return s.outline }

func (s *Scanner) offset() int { return s.size - len(s.lexer.rest) }

func (s *Scanner) read() {
	s.token, s.closed = s.lexer.next(), false
	if s.token.kind != symbol {
		return
	}
	switch s.token.text[0] {
	case '(':
		s.depth++
	case ')':
		s.depth--
	case ';':
		if s.depth <= 0 && s.blocks == 0 {
			s.token, s.closed, s.depth = token{}, true, 0
		}
	}
}

// advance returns the current token and moves on, but never out of the statement.
func (s *Scanner) advance() token {
	current := s.token
	if current.kind != end {
		s.read()
	}
	return current
}

func (s *Scanner) accept(keyword string) bool {
	return s.token.is(keyword) && s.advance().kind == word
}

func (s *Scanner) acceptSymbol(c byte) bool {
	return s.token.isSymbol(c) && s.advance().kind == symbol
}

func (s *Scanner) statement() Statement {
	if s.token.kind != word {
		return s.query()
	}
	var room spelling
	verb := s.advance().appendTo(room[:0])
	switch string(verb) {
	case "begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release", "set", "reset", "show":
		s.outline.Snapshot = TakesNoSnapshot
	}
	switch string(verb) {
	case "select", "with", "values", "table", "declare":
		return s.query()
	case "insert":
		s.accept("into")
		return s.insert()
	case "update":
		return Statement{Kind: Other, Effect: Writes}
	case "delete":
		s.accept("from")
		return Statement{Kind: Other, Effect: Writes, Deletes: Deletes{First: s.target()}}
	case "merge":
		return s.merge()
	case "truncate":
		return s.truncate()
	case "begin", "start":
		return Statement{Kind: Other, Begins: true}
	case "show", "fetch", "move", "close", "listen", "unlisten", "notify", "lock":
		return Statement{Kind: Other}
	case "commit", "end":
		return Statement{Kind: End}
	case "rollback", "abort":
		return s.rollback()
	case "savepoint":
		return Statement{Kind: Savepoint, Name: s.token.name()}
	case "release":
		return Statement{Kind: Release, Name: s.lastName()}
	default:
		return s.utility(verb)
	}
}

func (s *Scanner) utility(verb []byte) Statement {
	switch string(verb) {
	case "set":
		return s.set()
	case "reset":
		return s.reset()
	case "discard":
		return Statement{Kind: Utility, ResetsAll: s.token.is("all"), Shifts: true}
	case "prepare":
		return s.prepare()
	case "execute":
		s.outline.Query = true
		return Statement{Kind: Execute, Effect: Writes, Name: s.token.name()}
	case "deallocate":
		return Statement{Kind: Deallocate, Name: s.lastName()}
	case "copy":
		return s.copy()
	case "explain":
		return s.explain()
	case "call", "do":
		return Statement{Kind: Procedure, Effect: Writes, Shifts: true}
	case "create":
		s.skipRoutineBody()
	}
	return Statement{Kind: Utility, Effect: Writes, Shifts: true}
}

func (s *Scanner) table() Table {
	table := Table{Name: s.advance().name()}
	for s.acceptSymbol('.') {
		table = Table{Schema: table.Name, Name: s.advance().name()}
	}
	return table
}

// lastName reads past optional keywords, which may be names themselves.
func (s *Scanner) lastName() Name {
	var last token
	for s.token.kind != end {
		last = s.advance()
	}
	return last.name()
}

func (s *Scanner) rollback() Statement {
	_ = s.accept("work") || s.accept("transaction")
	if s.accept("to") {
		return Statement{Kind: RollbackTo, Name: s.lastName()}
	}
	return Statement{Kind: End}
}

func (s *Scanner) prepare() Statement {
	name := s.advance()
	if name.is("transaction") && s.token.isString() {
		return Statement{Kind: End}
	}
	for s.token.kind != end && !s.accept("as") {
		s.advance()
	}
	inner := s.query()
	return Statement{Kind: Prepare, Name: name.name(), Inner: inner.Kind, Upserts: inner.Upserts, Table: inner.Table, Deletes: inner.Deletes}
}

func (s *Scanner) copy() Statement {
	if s.token.isSymbol('(') {
		return s.query()
	}
	s.accept("binary")
	table := s.table()
	for s.token.kind != end && !s.token.is("to") {
		if s.advance().is("from") {
			return Statement{Kind: CopyFrom, Effect: Writes, Table: table}
		}
	}
	return Statement{Kind: Other}
}

// explain takes any EXPLAIN ANALYZE for a write, since it runs the statement.
func (s *Scanner) explain() Statement {
	for s.token.kind != end {
		var room spelling
		if option := s.advance().appendTo(room[:0]); string(option) == "analyze" || string(option) == "analyse" {
			return Statement{Kind: Other, Effect: Writes}
		}
	}
	return Statement{Kind: Other}
}

// skipRoutineBody reads a CREATE, whose BEGIN ATOMIC … END may hold semicolons.
func (s *Scanner) skipRoutineBody() {
	for previous := (token{}); s.token.kind != end; previous = s.advance() {
		switch isLabel := previous.is("as") || previous.isSymbol('.'); {
		case isLabel || s.depth > 0:
		case s.token.is("atomic") && previous.is("begin"), s.token.is("case") && s.blocks > 0:
			s.blocks++
		case s.token.is("end") && s.blocks > 0:
			s.blocks--
		}
	}
	s.blocks = 0
}
