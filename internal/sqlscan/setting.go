package sqlscan

import (
	"bytes"
	"strings"
)

// settingKind sorts settings by what they mean to the proxy.
type settingKind uint8

const (
	otherSetting settingKind = iota
	waitSetting
	guardSetting
	// pathSetting changes which table a bare name stands for.
	pathSetting
)

func kindOfSetting(name []byte) settingKind {
	for i, c := range name {
		name[i] = lower(c)
	}
	switch string(name) {
	case WaitSetting:
		return waitSetting
	case GuardSetting:
		return guardSetting
	case "search_path", "schema", "role", "session", "authorization", "session_authorization":
		return pathSetting
	}
	return otherSetting
}

func (s *Scanner) setting() settingKind {
	var room spelling
	name := s.advance().appendTo(room[:0])
	for len(name) < len(room) && s.acceptSymbol('.') {
		name = s.advance().appendTo(append(name, '.'))
	}
	return kindOfSetting(name)
}

func (s *Scanner) set() Statement {
	local := s.accept("local")
	if !local {
		s.accept("session")
	}
	kind := s.setting()
	if s.token.is("snapshot") {
		s.outline.Snapshot = ImportsSnapshot
	}
	if !kind.isOurs() {
		return Statement{Kind: Other, Shifts: kind == pathSetting}
	}
	change := Assignment{Unreadable: true}
	if s.accept("to") || s.acceptSymbol('=') {
		if value := s.advance(); s.token.kind == end {
			change = assign(value, "default")
		}
	}
	change.Local = local
	statement := Statement{Kind: Other}
	statement.assigns(kind, change)
	return statement
}

func (k settingKind) isOurs() bool { return k == waitSetting || k == guardSetting }

func (st *Statement) assigns(kind settingKind, change Assignment) {
	if kind == waitSetting {
		st.Wait = &change
	} else {
		st.Guard = &change
	}
}

// MentionsGuard reports whether a text may name gapless.guard. It is much quicker than a scan.
func MentionsGuard(text []byte) bool {
	for found := true; found; {
		_, text, found = bytes.Cut(text, []byte("."))
		if name := bytes.TrimLeft(text, `" `); len(name) >= len("guard") && bytes.EqualFold(name[:len("guard")], []byte("guard")) {
			return true
		}
	}
	return false
}

func (s *Scanner) reset() Statement {
	if s.token.is("all") {
		return Statement{Kind: Other, ResetsAll: true}
	}
	kind := s.setting()
	statement := Statement{Kind: Other, Shifts: kind == pathSetting}
	if kind.isOurs() {
		statement.assigns(kind, Assignment{Default: true})
	}
	return statement
}

// assign reads a value, or the keyword that stands for the default.
func assign(value token, reset string) Assignment {
	switch {
	case value.is(reset):
		return Assignment{Default: true}
	case !value.isString() && !value.isIdentifier(), value.kind == escaped && bytes.IndexByte(value.text, '\\') >= 0:
		return Assignment{Unreadable: true}
	}
	return Assignment{Value: string(value.appendTo(make([]byte, 0, len(value.text))))}
}

// setConfig reads the arguments of set_config(name, value, is_local).
func (s *Scanner) setConfig(statement *Statement) {
	s.advance()
	name := s.argument()
	if !name.isString() {
		statement.Shifts = true
		return
	}
	var room spelling
	switch kind := kindOfSetting(name.appendTo(room[:0])); kind {
	case pathSetting:
		statement.Shifts = true
	case waitSetting, guardSetting:
		change := Assignment{Unreadable: true}
		if value := s.argument(); value.isString() || value.is("null") {
			change = assign(value, "null")
		}
		switch strings.ToLower(string(s.argument().text)) {
		case "true", "t", "on", "yes", "y", "1":
			change.Local = true
		case "false", "f", "off", "no", "n", "0":
		default:
			change = Assignment{Unreadable: true}
		}
		statement.assigns(kind, change)
	case otherSetting:
	}
}

// argument reads one token, perhaps with a cast, and the comma or parenthesis
// after it. It returns no token for any other expression.
func (s *Scanner) argument() token {
	value := s.advance()
	if s.acceptSymbol(':') {
		s.advance() // the second colon
		s.advance() // the type
	}
	if s.acceptSymbol(',') || s.acceptSymbol(')') {
		return value
	}
	return token{}
}
