// Package naming turns an event into the name that a sink sends it under: a Redis key
// or a NATS subject. A row's text stays text there, so different values give different names.
package naming

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxTemplateBytes leaves a NATS subject room for its values.
const maxTemplateBytes = 512

// Template is text with placeholders, such as {table}:{key}.
type Template struct {
	text string
	// literals are the text before, between and after the placeholders.
	literals, placeholders []string
}

var placeholder = regexp.MustCompile(`\{([^{}]*)\}`)

// Parse checks only the form. Bind checks the names.
func Parse(text string) (Template, error) {
	t := Template{text: text, literals: placeholder.Split(text, -1)}
	for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
		t.placeholders = append(t.placeholders, strings.TrimSpace(match[1]))
	}
	switch {
	case text == "" || len(text) > maxTemplateBytes:
		return t, fmt.Errorf("a template has from 1 to %d bytes, not %d", maxTemplateBytes, len(text))
	case strings.ContainsAny(strings.Join(t.literals, ""), "{}"), slices.Contains(t.placeholders, ""):
		return t, errors.New("braces go around a name and nowhere else; write {table}, {key}, {op} or a column, such as {tenant_id}")
	}
	return t, nil
}

// ParseKey also refuses a template under which two different rows could get one key.
func ParseKey(text string) (Template, error) {
	t, err := Parse(text)
	switch {
	case err != nil:
		return t, err
	case strings.HasPrefix(text, reservedPrefix):
		return t, fmt.Errorf("keys that start with %s are the sink's own; start with something else", reservedPrefix)
	}
	for i := 1; i < len(t.placeholders); i++ {
		if between := t.literals[i]; between == "" || !strings.Contains(separators, between[:1]) {
			return t, fmt.Errorf("nothing shows where {%s} ends, so two rows could share a key; put a colon after it", t.placeholders[i-1])
		}
	}
	return t, nil
}

// separators is the ASCII punctuation that no escape contains.
const separators = " !\"#$&'()*+,-./:;<=>?@[\\]^_`|~"

// ParseSubject also refuses a template that is no NATS subject.
func ParseSubject(text string) (Template, error) {
	t, err := Parse(text)
	if err != nil {
		return t, err
	}
	tokens := strings.Split(t.Wildcard(), ".")
	switch literal := strings.Join(t.literals, ""); {
	case strings.ContainsFunc(literal, func(r rune) bool { return r <= ' ' || r == '*' || r == '>' }), slices.Contains(tokens, ""):
		return t, errors.New("a subject is words with single dots between them, and no space, * or >; write one such as events.{table}")
	case tokens[0] == "*" || strings.HasPrefix(text, "$") || strings.HasPrefix(text, "_INBOX.") || strings.HasPrefix(text, "gapless.cursor."):
		return t, errors.New("a subject must start with a word of its own, or the stream would take others' messages too; write one such as events.{table}")
	}
	return t, nil
}

func (t Template) String() string { return t.text }

// Wildcard returns the NATS filter that matches every subject of the template.
func (t Template) Wildcard() string {
	tokens := strings.Split(strings.Join(t.literals, "{"), ".")
	for i, token := range tokens {
		if strings.Contains(token, "{") {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}

// Names reports whether the template has this placeholder.
func (t Template) Names(name string) bool { return slices.Contains(t.placeholders, name) }
