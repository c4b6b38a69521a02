package sqlscan

import "bytes"

type tokenKind uint8

const (
	end     tokenKind = iota // of the statement or the text
	word                     // a keyword, a bare identifier or a number
	quoted                   // "identifier"
	literal                  // 'text'
	escaped                  // E'text'
	dollars                  // $tag$text$tag$
	symbol                   // any other byte, or a parameter such as $1
)

type token struct {
	kind tokenKind
	text []byte // without its quotes
}

// lexer splits SQL into tokens, leaving out white space and comments.
type lexer struct {
	rest []byte
	// backslashes: standard_conforming_strings is off.
	backslashes bool
	encoding    Encoding
}

func (o Options) lexer(text []byte) lexer {
	return lexer{rest: text, backslashes: o.Backslashes, encoding: o.Encoding}
}

// Encoding tells apart the client encodings in which a character's second byte can look like a backslash.
type Encoding uint8

const (
	asciiSafe Encoding = iota
	doubleByte
	shiftJIS
)

// EncodingOf takes a value of client_encoding, as the server reports it.
func EncodingOf(name string) Encoding {
	switch name {
	case "SJIS", "SHIFT_JIS_2004":
		return shiftJIS
	case "BIG5", "GBK", "GB18030", "UHC", "JOHAB":
		return doubleByte
	}
	return asciiSafe
}

// leads reports whether a byte is the first of two.
func (e Encoding) leads(c byte) bool {
	return c >= 0x80 && (e == doubleByte || e == shiftJIS && (c < 0xa1 || c > 0xdf))
}

var wordBytes = func() (table [256]bool) {
	for c := range table {
		letter := c | 0x20
		table[c] = letter >= 'a' && letter <= 'z' || c >= '0' && c <= '9' || c == '_' || c == '$' || c >= 0x80
	}
	return table
}()

func (l *lexer) next() token {
	l.skipSpace()
	if len(l.rest) == 0 {
		return token{}
	}
	switch c := l.rest[0]; {
	case c == '"':
		return l.quotes(quoted)
	case c == '\'' && l.backslashes:
		return l.quotes(escaped)
	case c == '\'':
		return l.quotes(literal)
	case c == '$':
		return l.dollarQuotes()
	case c|0x20 == 'e' && len(l.rest) > 1 && l.rest[1] == '\'':
		l.rest = l.rest[1:]
		return l.quotes(escaped)
	case wordBytes[c]:
		n := 1
		for n < len(l.rest) && wordBytes[l.rest[n]] {
			n++
		}
		return l.take(word, n)
	}
	return l.take(symbol, 1)
}

func (l *lexer) take(kind tokenKind, n int) token {
	t := token{kind, l.rest[:n]}
	l.rest = l.rest[n:]
	return t
}

func (l *lexer) skipSpace() {
	for len(l.rest) > 0 {
		switch c := l.rest[0]; {
		case c <= ' ':
			l.rest = l.rest[1:]
		case c == '-' && len(l.rest) > 1 && l.rest[1] == '-':
			for len(l.rest) > 0 && l.rest[0] != '\n' && l.rest[0] != '\r' {
				l.rest = l.rest[1:]
			}
		case c == '/' && len(l.rest) > 1 && l.rest[1] == '*':
			l.skipComment()
		default:
			return
		}
	}
}

// skipComment skips /* comments */, which nest.
func (l *lexer) skipComment() {
	for depth := 0; len(l.rest) >= 2; {
		switch string(l.rest[:2]) {
		case "/*":
			depth++
		case "*/":
			depth--
		default:
			l.rest = l.rest[1:]
			continue
		}
		if l.rest = l.rest[2:]; depth == 0 {
			return
		}
	}
	l.rest = nil
}

// quotes reads up to the closing quote; a doubled quote does not close.
func (l *lexer) quotes(kind tokenKind) token {
	quote, text := l.rest[0], l.rest[1:]
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case kind == escaped && (c == '\\' || l.encoding.leads(c)), c == quote && i+1 < len(text) && text[i+1] == quote:
			i++
		case c == quote:
			l.rest = text[i+1:]
			return token{kind, text[:i]}
		}
	}
	l.rest = nil
	return token{kind, text}
}

func (l *lexer) dollarQuotes() token {
	n := 1
	for n < len(l.rest) && wordBytes[l.rest[n]] && l.rest[n] != '$' {
		n++
	}
	isParameter := n > 1 && l.rest[1] <= '9'
	if isParameter || n == len(l.rest) || l.rest[n] != '$' {
		return l.take(symbol, n)
	}
	text, rest, _ := bytes.Cut(l.rest[n+1:], l.rest[:n+1])
	l.rest = rest
	return token{dollars, text}
}

// is reports whether the token is a keyword, given in lower case.
func (t token) is(keyword string) bool {
	if t.kind != word || len(t.text) != len(keyword) {
		return false
	}
	for i, c := range t.text {
		if lower(c) != keyword[i] {
			return false
		}
	}
	return true
}

func (t token) isSymbol(c byte) bool { return t.kind == symbol && t.text[0] == c }
func (t token) isIdentifier() bool   { return t.kind == word || t.kind == quoted }
func (t token) isString() bool       { return t.kind >= literal && t.kind <= dollars }

func lower(c byte) byte {
	if c >= 'A' && c <= 'Z' {
		return c | 0x20
	}
	return c
}

// spelling is room for one identifier.
type spelling [maxIdentifier]byte

// appendTo appends what the token stands for, until dst is full.
func (t token) appendTo(dst []byte) []byte {
	for i := 0; i < len(t.text) && len(dst) < cap(dst); i++ {
		c := t.text[i]
		switch {
		case t.kind == word:
			c = lower(c)
		case t.kind == quoted && c == '"', (t.kind == literal || t.kind == escaped) && c == '\'':
			i++
		}
		dst = append(dst, c)
	}
	return dst
}

func (t token) name() Name {
	var room spelling
	return NameOf(t.appendTo(room[:0]))
}
