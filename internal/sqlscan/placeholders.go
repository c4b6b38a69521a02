package sqlscan

import "regexp"

var placeholder = regexp.MustCompile(`^(\?|%s|%\(\w+\)s|:[A-Za-z_]\w*)`)

// WithParameters puts $1 in the place of the placeholders that drivers take: ?, %s, %(name)s and :name.
// The result is only fit for judging, as an operator that is spelled so is replaced too.
func WithParameters(text []byte) (replaced []byte) {
	l := lexer{rest: text}
	for len(l.rest) > 0 {
		before := l.rest
		l.skipSpace()
		replaced, before = append(replaced, before[:len(before)-len(l.rest)]...), l.rest
		isCast := len(replaced) > 0 && replaced[len(replaced)-1] == ':'
		if found := placeholder.Find(l.rest); found != nil && !isCast {
			replaced, l.rest = append(replaced, " $1 "...), l.rest[len(found):]
			continue
		}
		l.next()
		replaced = append(replaced, before[:len(before)-len(l.rest)]...)
	}
	return replaced
}
